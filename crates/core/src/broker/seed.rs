//! The vhosts and the user that a broker starts with.

use leveret_codec::Exception;

use crate::broker::Broker;
use crate::model::audit::Actor;
use crate::model::effects::Done;
use crate::model::names::Name;
use crate::model::password::{GUEST, Password};
use crate::model::permission::Permission;
use crate::stored::keys::Key;

const DEFAULT_VHOST: &str = "/";

/// The user that the settings name, in place of the built-in `guest`.
pub struct FirstUser {
    /// What it logs in as.
    pub name: String,
    /// In plain text. Only a hash of it is stored.
    pub password: String,
    /// Such as `administrator`.
    pub tags: Vec<String>,
    /// What it gets in every vhost when it is created, and later in each vhost that the settings add.
    pub permission: Permission,
}

/// What is remembered of the settings that the broker was set up with.
#[derive(Clone)]
pub(super) struct Seeded {
    /// As it was last configured, if it ever was.
    pub(super) first_user: Option<(Name, Password)>,
}

impl Broker {
    /// Creates what the settings name, and on a blank broker the vhost `/` and, if no user is named, `guest`.
    ///
    /// The first user is applied again only when the settings change it, so that it can be managed like any other.
    /// With Argon2, finding that out takes tens of milliseconds.
    pub fn seed(
        &self,
        default_vhost: Option<&str>,
        vhosts: &[String],
        first_user: Option<&FirstUser>,
    ) -> Result<(), Exception> {
        let seeded = self.seeded.lock().clone();
        let default_vhost = default_vhost.or(seeded.is_none().then_some(DEFAULT_VHOST));
        let named: Vec<_> = default_vhost.into_iter().chain(vhosts.iter().map(String::as_str)).collect();
        let is_applied = |user: &FirstUser| {
            let last = seeded.as_ref().and_then(|seeded| seeded.first_user.as_ref());
            last.is_some_and(|(name, hash)| **name == user.name && hash.verify(user.password.as_bytes()))
        };
        let new_user = match first_user {
            Some(user) if !is_applied(user) => {
                Some((&*user.name, Password::hash(self.config().hashing, user.password.as_bytes())))
            }
            None if seeded.is_none() => Some((GUEST, Password::Guest)),
            _ => None,
        };

        // A crash must not leave a user without its permissions, or a blank broker that looks seeded.
        let _atomic = self.store().atomic_section();
        let mut granted: Vec<Name> = Vec::new();
        for name in named {
            if self.vhost(name).is_none() {
                let _ = self.put_vhost(&Actor::Settings, name, |_| {})?;
                granted.push(name.into());
            }
        }
        if let Some((name, password)) = new_user {
            if name != GUEST && self.has_built_in_guest() {
                self.delete_user(&Actor::Settings, GUEST);
            }
            let tags = first_user.map_or_else(|| vec!["administrator".into()], |user| user.tags.clone());
            let Done { value: is_new, .. } = self.put_user(&Actor::Settings, name, |user| {
                user.password = password.clone();
                user.tags = tags;
            })?;
            if is_new {
                granted = self.vhosts().iter().map(|vhost| vhost.name().clone()).collect();
            }
            let record = first_user.map(|_| (Name::from(name), password));
            self.store().define(vec![Key::Seeded.set(&record)]);
            *self.seeded.lock() = Some(Seeded { first_user: record });
        }
        let (name, permission) =
            first_user.map_or((GUEST, Permission::full()), |user| (&user.name, user.permission.clone()));
        for vhost in granted.iter().filter(|_| self.user(name).is_some()) {
            let _ = self.set_permission(&Actor::Settings, vhost, name, Some(permission.clone()))?;
        }
        Ok(())
    }

    /// Whether it has never been set up, by [`Self::seed`] or otherwise.
    pub fn is_blank(&self) -> bool {
        self.seeded.lock().is_none()
    }

    /// Whether it has been set up, and has neither a first user from the settings nor the built-in `guest`.
    pub fn manages_own_users(&self) -> bool {
        let has_no_first_user = matches!(*self.seeded.lock(), Some(Seeded { first_user: None }));
        has_no_first_user && !self.has_built_in_guest()
    }

    fn has_built_in_guest(&self) -> bool {
        self.user(GUEST).is_some_and(|guest| guest.password() == Password::Guest)
    }

    /// Marks a blank broker as set up without creating any defaults, for when definitions are imported instead.
    pub fn skip_defaults(&self) {
        self.seeded.lock().get_or_insert_with(|| {
            self.store().define(vec![Key::Seeded.set(&None::<(Name, Password)>)]);
            Seeded { first_user: None }
        });
    }
}
