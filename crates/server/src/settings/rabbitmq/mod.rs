//! What RabbitMQ's files and variables mean here. `leveret-config` turns each into the keys of `rabbitmq.conf`, and
//! `keys` gives those their meaning.

mod keys;
mod plugins;
mod variables;

use leveret_config::{Environment, encryption};

pub(super) use self::variables::{apply_variables, node_place};
use super::Settings;
use crate::Failure;

pub(super) fn apply_files(environment: &Environment, settings: &mut Settings) -> Result<(), Failure> {
    let mut source = environment.read_files(&mut settings.files)?;
    encryption::decrypt_all(&mut source)?;
    keys::apply(source, settings)?;
    plugins::apply(environment, settings)
}
