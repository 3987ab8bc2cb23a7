use std::time::Duration;

use leveret_config::Environment;
use leveret_core::model::config::PasswordRule;
use leveret_core::model::password::Hashing;
use leveret_core::model::queue_type::QueueType;
use tracing::level_filters::LevelFilter;

use crate::settings::rabbitmq::{apply_files, apply_variables};
use crate::settings::{Address, Amount, CertificateName, Period, RevocationCheck, Rotation, Settings};

fn load(files: &[(&str, &str)]) -> Result<Settings, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text.replace("HERE", folder.path().to_str().unwrap())).unwrap();
    }
    let environment = Environment { folder: Some(folder.path().into()), ..Environment::default() };
    let mut settings = Settings::default();
    apply_files(&environment, &mut settings).map(|()| settings).map_err(|error| error.to_string())
}

fn conf(text: &str) -> Settings {
    load(&[("rabbitmq.conf", text)]).unwrap()
}

/// The same settings in the two spellings.
fn both(conf: &str, terms: &str) -> [Settings; 2] {
    [("rabbitmq.conf", conf), ("advanced.config", terms)].map(|file| {
        let settings = load(&[file]).unwrap();
        assert_eq!(settings.ignored, [""; 0]);
        settings
    })
}

fn refusal(name: &str, text: &str) -> String {
    load(&[(name, text)]).err().unwrap_or_else(|| panic!("{text} was accepted"))
}

#[test]
fn a_value_can_come_from_an_included_file_another_key_a_file_or_many_lines() {
    let main = "include more*.part\ninclude absent.conf\ndefault_pass = $(<HERE/secret)\ndefault_user = $(cluster_name)-1\n\
                management.csp.policy = '''\ndefault-src 'self'; # all\nimg-src data:\n'''\nheartbeat = 3";
    let settings =
        load(&[("rabbitmq.conf", main), ("more-1.part", "cluster_name = shop"), ("secret", "a#b\n")]).unwrap();
    assert_eq!(settings.users.name.as_deref(), Some("shop-1"));
    assert_eq!(settings.users.password.as_deref(), Some("a#b"));
    assert_eq!(settings.node.response_headers["content-security-policy"], "default-src 'self'; # all img-src data:");
    assert_eq!(settings.connection.heartbeat_seconds, 3);
    assert!(refusal("rabbitmq.conf", "include rabbitmq.conf").contains("includes itself"));
    assert!(refusal("rabbitmq.conf", "cluster_name = $(cluster_name)").contains("refers to itself"));
}

#[test]
fn units_mean_what_they_mean_for_each_key() {
    for (text, bytes) in [("2G", 2_000_000_000), ("2GB", 2_000_000_000), ("2Gi", 2 << 30), ("5k", 5000), ("7", 7)] {
        assert_eq!(conf(&format!("disk_free_limit.absolute = {text}")).disk_free_limit, Amount::Bytes(bytes));
    }
    for (text, bytes) in [("128KB", 128 << 10), ("1mb", 1 << 20), ("0", 0), ("536870912", 512 << 20)] {
        assert_eq!(conf(&format!("frame_max = {text}")).connection.frame_max, bytes);
    }
    for (text, milliseconds) in [("1h30m", 5_400_000), ("1.5s", 1500), ("1f1d", 1_296_000_000), ("250", 250)] {
        let settings = conf(&format!("default_policies.operator.a.message_ttl = {text}"));
        let (_, policy) = &settings.broker.vhost_defaults.operator_policies[0];
        assert_eq!(policy.definition.get("message-ttl").and_then(|value| value.as_integer()), Some(milliseconds));
    }
}

