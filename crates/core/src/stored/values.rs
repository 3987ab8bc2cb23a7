//! Between the broker's types and their stored forms.
//!
//! Each is taken apart without `..`, so that a new field does not compile until it has been given a place on disk.

use leveret_store::{LogId, Millis, Timestamp};

use crate::model::argument_history::ArgumentHistory;
use crate::model::arguments::Arguments;
use crate::model::exchange_spec::ExchangeSpec;
use crate::model::names::Name;
use crate::model::password::{Hashing, Password};
use crate::model::pattern::Pattern;
use crate::model::permission::{Permission, TopicPermission};
use crate::model::policy::{AppliesTo, Policy, Priority};
use crate::model::queue_spec::{EarlierTtl, QueueRecord, QueueSpec};
use crate::model::queue_type::QueueType;
use crate::model::user_spec::{UserLimits, UserSpec};
use crate::model::vhost_spec::{VhostLimits, VhostSpec};
use crate::stored::additions::Nothing;
use crate::stored::{Stored, additions, version_1};

/// Converts both ways between two enums whose variants have the same names.
macro_rules! same_variants {
    ($name:ident: $($variant:ident),*) => {
        impl From<$name> for version_1::$name {
            fn from(value: $name) -> Self {
                match value { $($name::$variant => Self::$variant),* }
            }
        }

        impl From<version_1::$name> for $name {
            fn from(stored: version_1::$name) -> Self {
                match stored { $(version_1::$name::$variant => Self::$variant),* }
            }
        }
    };
}

same_variants!(QueueType: Classic, Quorum, Stream);
same_variants!(AppliesTo: All, Exchanges, Queues, ClassicQueues, QuorumQueues, Streams);

/// A binding, which is all in its key.
impl Stored for () {
    type Version1 = ();
    type Additions = Nothing;

    fn to_stored(&self) -> ((), Option<Nothing>) {
        ((), None)
    }

    fn from_stored((): (), _: Option<Nothing>) {}
}

/// A global parameter's JSON.
impl Stored for String {
    type Version1 = Self;
    type Additions = Nothing;

    fn to_stored(&self) -> (Self, Option<Nothing>) {
        (self.clone(), None)
    }

    fn from_stored(json: Self, _: Option<Nothing>) -> Self {
        json
    }
}

/// A bucket of delayed messages.
impl Stored for LogId {
    type Version1 = u64;
    type Additions = Nothing;

    fn to_stored(&self) -> (u64, Option<Nothing>) {
        (self.0, None)
    }

    fn from_stored(id: u64, _: Option<Nothing>) -> Self {
        Self(id)
    }
}

impl Stored for Password {
    type Version1 = version_1::Password;
    type Additions = additions::Password;

    fn to_stored(&self) -> (version_1::Password, Option<additions::Password>) {
        use version_1::{Hashing as StoredHashing, Password as Stored};
        match self.clone() {
            Self::None => (Stored::None, None),
            Self::Guest => (Stored::Guest, None),
            Self::Hashed(Hashing::Argon2, hash) => (Stored::Hashed(StoredHashing::Argon2, hash), None),
            Self::Hashed(Hashing::Sha256, hash) => (Stored::Hashed(StoredHashing::Sha256, hash), None),
            Self::Hashed(Hashing::Sha512, hash) => (Stored::Hashed(StoredHashing::Sha512, hash), None),
            Self::Hashed(Hashing::Md5, md5_hash) => (Stored::None, Some(additions::Password::Version2 { md5_hash })),
        }
    }

    fn from_stored(stored: version_1::Password, additions: Option<additions::Password>) -> Self {
        use version_1::{Hashing as StoredHashing, Password as Stored};
        if let Some(additions::Password::Version2 { md5_hash }) = additions {
            return Self::Hashed(Hashing::Md5, md5_hash);
        }
        match stored {
            Stored::None => Self::None,
            Stored::Guest => Self::Guest,
            Stored::Hashed(StoredHashing::Argon2, hash) => Self::Hashed(Hashing::Argon2, hash),
            Stored::Hashed(StoredHashing::Sha256, hash) => Self::Hashed(Hashing::Sha256, hash),
            Stored::Hashed(StoredHashing::Sha512, hash) => Self::Hashed(Hashing::Sha512, hash),
        }
    }
}

