//! The keys for what the broker is called, where it keeps its data, and what it loads when it starts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use leveret_config::{Source, text_file};

use crate::Failure;
use crate::settings::placement::Place;
use crate::settings::{Boot, Download, Settings, override_option, override_with};

pub(super) fn apply(source: &mut Source, settings: &mut Settings) -> Result<(), Failure> {
    definitions(source, &mut settings.boot)?;
    override_with(&mut settings.boot.refuses_reset, source.flag("prevent_startup_if_node_was_reset")?);
    for key in ["data_dir", "mnesia.dir", "raft.data_dir", "ra.wal_data_dir", "stream.data_dir"] {
        let place = source.read(key, |entry| {
            // As an argument of Erlang's VM, a path has the shell's quotes around its own.
            Ok(Place { setting: format!("{} ({key})", entry.origin), path: entry.value.trim_matches('"').into() })
        })?;
        settings.placement.parts.extend(place);
    }

    override_option(&mut settings.broker.cluster_name, source.parse("cluster_name")?);
    settings.boot.cluster_tags.extend(table(source, "cluster_tags"));
    settings.node.tags.extend(table(source, "node_tags"));
    let properties = &mut settings.connection.server_properties;
    for (key, name) in [("product.name", "product"), ("product.version", "version")] {
        properties.extend(source.parse(key)?.map(|value| (name.into(), value)));
    }
    properties.extend(table(source, "server_properties"));
    if let Some(path) = source.parse::<PathBuf>("motd_file")? {
        // RabbitMQ starts without its message of the day too.
        settings.message_of_the_day = text_file::read(&path).ok().map(|text| text.trim().into());
    }
    Ok(())
}

fn definitions(source: &mut Source, boot: &mut Boot) -> Result<(), Failure> {
    let mut paths = Vec::new();
    for key in ["load_definitions", "definitions.local.path", "management.load_definitions"] {
        let path = source.parse::<PathBuf>(key)?;
        paths.extend(path.filter(|path| path.as_os_str() != "none" && !paths.contains(path)));
    }
    let download = download(source)?;
    if !paths.is_empty() || download.is_some() {
        boot.definitions = paths;
        boot.download = download;
        boot.are_definitions_rabbitmqs = true;
    }
    override_with(&mut boot.skip_unchanged_definitions, source.flag("definitions.skip_if_unchanged")?);
    Ok(())
}

fn download(source: &mut Source) -> Result<Option<Download>, Failure> {
    let Some(backend) = source.take("definitions.import_backend") else { return Ok(None) };
    let name = backend.value.trim_start_matches("rabbit_definitions_import_");
    match name.trim_start_matches("rabbitmq_definitions_import_") {
        "local" | "local_filesystem" => return Ok(None),
        "http" | "https" => {}
        _ => return Err(backend.cannot_honour("it reads definitions from files, or from a URL")),
    }
    let mut limits = source.take_all("definitions.tls.ciphers");
    limits.extend(source.take("definitions.tls.depth"));
    limits.extend(source.take("definitions.tls.crl_check").filter(|entry| entry.value != "false"));
    let versions = source.take_all("definitions.tls.versions");
    if versions.iter().all(|entry| entry.value != "tlsv1.2") {
        limits.extend(versions);
    }
    if let Some(entry) = limits.first() {
        return Err(
            entry.cannot_honour("it downloads over TLS 1.2 or 1.3, from any server that the CA file vouches for")
        );
    }
    let url =
        source.parse("definitions.https.url")?.ok_or_else(|| backend.error("definitions.https.url is not set"))?;
    Ok(Some(Download { url, ca_file: source.parse("definitions.tls.cacertfile")? }))
}

fn table(source: &mut Source, group: &str) -> BTreeMap<String, String> {
    source.take_all(group).into_iter().filter_map(|entry| Some((entry.name_in(group)?, entry.value))).collect()
}
