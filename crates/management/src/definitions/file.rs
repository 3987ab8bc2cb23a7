//! Reading a definitions file. Import and `apply` both read it here, so an entry means the same to both.

use leveret_core::broker::Broker;
use leveret_core::definitions::report::Failure;
use leveret_core::definitions::wanted::{
    Entry, GlobalParameter, Mode, Place, Wanted, WantedPermission, WantedPolicy, WantedTopicPermission, WantedUser,
    is_built_in_exchange, is_server_named_queue,
};
use leveret_core::model::names::Name;
use leveret_core::model::password::Hashing;
use leveret_core::model::policy::PolicyKind;
use serde::Deserialize;

use crate::api::{Source, bindings, exchanges, parameters, permissions, policies, queues, users, vhosts};
use crate::http::{Error, Result};

/// It identifies the cluster that a file came from, and means nothing anywhere else.
const CLUSTER_ID: &str = "internal_cluster_id";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct File {
    rabbit_version: Option<String>,
    rabbitmq_version: Option<String>,
    users: Vec<users::Definition>,
    vhosts: Vec<vhosts::Definition>,
    permissions: Vec<permissions::Definition>,
    topic_permissions: Vec<permissions::TopicDefinition>,
    global_parameters: Vec<parameters::Definition>,
    parameters: Vec<parameters::Definition>,
    policies: Vec<policies::Definition>,
    exchanges: Vec<exchanges::Definition>,
    queues: Vec<queues::Definition>,
    bindings: Vec<bindings::Definition>,
}

impl File {
    /// Reads the lists that `mode` acts on: an import takes all of them, and `apply` only the topology.
    ///
    /// `only_vhost` is the vhost that the request names. An import then takes just the contents of a vhost, and puts
    /// them there whichever vhost they name, as RabbitMQ does. `apply` refuses an entry that names another.
    pub(super) fn read(
        &self,
        broker: &Broker,
        mode: Mode,
        only_vhost: Option<&str>,
    ) -> std::result::Result<Wanted, Failure> {
        let mut reader = Reader {
            broker,
            mode,
            only_vhost: only_vhost.map(Name::from),
            unnamed_hashing: self.unnamed_hashing(broker),
            wanted: Wanted::default(),
        };
        match mode {
            Mode::Import if only_vhost.is_some() => reader.list("parameters", &self.parameters, Reader::parameter)?,
            Mode::Import => {
                reader.list("users", &self.users, Reader::user)?;
                reader.list("vhosts", &self.vhosts, Reader::vhost)?;
                reader.list("permissions", &self.permissions, Reader::permission)?;
                reader.list("topic_permissions", &self.topic_permissions, Reader::topic_permission)?;
                reader.list("global_parameters", &self.global_parameters, Reader::global_parameter)?;
                reader.list("parameters", &self.parameters, Reader::parameter)?;
            }
            Mode::Apply(_) => reader.list("vhosts", &self.vhosts, Reader::vhost)?,
        }
        reader.list("policies", &self.policies, Reader::policy)?;
        reader.list("exchanges", &self.exchanges, Reader::exchange)?;
        reader.list("queues", &self.queues, Reader::queue)?;
        reader.list("bindings", &self.bindings, Reader::binding)?;
        Ok(reader.wanted)
    }

    /// The algorithm of a password hash that names none. RabbitMQ used MD5 before 3.6.
    fn unnamed_hashing(&self, broker: &Broker) -> Hashing {
        let version = self.rabbitmq_version.as_ref().or(self.rabbit_version.as_ref());
        match version.and_then(|version| version.get(..4)) {
            Some("3.0." | "3.1." | "3.2." | "3.3." | "3.4." | "3.5.") => Hashing::Md5,
            _ => users::rabbitmq_hashing(broker),
        }
    }
}

struct Reader<'a> {
    broker: &'a Broker,
    mode: Mode,
    only_vhost: Option<Name>,
    unnamed_hashing: Hashing,
    wanted: Wanted,
}

