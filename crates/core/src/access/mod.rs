//! Who may log in, and what each may do.

pub mod grants;
mod hashers;
pub mod identity;
pub(crate) mod principal;
pub mod user;
pub mod verifier;