/// The first user as last configured.
impl Stored for Option<(Name, Password)> {
    type Version1 = Option<(Name, version_1::Password)>;
    type Additions = additions::Password;

    fn to_stored(&self) -> (Self::Version1, Option<additions::Password>) {
        let Some((name, password)) = self else { return (None, None) };
        let (password, additions) = password.to_stored();
        (Some((name.clone(), password)), additions)
    }

    fn from_stored(stored: Self::Version1, additions: Option<additions::Password>) -> Self {
        stored.map(|(name, password)| (name, Password::from_stored(password, additions)))
    }
}

impl Stored for UserSpec {
    type Version1 = version_1::User;
    type Additions = additions::Password;

    fn to_stored(&self) -> (version_1::User, Option<additions::Password>) {
        let Self { password, tags, limits: UserLimits { max_connections, max_channels } } = self.clone();
        let (password, additions) = password.to_stored();
        (version_1::User { password, tags, max_connections, max_channels }, additions)
    }

    fn from_stored(stored: version_1::User, additions: Option<additions::Password>) -> Self {
        let version_1::User { password, tags, max_connections, max_channels } = stored;
        let password = Password::from_stored(password, additions);
        Self { password, tags, limits: UserLimits { max_connections, max_channels } }
    }
}

impl Stored for VhostSpec {
    type Version1 = version_1::Vhost;
    type Additions = additions::Vhost;

    fn to_stored(&self) -> (version_1::Vhost, Option<additions::Vhost>) {
        let Self { description, tags, default_queue_type, is_tracing, is_protected, limits } = self.clone();
        let VhostLimits { max_connections, max_queues } = limits;
        let default_queue_type = default_queue_type.map(Into::into);
        (
            version_1::Vhost { description, tags, default_queue_type, is_tracing, max_connections, max_queues },
            is_protected.then_some(additions::Vhost::Version2 { is_protected }),
        )
    }

    fn from_stored(stored: version_1::Vhost, additions: Option<additions::Vhost>) -> Self {
        Self {
            description: stored.description,
            tags: stored.tags,
            default_queue_type: stored.default_queue_type.map(Into::into),
            is_tracing: stored.is_tracing,
            is_protected: additions.is_some_and(|additions::Vhost::Version2 { is_protected }| is_protected),
            limits: VhostLimits { max_connections: stored.max_connections, max_queues: stored.max_queues },
        }
    }
}

impl Stored for Permission {
    type Version1 = version_1::Permission;
    type Additions = Nothing;

    fn to_stored(&self) -> (version_1::Permission, Option<Nothing>) {
        let Self { configure, write, read } = self;
        let [configure, write, read] = [configure, write, read].map(|pattern| pattern.as_str().into());
        (version_1::Permission { configure, write, read }, None)
    }

    fn from_stored(stored: version_1::Permission, _: Option<Nothing>) -> Self {
        Self {
            configure: Pattern::from_stored(&stored.configure),
            write: Pattern::from_stored(&stored.write),
            read: Pattern::from_stored(&stored.read),
        }
    }
}

impl Stored for TopicPermission {
    type Version1 = version_1::TopicPermission;
    type Additions = Nothing;

    fn to_stored(&self) -> (version_1::TopicPermission, Option<Nothing>) {
        let Self { write, read } = self.clone();
        (version_1::TopicPermission { write, read }, None)
    }

    fn from_stored(stored: version_1::TopicPermission, _: Option<Nothing>) -> Self {
        Self { write: stored.write, read: stored.read }
    }
}

impl Stored for Policy {
    type Version1 = version_1::Policy;
    type Additions = additions::Policy;

