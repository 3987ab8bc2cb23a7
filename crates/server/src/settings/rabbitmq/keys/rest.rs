//! The keys that nothing has taken. Each either has no meaning here, or stops the start.
//!
//! In the patterns, `*` is one part of a key, `a|b` is either, and a final `**` is any number of parts.

use std::collections::BTreeSet;

use leveret_config::{Entry, Source, Unread, is_within, key_parts};

use crate::Failure;
use crate::settings::Settings;

const OWN_USERS: &[&str] = &["internal", "rabbit_auth_backend_internal"];
const ONE_LOG: &str = "it has one log, for the console and a file";

/// Each row has a pattern of keys that ask for a feature that Leveret lacks, the values that are harmless because they
/// leave the feature off, and what Leveret does instead.
const LACKING: &[(&str, &[&str], &str)] = &[
    ("auth_backends.**", OWN_USERS, "only its own users can log in"),
    ("http_dispatch.auth_backends.**", OWN_USERS, "only its own users can log in"),
    ("management.oauth_enabled", &["false"], "only its own users can log in"),
    ("management.disable_basic_auth", &["false"], "its HTTP API has no other way to log in"),
    ("trust_store.**", &[], "it trusts client certificates by their authority"),
    ("log.exchange|syslog", &["false"], ONE_LOG),
    ("log.*.file", &["false"], ONE_LOG),
    ("tcp_listen_options.ip|ifaddr|bind_to_device|netns|fd", &[], "the address of a listener is in listeners.*"),
    ("message_interceptors.incoming.set_header_timestamp.incoming", &["true", "false"], "it is true or false"),
    ("default_consumer_prefetch.true", &["0"], "its default prefetch is for each consumer, not for a channel"),
];

/// TLS options that have no say in who gets in. Any other that is not understood may have, and so stops the start.
const HARMLESS_TLS_OPTIONS: &str = "backlog|bypass_pem_cache|client_renegotiation|compress|dh|dhfile|hibernate_after|\
    honor_ecc_order|log_alert|log_level|max_keepalive|psk_identity|reuse_sessions|secure_renegotiate|shutdown_timeout";
const TLS_GROUPS: [&str; 3] = ["ssl_options", "management.ssl", "prometheus.ssl"];

/// These restrict access, so an Erlang term in them that is not understood stops the start.
const RESTRICTING_GROUPS: [&str; 9] = [
    "credential_validator",
    "default_limits",
    "default_permissions",
    "default_policies",
    "default_users",
    "management.listener",
    "management.tcp",
    "message_interceptors",
    "prometheus.tcp",
];

/// The keys of RabbitMQ 4.2 that neither protect, limit nor place anything that Leveret has.
const WITHOUT_EFFECT: &[&str] = &[
    // Erlang's runtime, and the tuning of RabbitMQ's own storage and statistics.
    "background_gc_enabled|background_gc_target_interval|collect_statistics|collect_statistics_interval",
    "default_worker_pool_size|delegate_count|hipe_compile|memory_monitor_interval|message_store_shutdown_timeout",
    "mnesia_table_loading_retry_limit|mnesia_table_loading_retry_timeout|queue_index_embed_msgs_below",
    "reverse_dns_lookups|ssl_allow_poodle_attack|vhost_restart_strategy",
    "vm_memory_calculation_strategy|vm_memory_high_watermark_paging_ratio",
    "classic_queue.default_version",
    "credentials_obfuscation|erlang|metadata_store|socket_writer|sysmon_handler.**",
    "definitions.hashing|hashing_algorithm|https|tls.**",
    "deprecated_features.permit.*",
    "num_acceptors.ssl|tcp",
    "tcp_listen_options",
    "tcp_listen_options.buffer|delay_send|dontroute|exit_on_close|port|priority|send_timeout_close",
    "tcp_listen_options.high_msgq_watermark|high_watermark|low_msgq_watermark|low_watermark",
    "tcp_listen_options.linger.on|timeout",
    // Clusters.
    "cluster_formation|cluster_partition_handling|distribution|raft.**",
    "cluster_keepalive_interval|net_ticktime|queue_leader_locator|queue_master_locator",
    "mirroring_sync_batch_size|mirroring_sync_max_throughput",
    "default_policies.operator.*.classic_queues.ha_mode|ha_params|ha_sync_mode|queue_version",
    "default_policies.operator.*.ha_mode|ha_params|ha_sync_mode|queue_version.**",
    "quorum_queue.commands_soft_limit|compute_checksums|continuous_membership_reconciliation|initial_cluster_size.**",
    "management.restrictions.quorum_queue_replica_operations.disabled",
    // Other protocols, and plugins. Those for logins do nothing unless `auth_backends` names them.
    "link_max_per_session|session_max_per_connection",
    "message_interceptors.outgoing.timestamp.enabled",
    "message_interceptors.incoming.set_header_timestamp.outgoing",
    "mqtt|stomp|stream|web_mqtt|web_stomp.**",
    "auth_cache|auth_http|auth_ldap|auth_oauth2|aws|event_exchange|federation|shovel|tracing.**",
    "runtime_parameters.limits.*",
    "management.oauth_authorization_endpoint_params|oauth_resource_servers|oauth_token_endpoint_params.**",
    "management.oauth_client_id|oauth_client_secret|oauth_disable_basic_auth|oauth_initiated_logon_type",
    "management.oauth_metadata_url|oauth_provider_url|oauth_response_type|oauth_scopes",
    // The management plugin's tuning.
    "management.db_cache_multiplier|delegate_count|disable_stats|enable_queue_totals|rates_mode",
    "management.require_auth_for_api_reference",
    "management.sample_retention_policies.*.*",
    "management.listener.ssl_opts.**",
    "management.listener.server.compress|max_keepalive|shutdown_timeout",
    "management|prometheus.tcp.compress|max_keepalive|shutdown_timeout",
    "management|prometheus.listener|tcp.backlog|keepalive|nodelay|num_acceptors|recbuf|reuseaddr|sndbuf",
    "management_agent.disable_metrics_collector",
    "management_agent|prometheus.filter_aggregated_queue_metrics_pattern",
    // The looks of the log, and its parts that have no lines here.
    "log.error_logger_format_depth|summarize_process_state",
    "log.console.color_esc_seqs.*",
    "log.console|file.formatter.json|level_format|plaintext|single_line|time_format.**",
    "log.exchange|journald|syslog.**",
    "log.federation|mirroring|queue|ra|upgrade.level",
    "log.*.rotation.compress|count|date|size",
];

