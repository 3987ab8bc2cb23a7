//! Users, their passwords and their permissions.

mod login;
mod password;
mod permissions;
mod users;

pub use login::LoginError;
pub(crate) use login::Verifier;
pub(crate) use password::GUEST;
pub use password::{Hashing, Password};
pub use permissions::{Grants, Permission, Right, TopicGrant, TopicPermission};
pub use users::{User, UserLimits, UserSpec};
