//! A user as it is defined.

use crate::model::audit::limit;
use crate::model::password::Password;

/// All that is stored of a user, apart from its name and its permissions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UserSpec {
    /// The default lets nobody log in by password.
    pub password: Password,
    /// Such as `administrator`.
    pub tags: Vec<String>,
    /// What it can have open at once.
    pub limits: UserLimits,
}

/// Each counts over all vhosts together, and `None` means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UserLimits {
    /// A further connection is refused as it opens its vhost.
    pub max_connections: Option<u64>,
    /// Those of all the user's connections together.
    pub max_channels: Option<u64>,
}

impl UserSpec {
    /// For the log, so without the password itself.
    pub(crate) fn changes_from(&self, before: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        if self.password != before.password {
            changes.push(if self.password == Password::None { "password cleared" } else { "password set" }.into());
        }
        if self.tags != before.tags {
            changes.push(format!("tags: {}", self.tags.join(", ")));
        }
        if self.limits != before.limits {
            let UserLimits { max_connections, max_channels } = self.limits;
            changes.push(format!("max-connections: {}, max-channels: {}", limit(max_connections), limit(max_channels)));
        }
        changes
    }
}