fn matches(pattern: &str, key: &str) -> bool {
    let mut parts = key_parts(key);
    for wanted in pattern.split('.') {
        if wanted == "**" {
            return true;
        }
        if !parts.next().is_some_and(|part| wanted == "*" || wanted.split('|').any(|choice| choice == part)) {
            return false;
        }
    }
    parts.next().is_none()
}

pub(super) fn judge(source: Source, settings: &mut Settings) -> Result<(), Failure> {
    let Unread { entries, understood } = source.into_unread();
    for (key, entry) in entries {
        if let Some((_, harmless, reason)) = LACKING.iter().find(|(pattern, ..)| matches(pattern, &key)) {
            if !harmless.contains(&entry.value.as_str()) {
                return Err(entry.cannot_honour(reason));
            }
        } else {
            check_harmless(&key, &entry, &understood)?;
            settings.ignored.push(entry.key);
        }
    }
    Ok(())
}

fn check_harmless(key: &str, entry: &Entry, understood: &BTreeSet<String>) -> Result<(), Failure> {
    if let Some(group) = TLS_GROUPS.iter().find(|group| is_within(key, group)) {
        let is_off = (key == *group || !entry.has_schema) && matches!(&*entry.value, "false" | "none");
        if is_off || matches(&format!("{group}.{HARMLESS_TLS_OPTIONS}.**"), key) {
            return Ok(());
        }
        return Err(entry.cannot_honour(&format!("it lacks this TLS option{}", suggestion(key, understood))));
    }
    if WITHOUT_EFFECT.iter().any(|pattern| matches(pattern, key)) {
        return Ok(());
    }
    if entry.has_schema {
        return Err(entry.error(format!("RabbitMQ has no setting of this name{}", suggestion(key, understood))));
    }
    // RabbitMQ passes over any term that it does not know. But this may be a form of a setting that it does know.
    let is_part = |known: &String| is_within(key, known) && !is_within(key, "log");
    let is_restriction = RESTRICTING_GROUPS.iter().any(|group| is_within(key, group));
    if understood.iter().any(is_part) || is_restriction && entry.value != "none" {
        return Err(entry.cannot_honour("it does not understand this form of it"));
    }
    Ok(())
}

fn suggestion(key: &str, understood: &BTreeSet<String>) -> String {
    let distance = |known: &String| {
        // A misspelt group is found by comparing only as many parts of the key as the group has.
        let start: Vec<_> = key_parts(key).take(key_parts(known).count()).collect();
        strsim::damerau_levenshtein(known, key).min(1 + strsim::damerau_levenshtein(known, &start.join(".")))
    };
    let nearest = understood.iter().map(|known| (distance(known), known)).filter(|(edits, _)| *edits <= 2).min();
    nearest.map(|(_, known)| format!("; did you mean {known}?")).unwrap_or_default()
}
