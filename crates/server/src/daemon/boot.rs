//! What the settings put into the broker before it serves: vhosts, the first user, and definitions.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_client::http;
use leveret_config::text_file::{self, files_in, has_extension};
use leveret_core::broker::Broker;
use leveret_core::model::audit::Actor;
use sha2::{Digest, Sha256};

use crate::Failure;
use crate::settings::{Boot, Download, Settings};

// These three names are RabbitMQ's.
/// The global parameter that remembers what was last imported.
const IMPORTED_HASH: &str = "imported_definition_hash";
const CLUSTER_TAGS: &str = "cluster_tags";
/// A file that says that the data directory has held a broker.
const USED_MARKER: &str = "node_initialized.marker";

/// Returns once all that it has added is durable. Otherwise a crash could leave a broker that has served looking blank, and the next
/// start would give it `guest`.
pub(super) async fn prepare(broker: &Arc<Broker>, settings: &Settings) -> Result<(), Failure> {
    let boot = &settings.boot;
    let marker = boot.refuses_reset.then(|| settings.data_dir.join(USED_MARKER));
    if let Some(marker) = marker.as_ref().filter(|marker| marker.exists() && broker.is_blank()) {
        return Err(format!(
            "prevent_startup_if_node_was_reset is set, and the broker's data is gone. To begin empty, delete {}",
            marker.display()
        )
        .into());
    }
    seed(broker, boot)?;
    if boot.has_definitions() {
        import(broker, boot).await?;
        broker.skip_defaults();
    }
    if !boot.cluster_tags.is_empty() {
        let _ = broker.set_global_parameter(
            &Actor::Settings,
            CLUSTER_TAGS,
            Some(serde_json::to_string(&boot.cluster_tags)?),
        );
    }
    broker.synced(broker.store().written()).await;
    if let Some(marker) = marker {
        std::fs::write(&marker, "").map_err(|error| format!("cannot write {}: {error}", marker.display()))?;
    }
    Ok(())
}

fn seed(broker: &Broker, boot: &Boot) -> Result<(), Failure> {
    let skips_user = boot.is_user_only_a_default && broker.manages_own_users();
    let first_user = boot.first_user.as_ref().filter(|_| !skips_user);
    if let Some(user) = boot.first_user.as_ref().filter(|_| skips_user) {
        tracing::warn!(user = user.name, "the default user is not created, because this broker has users of its own");
    }
    let mut default_vhost = boot.default_vhost.as_deref();
    // Definitions take the place of `guest` and `/`. What the operator names is made first, so they can refer to it.
    if boot.has_definitions() {
        if first_user.is_none() && default_vhost.is_none() && boot.vhosts.is_empty() {
            return Ok(());
        }
        if first_user.is_some() && broker.vhosts().is_empty() {
            default_vhost.get_or_insert("/");
        }
        broker.skip_defaults();
    }
    broker.seed(default_vhost, &boot.vhosts, first_user).map_err(|error| error.detail.into_string().into())
}

/// Definitions, and how to name them in the log.
struct Document {
    origin: String,
    text: String,
}

async fn import(broker: &Arc<Broker>, boot: &Boot) -> Result<(), Failure> {
    let mut documents = Vec::new();
    for path in &boot.definitions {
        for file in files_at(path, boot)? {
            documents.push(Document { origin: file.display().to_string(), text: text_file::read(&file)? });
        }
    }
    if let Some(source) = boot.download.clone() {
        documents.push(tokio::task::spawn_blocking(move || download(&source)).await??);
    }
    let hash = boot.skip_unchanged_definitions.then(|| {
        let digest = documents.iter().fold(Sha256::new(), |digest, document| digest.chain_update(&document.text));
        format!("{:?}", BASE64_STANDARD.encode(digest.finalize()))
    });
    if hash.is_some() && broker.global_parameters().get(IMPORTED_HASH) == hash.as_ref() {
        tracing::info!("definitions are unchanged, and not imported again");
        return Ok(());
    }
    for Document { origin, text } in documents {
        let imported = leveret_management::import_definitions(broker, text.as_bytes()).await;
        imported.map_err(|error| format!("cannot import {origin}: {error}"))?;
        tracing::info!(from = origin, "definitions imported");
    }
    let _ = broker.set_global_parameter(&Actor::Settings, IMPORTED_HASH, hash);
    Ok(())
}

fn download(source: &Download) -> Result<Document, Failure> {
    let origin = "definitions.https.url";
    let bytes = http::download(&source.url, source.ca_file.as_deref());
    let bytes = bytes.map_err(|error| format!("cannot download {origin}: {error}"))?;
    let text = text_file::decode(&bytes, format!("what {origin} points to"))?;
    Ok(Document { origin: origin.into(), text })
}

/// `path` itself, or a folder's files of definitions. RabbitMQ takes those whatever their names.
fn files_at(path: &Path, boot: &Boot) -> Result<Vec<PathBuf>, Failure> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let holds_object = |file: &Path| text_file::read(file).is_ok_and(|text| text.trim_start().starts_with('{'));
    let is_wanted =
        |file: &PathBuf| has_extension(file, "json") || boot.are_definitions_rabbitmqs && holds_object(file);
    Ok(files_in(path)?.into_iter().filter(is_wanted).collect())
}
