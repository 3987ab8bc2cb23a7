//! The keys for limits on resources, on connections, and on what may be declared.

use std::num::NonZeroU64;
use std::time::Duration;

use leveret_config::{Entry, Source, parse_size};
use leveret_core::model::config::Config;
use leveret_core::model::queue_type::QueueType;
use leveret_store::Millis;

use crate::Failure;
use crate::settings::values::{FrameSize, MessageSize};
use crate::settings::{Amount, ConnectionLimits, Settings, override_option, override_with};

/// What a timeout of `infinity` comes to, so that a socket which never speaks does not stay for good.
const LONGEST_HANDSHAKE: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) fn apply(source: &mut Source, settings: &mut Settings) -> Result<(), Failure> {
    resources(source, settings)?;
    connections(source, &mut settings.connection)?;
    counts(source, &mut settings.broker)?;
    types(source, &mut settings.broker)?;
    channels(source, &mut settings.broker)
}

fn resources(source: &mut Source, settings: &mut Settings) -> Result<(), Failure> {
    let size = |entry: &Entry| parse_size(&entry.value).map_err(|error| entry.error(error));
    let fraction = |entry: &Entry| match entry.parse()? {
        fraction @ 0.0..=1000.0 => Ok(Amount::OfMemory(fraction)),
        _ => Err(entry.error("expected a multiple of the memory, such as 0.6")),
    };
    for (group, limit) in [
        ("vm_memory_high_watermark", &mut settings.memory_high_watermark),
        ("disk_free_limit", &mut settings.disk_free_limit),
    ] {
        override_with(limit, source.read(&format!("{group}.relative"), fraction)?);
        override_with(limit, source.read(&format!("{group}.absolute"), size)?.map(Amount::Bytes));
    }
    override_option(&mut settings.memory_total, source.read("total_memory_available_override_value", size)?);
    Ok(())
}

fn connections(source: &mut Source, connection: &mut ConnectionLimits) -> Result<(), Failure> {
    let most = |entry: &Entry| Ok(entry.limit()?.unwrap_or(usize::MAX));
    let limits = [source.read("connection_max", most)?, source.read("ranch_connection_max", most)?];
    override_with(&mut connection.max_connections, limits.into_iter().flatten().min());

    let frame_size = |entry: &Entry| entry.binary_size().map(|FrameSize(bytes)| bytes);
    override_with(&mut connection.frame_max, source.read("frame_max", frame_size)?);
    override_with(&mut connection.initial_frame_max, source.read("initial_frame_max", frame_size)?);
    override_with(&mut connection.channel_max, source.parse("channel_max")?);
    override_with(&mut connection.heartbeat_seconds, source.parse("heartbeat")?);

    let timeout = |entry: &Entry| {
        let milliseconds = entry.limit()?.map_or(u64::MAX, NonZeroU64::get);
        Ok(Duration::from_millis(milliseconds).min(LONGEST_HANDSHAKE))
    };
    override_with(&mut connection.handshake_timeout, source.read("handshake_timeout", timeout)?);
    override_option(&mut connection.tls_handshake_timeout, source.read("ssl_handshake_timeout", timeout)?);
    Ok(())
}

fn counts(source: &mut Source, broker: &mut Config) -> Result<(), Failure> {
    for (key, limit) in [
        ("vhost_max", &mut broker.node_limits.max_vhosts),
        ("cluster_queue_limit", &mut broker.node_limits.max_queues),
        ("cluster_exchange_limit", &mut broker.node_limits.max_exchanges),
        ("channel_max_per_node", &mut broker.node_limits.max_channels),
        ("consumer_max_per_channel", &mut broker.max_consumers_per_channel),
    ] {
        override_with(limit, source.read(key, Entry::limit)?);
    }
    if let Some(timeout) = source.read("consumer_timeout", Entry::limit::<NonZeroU64>)? {
        broker.consumer_timeout = timeout.map(|millis| Millis::new(millis.get()));
    }
    override_with(&mut broker.max_message_bytes, source.parse::<MessageSize>("max_message_size")?.map(|size| size.0));
    Ok(())
}

fn types(source: &mut Source, broker: &mut Config) -> Result<(), Failure> {
    let modules = [
        ("rabbit_classic_queue", QueueType::Classic),
        ("rabbit_quorum_queue", QueueType::Quorum),
        ("rabbit_stream_queue", QueueType::Stream),
    ];
    let queue_type = source.choice("default_queue_type", &[QueueType::ALL, modules].concat())?;
    override_with(&mut broker.default_queue_type, queue_type);
    for (name, queue_type) in QueueType::ALL {
        if let Some(is_enabled) = source.flag(&format!("queue_types.{name}.enabled"))? {
            broker.disabled_queue_types.retain(|disabled| *disabled != queue_type);
            broker.disabled_queue_types.extend((!is_enabled).then_some(queue_type));
        }
    }
    override_with(&mut broker.allows_random_exchanges, source.flag("exchange_types.local_random.enabled")?);
    let is_relaxed = source.flag("quorum_queue.property_equivalence.relaxed_checks_on_redeclaration")?;
    override_with(&mut broker.relaxes_quorum_redeclare, is_relaxed);
    let allows_transient = source.flag("deprecated_features.permit.transient_nonexcl_queues")?;
    override_with(&mut broker.allows_transient_queues, allows_transient);
    Ok(())
}

fn channels(source: &mut Source, broker: &mut Config) -> Result<(), Failure> {
    // This is the Erlang term `{false, Count}`, in which `false` means that the count is not shared by consumers.
    override_with(&mut broker.default_prefetch, source.parse("default_consumer_prefetch.false")?);
    override_with(&mut broker.allows_global_qos, source.flag("deprecated_features.permit.global_qos")?);
    for (name, stamp) in [("timestamp", &mut broker.stamp_time), ("routing_node", &mut broker.stamp_node)] {
        override_option(stamp, source.flag(&format!("message_interceptors.incoming.set_header_{name}.overwrite"))?);
    }
    Ok(())
}
