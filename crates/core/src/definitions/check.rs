//! Checking every entry of a file, before any step is planned.

use std::collections::BTreeMap;
use std::hash::Hash;

use foldhash::{HashMap, HashSet};
use leveret_codec::Exception;

use crate::broker::Broker;
use crate::definitions::dry_run::DryRun;
use crate::definitions::report::Failure;
use crate::definitions::wanted::{
    Entry, Mode, Wanted, WantedPermission, WantedPolicy, WantedQueue, WantedTopicPermission, is_server_named_queue,
};
use crate::model::binding::Binding;
use crate::model::exchange_spec::ExchangeSpec;
use crate::model::names::{Kind, Name, refusal};

/// What a file wants in one vhost, in the file's order.
#[derive(Default)]
pub(super) struct Contents<'a> {
    pub(super) policies: Vec<&'a WantedPolicy>,
    pub(super) exchanges: Vec<&'a ExchangeSpec>,
    pub(super) queues: Vec<&'a WantedQueue>,
    pub(super) bindings: Vec<&'a Binding>,
}

/// A file that has passed the checks.
pub(super) struct Checked<'a> {
    /// Those that come with new users, and then the file's own list, which therefore wins.
    pub(super) permissions: Vec<&'a Entry<WantedPermission>>,
    /// For each vhost that the file defines, or puts something in.
    pub(super) contents: BTreeMap<&'a Name, Contents<'a>>,
}

/// Goes through the lists in the order in which they are made, so that an entry may depend on any earlier one.
pub(super) fn check<'a>(broker: &Broker, wanted: &'a Wanted, mode: Mode) -> Result<Checked<'a>, Failure> {
    let mut dry_run = DryRun::new(broker);
    let mut contents = BTreeMap::<&Name, Contents<'_>>::new();

    for user in &wanted.users {
        dry_run.put_user(&user.name).map_err(|error| Failure::new(user.place, error.detail))?;
    }
    let mut vhost_names = HashSet::default();
    check_each(&wanted.vhosts, |vhost, change| {
        dry_run.put_vhost(vhost, change)?;
        if !vhost_names.insert(vhost) && mode != Mode::Import {
            return Err(refusal(format!("'{vhost}' is defined further up")));
        }
        contents.entry(vhost).or_default();
        Ok(())
    })?;

    let new_users = wanted.users.iter().filter(|user| broker.user(&user.name).is_none());
    let permissions: Vec<_> = new_users.flat_map(|user| &user.first_permissions).chain(&wanted.permissions).collect();
    check_each(permissions.iter().copied(), |vhost, wanted| dry_run.set_permission(vhost, &wanted.user))?;
    check_each(&wanted.topic_permissions, |vhost, WantedTopicPermission { user, exchange, permission }| {
        dry_run.set_topic_permission(vhost, user, exchange, permission)
    })?;
    check_each(&wanted.vhost_limits, |vhost, change| {
        dry_run.require_vhost(vhost)?;
        dry_run.put_vhost(vhost, change)
    })?;

    let mut policies = Repeats::new(mode);
    check_each(&wanted.policies, |vhost, wanted| {
        dry_run.require_vhost(vhost)?;
        if policies.admit((vhost, wanted.kind as usize), &wanted.policy.name, wanted)? {
            contents.entry(vhost).or_default().policies.push(wanted);
        }
        Ok(())
    })?;
    let mut exchanges = Repeats::new(mode);
    check_each(&wanted.exchanges, |vhost, spec| {
        dry_run.declare_exchange(vhost, spec)?;
        if exchanges.admit(vhost, &spec.name, spec)? {
            contents.entry(vhost).or_default().exchanges.push(spec);
        }
        Ok(())
    })?;
    let mut queues = Repeats::new(mode);
    check_each(&wanted.queues, |vhost, queue| {
        dry_run.declare_queue(vhost, &queue.spec)?;
        if queues.admit(vhost, &queue.spec.name, &queue.spec)? {
            contents.entry(vhost).or_default().queues.push(queue);
        }
        Ok(())
    })?;
    check_each(&wanted.bindings, |vhost, binding| {
        dry_run.require_vhost(vhost)?;
        if !is_passed_over(binding, mode) {
            dry_run.bind(vhost, binding)?;
            contents.entry(vhost).or_default().bindings.push(binding);
        }
        Ok(())
    })?;
    Ok(Checked { permissions, contents })
}

/// Stops at the first entry that `check` refuses, and names its place.
fn check_each<'a, T: 'a>(
    entries: impl IntoIterator<Item = &'a Entry<T>>,
    mut check: impl FnMut(&'a Name, &'a T) -> Result<(), Exception>,
) -> Result<(), Failure> {
    for entry in entries {
        check(&entry.vhost, &entry.value).map_err(|error| Failure::new(entry.place, error.detail))?;
    }
    Ok(())
}

/// Exports can hold bindings that no file can make: those of the default exchange, and of server-named queues.
fn is_passed_over(binding: &Binding, mode: Mode) -> bool {
    let is_to_queue = binding.destination_kind == Kind::Queue;
    if is_to_queue && is_server_named_queue(&binding.destination) {
        return true;
    }
    // `apply` must not report a match with a file that wants a binding which cannot exist.
    let is_queues_own = is_to_queue && binding.routing_key == binding.destination;
    binding.source.is_empty() && (is_queues_own || mode == Mode::Import)
}

/// Finds the entries of one list that define the same name twice. Names are distinct within a `Scope`.
struct Repeats<'a, Scope, T> {
    mode: Mode,
    seen: HashMap<(Scope, &'a Name), &'a T>,
}

impl<'a, Scope: Eq + Hash, T: PartialEq> Repeats<'a, Scope, T> {
    fn new(mode: Mode) -> Self {
        Self { mode, seen: HashMap::default() }
    }

    /// Returns whether the entry is to be planned.
    fn admit(&mut self, scope: Scope, name: &'a Name, definition: &'a T) -> Result<bool, Exception> {
        if self.mode == Mode::Import {
            return Ok(true);
        }
        match self.seen.insert((scope, name), definition) {
            None => Ok(true),
            Some(earlier) if earlier == definition => Ok(false),
            Some(_) => Err(refusal(format!("'{name}' is defined differently further up"))),
        }
    }
}
