//! On whose authority a session acts.

use std::sync::Arc;

use parking_lot::RwLock;

use crate::access::grants::Grants;
use crate::access::identity::Identity;
use crate::model::audit::Actor;
use crate::model::permission::Right;

pub(crate) enum Principal {
    /// Whoever owns the broker's process, or the broker itself. It may do anything.
    Operator,
    /// With its grants in the session's vhost. Both are shared, and change in place.
    User { identity: Arc<Identity>, grants: Arc<RwLock<Grants>> },
}

impl Principal {
    /// `None` for the operator.
    #[inline]
    pub(crate) fn identity(&self) -> Option<&Arc<Identity>> {
        match self {
            Self::Operator => None,
            Self::User { identity, .. } => Some(identity),
        }
    }

    /// Empty for the operator.
    pub(crate) fn name(&self) -> &str {
        self.identity().map_or("", |identity| identity.name())
    }

    pub(crate) fn is_operator(&self) -> bool {
        matches!(self, Self::Operator)
    }

    pub(crate) fn actor(&self) -> Actor {
        self.identity().map_or(Actor::Operator, |identity| Actor::User(identity.name().clone()))
    }

    #[inline]
    fn is_granted(&self, test: impl FnOnce(&Grants) -> bool) -> bool {
        match self {
            Self::Operator => true,
            Self::User { grants, .. } => test(&grants.read()),
        }
    }

    /// Whether it is still let into the vhost at all.
    pub(crate) fn is_admitted(&self) -> bool {
        self.is_granted(|grants| grants.permission.is_some())
    }

    #[inline]
    pub(crate) fn may(&self, right: Right, name: &str) -> bool {
        self.is_granted(|grants| grants.allows(right, name))
    }

    pub(crate) fn may_use_key(&self, right: Right, exchange: &str, key: &[u8]) -> bool {
        self.is_granted(|grants| grants.allows_topic(right, exchange, key))
    }

    #[inline]
    pub(crate) fn has_topic_permission(&self, exchange: &str) -> bool {
        match self {
            Self::Operator => false,
            Self::User { grants, .. } => grants.read().topics.contains_key(exchange),
        }
    }

    /// Whether a message of its own may have this `user-id`.
    pub(crate) fn may_claim(&self, user_id: &[u8]) -> bool {
        self.identity().is_none_or(|identity| identity.name().as_bytes() == user_id || identity.has_tag("impersonator"))
    }
}