#[test]
fn limits_are_read_in_both_spellings() {
    for Settings { broker, connection, .. } in both(
        "vhost_max = 1\ncluster_queue_limit = 2\ncluster_exchange_limit = 3\nchannel_max_per_node = 4\n\
         consumer_max_per_channel = infinity\nconnection_max = 1000\nranch_connection_max = 255\n\
         queue_types.stream.enabled = false\nexchange_types.local_random.enabled = false\n\
         default_queue_type = quorum\nssl_handshake_timeout = 9\ndeprecated_features.permit.global_qos = false\n\
         message_interceptors.incoming.set_header_timestamp.overwrite = true\n\
         password_hashing_module = rabbit_password_hashing_md5\ncredential_validator.min_length = 12\n\
         credential_validator.validation_backend = rabbit_credential_validator_min_password_length",
        "[{rabbit, [{vhost_max, 1}, {cluster_queue_limit, 2}, {cluster_exchange_limit, 3}, {channel_max_per_node, 4},
          {consumer_max_per_channel, infinity}, {connection_max, 1_000}, {ranch_connection_max, 16#ff},
          {stream_queues_enabled, false}, {local_random_exchange_enabled, false},
          {default_queue_type, rabbit_quorum_queue}, {ssl_handshake_timeout, 9},
          {permit_deprecated_features, #{global_qos => false}},
          {message_interceptors, [{rabbit_msg_interceptor_timestamp, #{overwrite => true}}]},
          {password_hashing_module, rabbit_password_hashing_md5},
          {credential_validator, [{validation_backend, rabbit_credential_validator_min_password_length},
                                  {min_length, 12}]}]}].",
    ) {
        let node = broker.node_limits;
        assert_eq!([node.max_vhosts, node.max_queues, node.max_exchanges, node.max_channels], [1, 2, 3, 4].map(Some));
        assert_eq!(broker.max_consumers_per_channel, None);
        assert_eq!(broker.disabled_queue_types, [QueueType::Stream]);
        assert_eq!(broker.default_queue_type, QueueType::Quorum);
        assert!(!broker.allows_random_exchanges && !broker.allows_global_qos);
        assert_eq!(broker.stamp_time, Some(true));
        assert_eq!(broker.hashing, Hashing::Md5);
        assert!(matches!(broker.password_rule, PasswordRule::MinLength(12)));
        assert_eq!(connection.max_connections, 255);
        assert_eq!(connection.tls_handshake_timeout, Some(Duration::from_millis(9)));
    }
}

#[test]
fn defaults_for_vhosts_are_read_in_both_spellings() {
    for settings in both(
        "default_limits.vhosts.1.pattern = ^dev\ndefault_limits.vhosts.1.max_queues = 5\n\
         default_policies.operator.cap.max_length_bytes = 1KB\ndefault_policies.operator.cap.queue_pattern = ^q\n\
         default_users.a\\.b.tags = monitoring, management\ndefault_users.a\\.b.configure = ^$",
        r#"[{rabbit, [{default_limits, [{vhosts, [{<<"1">>, [{<<"pattern">>, "^dev"}, {<<"max_queues">>, 5}]}]}]},
           {default_policies, [{operator, [{<<"cap">>, [{<<"max_length_bytes">>, 1024}, {<<"queue_pattern">>, <<"^q">>}]}]}]},
           {default_users, [{<<"a.b">>, [{<<"tags">>, [monitoring, management]}, {<<"configure">>, "^$"}]}]}]}]."#,
    ) {
        let defaults = settings.broker.vhost_defaults;
        let (vhosts, limits) = &defaults.limits[0];
        assert_eq!((vhosts.as_str(), limits.max_queues, limits.max_connections), ("^dev", Some(5), None));
        let (vhosts, policy) = &defaults.operator_policies[0];
        assert_eq!((vhosts.as_str(), &*policy.name, policy.pattern.as_str()), (".*", "cap", "^q"));
        assert_eq!(policy.definition.get("max-length-bytes").and_then(|value| value.as_integer()), Some(1024));
        let (_, user) = &defaults.users[0];
        assert_eq!((&*user.name, user.tags.join(" ").as_str()), ("a.b", "monitoring management"));
        assert_eq!((user.permission.configure.as_str(), user.permission.read.as_str()), ("^$", ".*"));
    }
}

