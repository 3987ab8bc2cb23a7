//! The keys for listeners and their sockets.

use std::net::IpAddr;
use std::time::Duration;

use leveret_config::{Entry, Source};

use super::tls;
use crate::Failure;
use crate::settings::{Address, Listeners, Settings, TcpOptions, override_option, override_with};

pub(super) fn apply(source: &mut Source, settings: &mut Settings) -> Result<(), Failure> {
    let listeners = &mut settings.listeners;
    override_with(&mut listeners.amqp, addresses(source, "listeners.tcp")?);
    override_with(&mut listeners.amqps, addresses(source, "listeners.ssl")?);
    override_with(&mut listeners.tls, tls::read(source, "ssl_options")?);
    tcp_options(source, &mut listeners.tcp)?;
    management(source, listeners)?;
    metrics(source, listeners)?;
    override_with(&mut settings.connection.proxy_protocol, source.flag("proxy_protocol")?);
    Ok(())
}

fn management(source: &mut Source, listeners: &mut Listeners) -> Result<(), Failure> {
    // The older spelling has one listener, of either kind.
    let is_tls = source.flag("management.listener.ssl")? == Some(true);
    if is_tls {
        source.rename("management.listener.ssl_opts", "management.ssl");
    }
    for part in ["ip", "port"] {
        let kind = if is_tls { "ssl" } else { "tcp" };
        source.rename(&format!("management.listener.{part}"), &format!("management.{kind}.{part}"));
    }
    let http = address(source, "management.tcp", 15672)?;
    let https = address(source, "management.ssl", 15671)?;
    let https_tls = tls::read(source, "management.ssl")?;
    let https = https.or((is_tls || https_tls.is_some()).then_some(Address::AllInterfaces(15671)));
    if http.or(https).is_some() {
        listeners.http = Vec::from_iter(http);
        listeners.https = Vec::from_iter(https);
    }
    override_option(&mut listeners.https_tls, https_tls);
    Ok(())
}

fn metrics(source: &mut Source, listeners: &mut Listeners) -> Result<(), Failure> {
    override_option(&mut listeners.metrics, address(source, "prometheus.tcp", 15692)?.map(|address| vec![address]));
    override_option(&mut listeners.metrics, addresses(source, "prometheus.tcp.listener")?);
    let secure = address(source, "prometheus.ssl", 15691)?;
    let metrics_tls = tls::read(source, "prometheus.ssl")?;
    let secure = secure.or(metrics_tls.is_some().then_some(Address::AllInterfaces(15691)));
    if let Some(address) = secure {
        listeners.secure_metrics = vec![address];
        // With only this listener set, there is no plain one.
        listeners.metrics.get_or_insert_default();
    }
    override_option(&mut listeners.metrics_tls, metrics_tls);
    Ok(())
}

fn addresses(source: &mut Source, group: &str) -> Result<Option<Vec<Address>>, Failure> {
    match &source.take_all(group)[..] {
        [] => Ok(None),
        [first, ..] if first.value == "none" => Ok(Some(Vec::new())),
        entries => entries.iter().map(Entry::parse).collect::<Result<_, _>>().map(Some),
    }
}

fn address(source: &mut Source, group: &str, usual_port: u16) -> Result<Option<Address>, Failure> {
    let port = source.parse(&format!("{group}.port"))?;
    let with_port = |ip: &Entry| {
        let port = port.unwrap_or(usual_port);
        match ip.value.parse::<IpAddr>() {
            Ok(ip) => Ok(Address::One((ip, port).into())),
            Err(_) => format!("{}:{port}", ip.value).parse().map_err(|error| ip.error(error)),
        }
    };
    Ok(source.read(&format!("{group}.ip"), with_port)?.or(port.map(Address::AllInterfaces)))
}

fn tcp_options(source: &mut Source, tcp: &mut TcpOptions) -> Result<(), Failure> {
    override_with(&mut tcp.backlog, source.parse("tcp_listen_options.backlog")?);
    override_with(&mut tcp.no_delay, source.flag("tcp_listen_options.nodelay")?);
    override_with(&mut tcp.keep_alive, source.flag("tcp_listen_options.keepalive")?);
    override_with(&mut tcp.only_ipv6, source.flag("tcp_listen_options.ipv6_v6only")?);
    override_option(&mut tcp.receive_buffer_bytes, source.parse("tcp_listen_options.recbuf")?);
    override_option(&mut tcp.send_buffer_bytes, source.parse("tcp_listen_options.sndbuf")?);
    override_option(&mut tcp.type_of_service, source.parse("tcp_listen_options.tos")?);
    let send_timeout = source.read("tcp_listen_options.send_timeout", Entry::limit)?;
    override_with(&mut tcp.send_timeout, send_timeout.map(|timeout| timeout.map(Duration::from_millis)));
    Ok(())
}
