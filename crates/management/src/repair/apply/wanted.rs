//! The topology that a definitions file describes, checked as a whole.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use leveret_core::{Binding, Broker, DryRun, ExchangeSpec, Kind, Name, Policy, PolicyKind, QueueSpec};
use serde::Deserialize;
use serde_json::Value;

use super::describe;
use crate::api::{Source, bindings, exchanges, policies, queues, vhosts};
use crate::definitions::is_built_in;
use crate::http::{Error, Result};

/// The lists of a definitions file that only an import acts on.
const NOT_TOPOLOGY: [&str; 5] = ["users", "permissions", "topic_permissions", "parameters", "global_parameters"];
/// Lists that describe the vhost that a file was exported from.
const ABOUT_ORIGIN: [&str; 2] = ["limits", "tags"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct File {
    vhosts: Vec<vhosts::Definition>,
    policies: Vec<policies::Definition>,
    exchanges: Vec<exchanges::Definition>,
    queues: Vec<queues::Definition>,
    bindings: Vec<bindings::Definition>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

impl File {
    /// A misspelt list is refused: to pass over it would be to prune all that it defines.
    pub(super) fn ignored_lists(&self) -> Result<Vec<&str>> {
        let lists = self.others.iter().filter(|(_, value)| value.as_array().is_some_and(|list| !list.is_empty()));
        let names = lists.map(|(name, _)| name.as_str()).filter(|name| !ABOUT_ORIGIN.contains(name));
        let check = |name| match NOT_TOPOLOGY.contains(&name) {
            true => Ok(name),
            false => Err(Error::bad_request(format!("a definitions file has no list called '{name}'"))),
        };
        names.map(check).collect()
    }
}

/// What the file says of one vhost.
#[derive(Default)]
pub(super) struct Contents<'a> {
    pub(super) definition: Option<&'a vhosts::Definition>,
    pub(super) policies: BTreeMap<Name, Policy>,
    pub(super) exchanges: BTreeMap<Name, ExchangeSpec>,
    pub(super) queues: BTreeMap<Name, QueueSpec>,
    /// What each of the queues was read from.
    pub(super) given_queues: BTreeMap<Name, &'a queues::Definition>,
    pub(super) bindings: BTreeMap<describe::BindingKey, Binding>,
}

pub(super) struct Wanted<'a> {
    /// Every vhost that the file names.
    pub(super) vhosts: BTreeMap<Name, Contents<'a>>,
    /// The vhost that the request names, for a file that was exported from just one.
    only_vhost: Option<&'a str>,
    dry_run: DryRun<'a>,
}

fn insert_once<T: PartialEq>(all: &mut BTreeMap<Name, T>, name: &Name, item: T) -> Result<()> {
    match all.entry(name.clone()) {
        Entry::Vacant(entry) => _ = entry.insert(item),
        Entry::Occupied(earlier) if *earlier.get() == item => {}
        Entry::Occupied(_) => return Err(Error::bad_request(format!("'{name}' is defined differently further up"))),
    }
    Ok(())
}

impl<'a> Wanted<'a> {
    pub(super) fn read(broker: &'a Broker, file: &'a File, only_vhost: Option<&'a str>) -> Result<Self> {
        let mut wanted = Self { vhosts: BTreeMap::new(), only_vhost, dry_run: DryRun::new(broker) };
        wanted.add_all("vhosts", &file.vhosts, Self::vhost)?;
        wanted.add_all("policies", &file.policies, Self::policy)?;
        wanted.add_all("exchanges", &file.exchanges, Self::exchange)?;
        wanted.add_all("queues", &file.queues, Self::queue)?;
        wanted.add_all("bindings", &file.bindings, Self::binding)?;
        Ok(wanted)
    }

    fn add_all<T>(&mut self, list: &str, items: &'a [T], add: fn(&mut Self, &'a T) -> Result<()>) -> Result<()> {
        items.iter().enumerate().try_for_each(|(index, item)| {
            let blame = |error: Error| format!("nothing was changed: {list}[{index}]: {}", error.reason);
            add(self, item).map_err(|error| Error::bad_request(blame(error)))
        })
    }

    fn vhost_of(&self, given: Option<&'a str>) -> Result<&'a str> {
        match (given, self.only_vhost) {
            (Some(own), Some(only)) if own != only => Err(Error::bad_request(format!("it is not in vhost '{only}'"))),
            (own, only) => own.or(only).ok_or_else(|| Error::bad_request("it names no vhost; choose one with --vhost")),
        }
    }

    fn contents(&mut self, vhost: &str) -> &mut Contents<'a> {
        self.vhosts.entry(vhost.into()).or_default()
    }

    fn vhost(&mut self, given: &'a vhosts::Definition) -> Result<()> {
        let vhost = self.vhost_of(Some(&given.name))?;
        given.check()?;
        self.dry_run.put_vhost(vhost, |spec| drop(given.apply(spec)))?;
        match self.contents(vhost).definition.replace(given) {
            Some(_) => Err(Error::bad_request(format!("'{vhost}' is defined further up"))),
            None => Ok(()),
        }
    }

    fn policy(&mut self, given: &'a policies::Definition) -> Result<()> {
        let vhost = self.vhost_of(given.vhost.as_deref())?;
        self.dry_run.require_vhost(vhost)?;
        insert_once(&mut self.contents(vhost).policies, &given.name, given.policy(&given.name, PolicyKind::Regular)?)
    }

    fn exchange(&mut self, given: &'a exchanges::Definition) -> Result<()> {
        if !given.name.is_empty() && is_built_in(&given.name) {
            return Ok(());
        }
        let (vhost, spec) = (self.vhost_of(given.vhost.as_deref())?, given.spec(Source::File));
        self.dry_run.declare_exchange(vhost, &spec)?;
        insert_once(&mut self.contents(vhost).exchanges, &given.name, spec)
    }

    fn queue(&mut self, given: &'a queues::Definition) -> Result<()> {
        if !given.name.is_empty() && is_built_in(&given.name) {
            return Ok(());
        }
        let (vhost, spec) = (self.vhost_of(given.vhost.as_deref())?, given.spec(Source::File));
        self.dry_run.declare_queue(vhost, &spec)?;
        self.contents(vhost).given_queues.insert(given.name.clone(), given);
        insert_once(&mut self.contents(vhost).queues, &given.name, spec)
    }

    fn binding(&mut self, given: &'a bindings::Definition) -> Result<()> {
        let (vhost, binding) = (self.vhost_of(given.vhost.as_deref())?, given.binding()?);
        let is_to_queue = binding.destination_kind == Kind::Queue;
        let is_implicit = is_to_queue && binding.source.is_empty() && binding.routing_key == binding.destination;
        if is_implicit || is_to_queue && !given.destination.is_empty() && is_built_in(&given.destination) {
            return Ok(());
        }
        self.dry_run.bind(vhost, &binding)?;
        self.contents(vhost).bindings.insert(describe::BindingKey::of(&binding), binding);
        Ok(())
    }
}
