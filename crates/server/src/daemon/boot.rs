//! What the settings put into the broker before it serves: vhosts, the first user, and definitions.

use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_core::Broker;
use sha2::{Digest, Sha256};

use crate::Failure;
use crate::settings::{Settings, files_at, read_text};

/// The global parameter that remembers what was last imported, under RabbitMQ's name for it.
const IMPORTED_HASH: &str = "imported_definition_hash";

/// Returns once it is all durable. Otherwise a crash could leave a broker that has served looking blank, and the next
/// start would give it `guest`.
pub(super) async fn prepare(broker: &Arc<Broker>, settings: &Settings) -> Result<(), Failure> {
    apply(broker, settings).await?;
    broker.synced(broker.store().written()).await;
    Ok(())
}

async fn apply(broker: &Arc<Broker>, settings: &Settings) -> Result<(), Failure> {
    let seed = |default_vhost| {
        let seeded = broker.seed(default_vhost, &settings.vhosts, settings.first_user.as_ref());
        seeded.map_err(|error| error.detail.into_string())
    };
    let default_vhost = settings.default_vhost.as_deref();
    let Some(path) = &settings.definitions else { return Ok(seed(default_vhost)?) };

    // Definitions take the place of `guest` and `/`. What the operator names is made first, so they can refer to it.
    if settings.first_user.is_some() || default_vhost.is_some() || !settings.vhosts.is_empty() {
        let is_homeless = settings.first_user.is_some() && broker.vhosts().is_empty();
        broker.skip_defaults();
        seed(default_vhost.or(is_homeless.then_some("/")))?;
    }
    import(broker, path, settings.skip_unchanged_definitions).await?;
    broker.skip_defaults();
    Ok(())
}

async fn import(broker: &Arc<Broker>, path: &Path, skip_if_unchanged: bool) -> Result<(), Failure> {
    let files = files_at(path, "json")?;
    let texts = files.iter().map(|file| read_text(file)).collect::<Result<Vec<_>, _>>()?;
    let hash = skip_if_unchanged.then(|| format!("{:?}", BASE64_STANDARD.encode(Sha256::digest(texts.concat()))));
    if hash.is_some() && broker.global_parameters().get(IMPORTED_HASH) == hash.as_ref() {
        tracing::info!(?path, "definitions are unchanged, and not imported again");
        return Ok(());
    }
    for (file, text) in files.iter().zip(texts) {
        let imported = leveret_management::import_definitions(broker, text.as_bytes()).await;
        imported.map_err(|error| format!("cannot import {}: {error}", file.display()))?;
        tracing::info!(?file, "definitions imported");
    }
    let _ = broker.set_global_parameter(&leveret_core::Actor::Settings, IMPORTED_HASH, hash);
    Ok(())
}