impl Reader<'_> {
    fn list<T>(
        &mut self,
        list: &'static str,
        entries: &[T],
        read: fn(&mut Self, Place, &T) -> Result<()>,
    ) -> std::result::Result<(), Failure> {
        for (index, given) in entries.iter().enumerate() {
            let place = Place { list, index };
            read(self, place, given).map_err(|error| Failure::new(place, error.reason))?;
        }
        Ok(())
    }

    /// The vhost for an entry that names `own`.
    fn vhost_for(&self, own: Option<&Name>) -> Result<Name> {
        let is_import = self.mode == Mode::Import;
        match (own, &self.only_vhost) {
            (Some(own), Some(only)) if own != only && !is_import => {
                Err(Error::bad_request(format!("it is not in vhost '{only}'")))
            }
            (_, Some(vhost)) | (Some(vhost), None) => Ok(vhost.clone()),
            (None, None) if is_import => Err(Error::bad_request("it names no vhost")),
            (None, None) => Err(Error::bad_request("it names no vhost; choose one with --vhost")),
        }
    }

    fn user(&mut self, place: Place, given: &users::Definition) -> Result<()> {
        let mut first_permissions = Vec::new();
        for (vhost, permission) in given.permissions()? {
            let value = WantedPermission { user: given.name.clone(), permission };
            first_permissions.push(Entry { place, vhost, value });
        }
        let change = given.replacement(self.broker, self.unnamed_hashing)?;
        self.wanted.users.push(WantedUser { place, name: given.name.clone(), change, first_permissions });
        Ok(())
    }

    fn vhost(&mut self, place: Place, given: &vhosts::Definition) -> Result<()> {
        let vhost = self.vhost_for(Some(&given.name))?;
        self.wanted.vhosts.push(Entry { place, vhost, value: given.replacement_from_file()? });
        Ok(())
    }

    fn permission(&mut self, place: Place, given: &permissions::Definition) -> Result<()> {
        let vhost = self.vhost_for(given.vhost.as_ref())?;
        let value = WantedPermission { user: given.user.clone(), permission: given.permission()? };
        self.wanted.permissions.push(Entry { place, vhost, value });
        Ok(())
    }

    fn topic_permission(&mut self, place: Place, given: &permissions::TopicDefinition) -> Result<()> {
        let vhost = self.vhost_for(given.vhost.as_ref())?;
        let value = WantedTopicPermission {
            user: given.user.clone(),
            exchange: given.exchange.clone(),
            permission: given.permission(),
        };
        self.wanted.topic_permissions.push(Entry { place, vhost, value });
        Ok(())
    }

    fn global_parameter(&mut self, _: Place, given: &parameters::Definition) -> Result<()> {
        if &*given.name != CLUSTER_ID {
            let json = given.global_value(&given.name)?;
            self.wanted.global_parameters.push(GlobalParameter { name: given.name.clone(), json });
        }
        Ok(())
    }

    fn parameter(&mut self, place: Place, given: &parameters::Definition) -> Result<()> {
        let vhost = self.vhost_for(given.vhost.as_ref())?;
        let json = given.value.get().as_bytes();
        let kind = match &*given.component {
            parameters::LIMITS => {
                self.wanted.vhost_limits.push(Entry { place, vhost, value: parameters::read_limits(json)? });
                return Ok(());
            }
            parameters::POLICY => PolicyKind::Regular,
            parameters::OPERATOR_POLICY => PolicyKind::Operator,
            other => return Err(parameters::unsupported(other)),
        };
        let policy = policies::Definition::from_parameter(json, kind)?.policy(&given.name, kind)?;
        self.wanted.policies.push(Entry { place, vhost, value: WantedPolicy { kind, policy } });
        Ok(())
    }

    fn policy(&mut self, place: Place, given: &policies::Definition) -> Result<()> {
        let vhost = self.vhost_for(given.vhost.as_ref())?;
        let kind = PolicyKind::Regular;
        let policy = given.policy(&given.name, kind)?;
        self.wanted.policies.push(Entry { place, vhost, value: WantedPolicy { kind, policy } });
        Ok(())
    }

    fn exchange(&mut self, place: Place, given: &exchanges::Definition) -> Result<()> {
        if !is_built_in_exchange(&given.name) {
            let vhost = self.vhost_for(given.vhost.as_ref())?;
            self.wanted.exchanges.push(Entry { place, vhost, value: given.spec(Source::File) });
        }
        Ok(())
    }

    fn queue(&mut self, place: Place, given: &queues::Definition) -> Result<()> {
        if !is_server_named_queue(&given.name) {
            let vhost = self.vhost_for(given.vhost.as_ref())?;
            self.wanted.queues.push(Entry { place, vhost, value: given.wanted() });
        }
        Ok(())
    }

    fn binding(&mut self, place: Place, given: &bindings::Definition) -> Result<()> {
        let vhost = self.vhost_for(given.vhost.as_ref())?;
        self.wanted.bindings.push(Entry { place, vhost, value: given.binding()? });
        Ok(())
    }
}
