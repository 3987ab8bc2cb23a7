//! Creating, changing and deleting vhosts.

use std::sync::Arc;

use leveret_codec::{Exception, ReplyCode};
use leveret_store::Position;

use crate::broker::Broker;
use crate::broker::mailboxes::Eviction;
use crate::model::audit::{Actor, LogEntry};
use crate::model::effects::Done;
use crate::model::names::{check_given_name, refusal};
use crate::model::policy::PolicyKind;
use crate::model::vhost_spec::VhostSpec;
use crate::stored::keys::Key;
use crate::vhost::Vhost;

impl Broker {
    /// Looks a vhost up, and checks no permission.
    pub fn vhost(&self, name: &str) -> Option<Arc<Vhost>> {
        self.vhosts.get(name).map(|vhost| vhost.clone())
    }

    pub(crate) fn existing_vhost(&self, name: &str) -> Result<Arc<Vhost>, Exception> {
        self.vhost(name).ok_or_else(|| ReplyCode::NotFound.because(format!("no vhost '{name}'")))
    }

    /// Sorted by name.
    pub fn vhosts(&self) -> Vec<Arc<Vhost>> {
        let mut vhosts: Vec<_> = self.vhosts.iter().map(|vhost| vhost.clone()).collect();
        vhosts.sort_by(|first, second| first.name().cmp(second.name()));
        vhosts
    }

    /// What a vhost of this name starts with.
    pub(crate) fn default_vhost_spec(&self, name: &str) -> VhostSpec {
        let limits = self.config().vhost_defaults.limits_for(name);
        VhostSpec { limits: limits.unwrap_or_default(), ..VhostSpec::default() }
    }

    /// `planned` vhosts are to be created before this one.
    pub(crate) fn require_room_for_vhost(&self, name: &str, planned: u64) -> Result<(), Exception> {
        match self.config().node_limits.max_vhosts {
            Some(most) if self.vhosts.len() as u64 + planned >= most => {
                Err(refusal(format!("cannot create vhost '{name}': vhost limit of {most} is reached")))
            }
            _ => Ok(()),
        }
    }

    /// Changes a vhost, or a new one that has the configured defaults. Returns whether it is new.
    pub fn put_vhost(
        &self,
        actor: &Actor,
        name: &str,
        change: impl FnOnce(&mut VhostSpec),
    ) -> Result<Done<bool>, Exception> {
        check_given_name("vhost name", name)?;
        let one_at_a_time = self.administration.lock();
        let existing = self.vhost(name);
        let before = existing.as_ref().map_or_else(|| self.default_vhost_spec(name), |vhost| vhost.spec());
        let mut spec = before.clone();
        change(&mut spec);
        let entry = LogEntry::named(name).detail(spec.to_string());
        let Some(vhost) = existing else {
            let created_at = self.create_vhost(name, spec)?;
            drop(one_at_a_time);
            entry.log(actor, "vhost created");
            return Ok(Done { value: true, durable_at: created_at.max(self.admit_default_users(name)?) });
        };
        let is_changed = spec != before;
        let durable_at = self.store().define(vec![Key::Vhost { name: name.into() }.set(&spec)]);
        *vhost.spec.write() = spec;
        drop(one_at_a_time);
        if is_changed {
            entry.log(actor, "vhost changed");
        }
        Ok(Done { value: false, durable_at })
    }

    /// The default operator policies are stored in the same step, so that the vhost never exists without them.
    fn create_vhost(&self, name: &str, spec: VhostSpec) -> Result<Position, Exception> {
        self.require_room_for_vhost(name, 0)?;
        let mut changes = vec![Key::Vhost { name: name.into() }.set(&spec)];
        let vhost = Vhost::new(self.context.clone(), name.into(), spec);
        for policy in self.config().vhost_defaults.policies_for(name) {
            let kind = PolicyKind::Operator;
            changes.push(Key::Policy { vhost: name.into(), kind, name: policy.name.clone() }.set(policy));
            vhost.restore_policy(kind, policy.clone());
        }
        let durable_at = self.store().define(changes);
        self.vhosts.insert(name.into(), vhost);
        Ok(durable_at)
    }

    fn admit_default_users(&self, vhost: &str) -> Result<Position, Exception> {
        let mut durable_at = Position::default();
        for user in self.config().vhost_defaults.users_for(vhost) {
            if self.user(&user.name).is_none() {
                let password =
                    user.password.as_ref().map(|text| self.hash_password(self.config().hashing, text.as_bytes()));
                let _ = self.put_user(&Actor::Settings, &user.name, |spec| {
                    spec.password = password.unwrap_or_default();
                    spec.tags.clone_from(&user.tags);
                })?;
            }
            let permission = Some(user.permission.clone());
            durable_at = self.set_permission(&Actor::Settings, vhost, &user.name, permission)?.durable_at;
        }
        Ok(durable_at)
    }

    /// Closes its connections, and deletes all that is in it. A protected vhost is refused.
    pub fn delete_vhost(&self, actor: &Actor, name: &str) -> Result<Done<()>, Exception> {
        let one_at_a_time = self.administration.lock();
        let vhost = self.existing_vhost(name)?;
        if vhost.spec().is_protected {
            return Err(refusal(format!(
                "Refusing to delete virtual host '{name}' because it is protected from deletion"
            )));
        }
        self.vhosts.remove(name);
        self.mailboxes.evict(Eviction::VhostDeleted(name));
        let destroyed = vhost.destroy(Key::Vhost { name: name.into() }.remove())?;
        drop(one_at_a_time);
        LogEntry::named(name).messages(destroyed.value).log(actor, "vhost deleted");
        Ok(Done { value: (), durable_at: destroyed.durable_at })
    }
}