    fn to_stored(&self) -> (version_1::Policy, Option<additions::Policy>) {
        let Self { name, pattern, applies_to, priority: Priority { whole, fraction }, definition } = self.clone();
        let stored = version_1::Policy {
            name,
            pattern: pattern.as_str().into(),
            applies_to: applies_to.into(),
            priority: whole,
            definition: definition.to_stored(),
        };
        (stored, Some(additions::Policy::Version2 { priority_fraction: fraction }))
    }

    fn from_stored(stored: version_1::Policy, additions: Option<additions::Policy>) -> Self {
        let fraction = additions.map_or(0.0, |additions::Policy::Version2 { priority_fraction }| priority_fraction);
        Self {
            name: stored.name,
            pattern: Pattern::from_stored(&stored.pattern),
            applies_to: stored.applies_to.into(),
            priority: Priority { whole: stored.priority, fraction },
            definition: Arguments::from_stored(stored.definition),
        }
    }
}

impl Stored for ExchangeSpec {
    type Version1 = version_1::Exchange;
    type Additions = Nothing;

    fn to_stored(&self) -> (version_1::Exchange, Option<Nothing>) {
        let Self { name, kind, durable, auto_delete, internal, arguments } = self.clone();
        (version_1::Exchange { name, kind, durable, auto_delete, internal, arguments: arguments.to_stored() }, None)
    }

    fn from_stored(stored: version_1::Exchange, _: Option<Nothing>) -> Self {
        let version_1::Exchange { name, kind, durable, auto_delete, internal, arguments } = stored;
        Self { name, kind, durable, auto_delete, internal, arguments: Arguments::from_stored(arguments) }
    }
}

impl Stored for QueueRecord {
    type Version1 = version_1::Queue;
    type Additions = additions::Queue;

    fn to_stored(&self) -> (version_1::Queue, Option<additions::Queue>) {
        let Self { spec, queue_type, history, earlier_ttls, logs } = self.clone();
        // The history begins with the declared arguments.
        let QueueSpec { name, durable, exclusive, auto_delete, arguments: _ } = spec;
        let mut tables: Vec<_> = history.all().map(Arguments::to_stored).collect();
        let declared_arguments = tables.remove(0);
        let stored = version_1::Queue {
            name,
            durable,
            exclusive,
            auto_delete,
            declared_arguments,
            queue_type: queue_type.into(),
            updated_arguments: tables.pop(),
            first_log: logs.start,
            end_of_logs: logs.end,
        };
        let is_version_1 = tables.is_empty() && earlier_ttls.is_empty();
        let earlier_ttls =
            earlier_ttls.into_iter().map(|EarlierTtl { until, ttl }| (until.as_millis(), ttl.get())).collect();
        (stored, (!is_version_1).then_some(additions::Queue::Version2 { interim_arguments: tables, earlier_ttls }))
    }

    fn from_stored(stored: version_1::Queue, additions: Option<additions::Queue>) -> Self {
        let version_1::Queue { name, durable, exclusive, auto_delete, .. } = stored;
        let arguments = Arguments::from_stored(stored.declared_arguments);
        let (interim, earlier_ttls) = match additions {
            Some(additions::Queue::Version2 { interim_arguments, earlier_ttls }) => (interim_arguments, earlier_ttls),
            None => Default::default(),
        };
        let mut history = ArgumentHistory::new(arguments.clone());
        for table in interim.into_iter().chain(stored.updated_arguments) {
            history.change_to(Arguments::from_stored(table));
        }
        Self {
            spec: QueueSpec { name, durable, exclusive, auto_delete, arguments },
            queue_type: stored.queue_type.into(),
            history,
            earlier_ttls: earlier_ttls
                .into_iter()
                .map(|(until, ttl)| EarlierTtl { until: Timestamp::from_millis(until), ttl: Millis::new(ttl) })
                .collect(),
            logs: stored.first_log..stored.end_of_logs,
        }
    }
}
