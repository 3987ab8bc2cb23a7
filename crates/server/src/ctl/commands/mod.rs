//! The commands, a table for each subject.

mod health;
mod listings;
mod node;
mod permissions;
mod plugins;
mod policies;
mod process;
mod topology;
mod users;
mod vhosts;

use super::Command;

pub(super) const CTL: &[&[Command]] = &[
    node::COMMANDS,
    health::COMMANDS,
    process::COMMANDS,
    listings::COMMANDS,
    topology::COMMANDS,
    users::COMMANDS,
    permissions::COMMANDS,
    vhosts::COMMANDS,
    policies::COMMANDS,
];
pub(super) const PLUGINS: &[&[Command]] = &[plugins::COMMANDS];

const USERNAME: (&str, &str) = ("username", "The user's name");
const NAME: (&str, &str) = ("name", "Its name");