#[test]
fn listeners_and_tls_are_read_in_both_spellings() {
    for Settings { listeners, node, http, .. } in both(
        "listeners.tcp.1 = 127.0.0.1:1\nlisteners.tcp.2 = ::1:2\nlisteners.tcp.10 = 3\n\
         tcp_listen_options.keepalive = true\nssl_options.certfile = /c\nssl_options.verify = verify_peer\n\
         ssl_options.crl_check = peer\nssl_options.crl_sources.0 = dir\nssl_options.crl_sources.0.path = /crl\n\
         ssl_options.ciphers.1 = TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384\nssl_options.ciphers.2 = TLS_AES_128_GCM_SHA256\n\
         management.tcp.ip = ::1\nmanagement.tcp.idle_timeout = 7\nmanagement.hsts.policy = max-age=1\n\
         management.cors.allow_origins.1 = https://a.test\nprometheus.ssl.certfile = /m\nprometheus.path = m",
        r#"[{rabbit, [{tcp_listeners, [{{127,0,0,1}, 1}, {"::1", 2, inet6}, {"auto", 3}]},
            {tcp_listen_options, [{keepalive, true}]},
            {ssl_options, [{certfile, "/c"}, {verify, verify_peer}, {crl_check, peer},
              {crl_cache, {ssl_crl_hash_dir, {internal, [{dir, "/crl"}]}}},
              {ciphers, [{ecdhe_rsa, aes_256_gcm, aead, sha384},
                         #{key_exchange => any, cipher => aes_128_gcm, mac => aead, prf => sha256}]}]}]},
           {rabbitmq_management, [{tcp_config, [{ip, {0,0,0,0,0,0,0,1}}, {cowboy_opts, [{idle_timeout, 7}]}]},
             {strict_transport_security, "max-" "age=1"}, {cors_allow_origins, ["https://a.test"]}]},
           {rabbitmq_prometheus, [{ssl_config, [{ssl_opts, [{certfile, "/m"}]}]}, {path, "/m"}]}]."#,
    ) {
        let one = |text: &str| Address::One(text.parse().unwrap());
        assert_eq!(listeners.amqp, [one("127.0.0.1:1"), one("[::1]:2"), Address::AllInterfaces(3)]);
        assert!(listeners.tcp.keep_alive);
        assert_eq!(listeners.tls.revocation_check, Some(RevocationCheck::Peer));
        assert_eq!(listeners.tls.revocation_lists, ["/crl"].map(std::path::PathBuf::from));
        assert_eq!(listeners.tls.ciphers, ["TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", "TLS_AES_128_GCM_SHA256"]);
        assert_eq!(listeners.http, [one("[::1]:15672")]);
        assert_eq!(listeners.secure_metrics, [Address::AllInterfaces(15691)]);
        assert_eq!(listeners.metrics, Some(Vec::new()));
        assert_eq!(http.timeout, Duration::from_millis(7));
        assert_eq!(node.response_headers["strict-transport-security"], "max-age=1");
        assert_eq!(node.cors_origins, ["https://a.test"]);
        assert_eq!(node.metrics_path, "/m");
    }
}

#[test]
fn the_log_is_read_in_both_spellings() {
    for Settings { log, .. } in both(
        "log.dir = /l\nlog.file = a.log\nlog.file.level = debug\nlog.console = false\nlog.connection.level = error\n\
         log.file.rotation.date = $D0\nlog.file.rotation.count = 5\nlog.file.rotation.size = 0",
        r#"[{rabbit, [{log_root, "/l"}, {log, [{console, [{enabled, false}]}, {categories, [{connection, [{level, error}]}]},
            {file, [{file, "a.log"}, {level, debug}, {date, "$D0"}, {count, 5}, {size, 0}]}]}]}]."#,
    ) {
        assert_eq!(log.path("node"), Some("/l/a.log".into()));
        assert_eq!((log.level, log.connection_level), (LevelFilter::DEBUG, Some(LevelFilter::ERROR)));
        assert_eq!(log.rotation, Rotation { size_bytes: None, period: Some(Period::Day), count: 5 });
        assert!(!log.wants_console);
    }
    assert_eq!(conf("log.file.level = none").log.level, LevelFilter::INFO);
    assert_eq!(conf("log.file.level = info").log.path("node"), None);
    assert_eq!(conf("log.dir = /l\nlog.file = false").log.path("node"), None);
}

