//! A user that the broker itself stores.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use crate::access::identity::Identity;
use crate::model::names::Name;
use crate::model::password::Password;
use crate::model::user_spec::UserSpec;

/// A password, and the identity that it proves.
pub struct User {
    /// The same as its identity's.
    pub name: Name,
    /// What its sessions hold.
    pub identity: Arc<Identity>,
    password: RwLock<Password>,
    /// A keyed digest of the password that was last found to be right, which is quick to check.
    pub(super) last_verified: Mutex<[u8; 32]>,
}

impl User {
    pub(crate) fn new(name: Name, spec: UserSpec) -> Arc<Self> {
        let identity = Arc::new(Identity::new(name.clone(), spec.tags, spec.limits));
        Arc::new(Self { name, identity, password: RwLock::new(spec.password), last_verified: Mutex::default() })
    }

    /// As it is defined now.
    pub fn spec(&self) -> UserSpec {
        UserSpec { password: self.password(), tags: self.identity.tags(), limits: self.identity.limits() }
    }

    /// The hash that is stored, never the password itself.
    pub fn password(&self) -> Password {
        self.password.read().clone()
    }

    pub(crate) fn update(&self, spec: UserSpec) {
        *self.password.write() = spec.password;
        self.identity.update(spec.tags, spec.limits);
    }
}
