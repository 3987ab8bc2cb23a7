//! The commands, a table for each subject.

mod diagnostics;
mod health;
mod listings;
mod logs;
mod node;
mod permissions;
mod plugins;
mod policies;
mod process;
mod resources;
mod secrets;
mod single_node;
mod topology;
mod users;
mod vhosts;

use super::Command;

pub(super) const CTL: &[&[Command]] = &[
    node::COMMANDS,
    resources::COMMANDS,
    logs::COMMANDS,
    health::COMMANDS,
    diagnostics::COMMANDS,
    process::COMMANDS,
    listings::COMMANDS,
    topology::COMMANDS,
    users::COMMANDS,
    permissions::COMMANDS,
    vhosts::COMMANDS,
    policies::COMMANDS,
    secrets::COMMANDS,
    single_node::COMMANDS,
];
pub(super) const PLUGINS: &[&[Command]] = &[plugins::COMMANDS];

const USERNAME: (&str, &str) = ("username", "The user's name");
const NAME: (&str, &str) = ("name", "Its name");