#[test]
fn a_protection_that_cannot_be_honoured_stops_the_start_with_its_name() {
    for line in [
        "auth_backends.2 = ldap",
        "auth_backends.1.authz = http",
        "auth_backends.1 = internal_loopback",
        "http_dispatch.auth_backends.1 = ldap",
        "management.oauth_enabled = true",
        "management.disable_basic_auth = true",
        "trust_store.directory = /t",
        "credential_validator.validation_backend = my_module",
        "definitions.import_backend = my_module",
        "default_pass = encrypted:abc",
        "ssl_options.password = encrypted:abc",
        "ssl_options.crl_check = true",
        "ssl_options.fail_if_no_peer_cert = true",
        "ssl_options.versions.1 = tlsv1.1",
        "ssl_options.cert = abc",
        "log.syslog = true",
        "log.connection.file = /c.log",
    ] {
        let (key, _) = line.split_once(" = ").unwrap();
        assert!(refusal("rabbitmq.conf", line).contains(&format!("line 1 ({key})")), "{line}");
    }
    for (terms, key) in [
        (r#"{rabbit, [{default_pass, {encrypted, <<"abc">>}}]}"#, "default_pass"),
        ("{rabbit, [{ssl_options, [{verify_fun, {m, f}}]}]}", "verify_fun"),
        ("{rabbit, [{ssl_options, [{signature_algs, [ed25519]}]}]}", "signature_algs"),
        ("{rabbit, [{ssl_options, [{crl_check, true}, {crl_cache, {c, {internal, [{http, 5}]}}}]}]}", "crl_cache"),
        ("{rabbit, [{tcp_listen_options, [{ip, {127,0,0,1}}]}]}", "tcp_listen_options.ip"),
        ("{rabbit, [{connection_max, [1]}]}", "connection_max"),
        ("{rabbit, [{default_limits, [{users, [{a, 1}]}]}]}", "default_limits"),
        ("{rabbit, [{default_consumer_prefetch, {true, 5}}]}", "default_consumer_prefetch"),
        ("{rabbitmq_web_dispatch, [{auth_backends, [{internal, ldap}]}]}", "http_dispatch.auth_backends"),
        (r#"{rabbitmq_trust_store, [{directory, "/t"}]}"#, "trust_store"),
    ] {
        assert!(refusal("advanced.config", &format!("[{terms}].")).contains(key), "{terms}");
    }
    assert!(refusal("enabled_plugins", "[rabbitmq_trust_store].").contains("rabbitmq_trust_store"));
}

#[test]
fn an_unknown_key_stops_the_start_only_where_it_would_stop_rabbitmq() {
    assert!(refusal("rabbitmq.conf", "channel_max_per_nod = 1").ends_with("did you mean channel_max_per_node?"));
    assert!(refusal("rabbitmq.conf", "loopback_user.shop = true").ends_with("did you mean loopback_users?"));
    assert!(refusal("rabbitmq.conf", "ssl_options.verfy = verify_peer").ends_with("did you mean ssl_options.verify?"));
    assert!(refusal("rabbitmq.conf", "default_limits.vhosts.1.max_queue = 1").contains("max_queues?"));
    assert_eq!(load(&[("advanced.config", "[{rabbit, [{novelty, 1}]}].")]).unwrap().ignored, ["novelty"]);
    assert_eq!(conf("mqtt.listeners.tcp.1 = 1\nnet_ticktime = 9").ignored, ["mqtt.listeners.tcp.1", "net_ticktime"]);
}

#[test]
fn values_that_rabbitmq_has_encrypted_are_decrypted() {
    let main = "default_pass = encrypted:jgMFFMP6aghaW1Uvv/FjGlGRv6u/vSLVUi+D3K0mYH4D8bqFueJUFthPg+E/BP5i";
    let with_passphrase = |passphrase: &str| {
        let terms = format!("[{{rabbit, [{{config_entry_decoder, [{{passphrase, {passphrase}}}]}}]}}].");
        load(&[("rabbitmq.conf", main), ("advanced.config", &terms), ("phrase", "phrase\n")])
    };
    assert_eq!(with_passphrase(r#"{file, "HERE/phrase"}"#).unwrap().users.password.as_deref(), Some("s3cret"));
    assert!(with_passphrase(r#"<<"other">>"#).err().unwrap().contains("does not decrypt"));

    let terms = r#"[{rabbit, [
        {default_pass, {encrypted, <<"7XfGj21Os0XRSeprTLQdXczE6fQxTZzQQwSgpb8LUgdnKksOhko1CTYz9iQgQUUm">>}},
        {config_entry_decoder, [{passphrase, <<"phrase">>}, {cipher, aes_256_cbc}, {hash, sha512}, {iterations, 1000}]}
    ]}]."#;
    assert_eq!(load(&[("advanced.config", terms)]).unwrap().users.password.as_deref(), Some("s3cret"));
}

#[test]
fn a_list_of_plugins_without_management_keeps_the_http_port_shut() {
    let http = |plugins| load(&[("enabled_plugins", plugins)]).unwrap().listeners.http;
    assert_eq!(http("[rabbitmq_prometheus]."), []);
    assert_eq!(http("[rabbitmq_shovel_management]."), [Address::AllInterfaces(15672)]);
}

#[test]
fn a_socket_option_that_places_or_limits_an_http_listener_stops_the_start() {
    for terms in [
        "[{rabbitmq_management, [{tcp_config, [{port, 15672}, {ifaddr, {127,0,0,1}}]}]}].",
        "[{rabbitmq_management, [{listener, [{port, 15672}, {max_connections, 5}]}]}].",
        "[{rabbitmq_prometheus, [{tcp_config, [{ifaddr, {127,0,0,1}}]}]}].",
    ] {
        assert!(refusal("advanced.config", terms).contains("cannot honour"), "{terms}");
    }
}

#[test]
fn a_plugin_that_is_not_enabled_opens_nothing() {
    let conf = ("rabbitmq.conf", "auth_mechanisms.1 = EXTERNAL\nprometheus.tcp.port = 15692");
    let doors = |plugins| {
        let settings = load(&[conf, ("enabled_plugins", plugins)]).unwrap();
        (settings.connection.mechanisms.external, settings.listeners.metrics.unwrap().len())
    };
    assert_eq!(doors("[rabbitmq_management]."), (false, 0));
    assert_eq!(doors("[rabbitmq_auth_mechanism_ssl,rabbitmq_prometheus]."), (true, 1));
}

#[test]
fn a_variable_is_read_together_with_the_keys_of_the_files() {
    let mut settings = conf("anonymous_login_user = none\nssl_cert_login_from = subject_alternative_name");
    let arguments = "-rabbit auth_mechanisms ['PLAIN','ANONYMOUS'] -rabbit ssl_cert_login_san_type email";
    let variables = [("SERVER_ADDITIONAL_ERL_ARGS".into(), arguments.into())].into();
    let environment = Environment { process_variables: variables, ..Environment::default() };
    apply_variables(&environment, &mut settings).unwrap();
    assert_eq!(Vec::from_iter(settings.connection.mechanism_names()), ["PLAIN"]);
    assert!(matches!(settings.connection.mechanisms.certificate_name, CertificateName::Email));
}
