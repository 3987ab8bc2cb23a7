//! Starts the broker, runs it, and stops it.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use leveret_core::{Broker, Clock, VERSION};
use leveret_management::{Management, Node};
use leveret_store::{RealDisk, Store, StoreError, Workers};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio_util::task::TaskTracker;

use crate::listener::Listener;
use crate::operator_socket::OperatorSocket;
use crate::settings::{Address, ConnectionLimits, Settings};
use crate::{Failure, connection, http, logging, resources};

/// How long clients get to acknowledge a shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// Timers follow the wall clock, which can be set, so no sleep is trusted for longer than this.
const LONGEST_SLEEP_MS: u64 = 1000;

pub(crate) fn run(settings: Settings) -> Result<(), Failure> {
    logging::start(&settings);
    abort_on_panic();
    tracing::info!(version = VERSION, data_dir = ?settings.data_dir, "starting Leveret");

    let memory_total = resources::memory_total();
    let defaults = leveret_store::Config::default();
    let config =
        leveret_store::Config { flowing_bytes: defaults.flowing_bytes.min((memory_total / 16) as usize), ..defaults };
    let (store, definitions) = Store::open(Arc::new(RealDisk::create(&settings.data_dir)?), config)?;
    let broker = Broker::open(store.clone(), definitions, settings.broker.clone(), Clock::System)?;
    broker
        .seed(settings.default_vhost.as_deref(), &settings.vhosts, settings.first_user.as_ref())
        .map_err(|error| error.detail.into_string())?;
    broker.update_resources(|resources| {
        resources.memory_total = memory_total;
        resources.memory_limit = settings.memory_high_watermark.bytes(memory_total);
        resources.disk_free_limit = settings.disk_free_limit.bytes(memory_total);
    });
    resources::sample(&broker);

    let (report_failure, failures) = mpsc::unbounded_channel();
    let workers = Workers::start(&store, move |error| drop(report_failure.send(error)))?;
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_name("leveret").enable_all().build()?;
    runtime.block_on(serve(&broker, &settings, failures))?;
    // This ends the connections that outlasted the grace period, and requeues what they held.
    drop(runtime);
    workers.stop();
    store.close()?;
    tracing::info!("stopped");
    Ok(())
}

/// A panic is a broken invariant. Carrying on could store its effects; a restart recovers from the journal.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

/// Returns after a signal, once the clients have been sent away. An error leaves the store as it is.
async fn serve(
    broker: &Arc<Broker>,
    settings: &Settings,
    mut failures: mpsc::UnboundedReceiver<StoreError>,
) -> Result<(), Failure> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let permits = Arc::new(Semaphore::new(
        settings.max_connections.min(resources::room_for_connections()).min(Semaphore::MAX_PERMITS),
    ));
    let (mut services, connections) = (JoinSet::new(), TaskTracker::new());
    let bind_all = |protocol, addresses: &[Address]| -> Result<Vec<_>, Failure> {
        addresses.iter().map(|address| Listener::bind(protocol, *address, &permits)).collect()
    };
    let (amqp, http) = (bind_all("amqp", &settings.amqp_listen)?, bind_all("http", &settings.http_listen)?);
    let metrics = match settings.metrics_listen {
        Some(address) => bind_all("metrics", &[address])?,
        None => bind_all("metrics", &[Address::One(([127, 0, 0, 1], 15692).into())])
            .inspect_err(|error| tracing::warn!("{error}; metrics are served only on the HTTP port"))
            .unwrap_or_default(),
    };
    let listeners = [("amqp", &amqp), ("http", &http), ("http/prometheus", &metrics)]
        .into_iter()
        .flat_map(|(protocol, listeners)| listeners.iter().map(move |listener| (protocol, listener.address)))
        .collect();
    let management = Management::new(broker.clone(), Node { listeners, ..Node::default() });
    let web = http::Server::new(connections.clone(), settings.http_timeout);
    for listener in amqp {
        services.spawn(accept(listener, broker.clone(), settings.connection, connections.clone()));
    }
    for listener in http {
        services.spawn(web.clone().serve_network(listener, management.router()));
    }
    for listener in metrics {
        services.spawn(web.clone().serve_network(listener, management.metrics_router()));
    }
    services.spawn(web.clone().serve_operator(OperatorSocket::bind(&settings.data_dir)?, management.router()));
    services.spawn(management.sample());
    services.spawn(resources::watch(broker.clone()));
    services.spawn(drive_timers(broker.clone()));
    tracing::info!("Server startup complete");

    tokio::select! {
        Some(error) = failures.recv() => {
            tracing::error!(%error, "storage has failed; stopping without confirming anything further");
            return Err(error.into());
        }
        _ = terminate.recv() => tracing::info!(signal = "SIGTERM", "stopping"),
        _ = interrupt.recv() => tracing::info!(signal = "SIGINT", "stopping"),
    }
    services.shutdown().await;
    broker.begin_shutdown();
    web.finish();
    connections.close();
    let _ = tokio::time::timeout(SHUTDOWN_GRACE, connections.wait()).await;
    Ok(())
}

async fn accept(mut listener: Listener, broker: Arc<Broker>, limits: ConnectionLimits, connections: TaskTracker) {
    loop {
        connections.spawn(connection::serve(listener.accept().await, broker.clone(), limits));
    }
}

async fn drive_timers(broker: Arc<Broker>) {
    struct Earlier(Notify);
    impl Wake for Earlier {
        fn wake(self: Arc<Self>) {
            self.0.notify_one();
        }
    }
    let earlier = Arc::new(Earlier(Notify::new()));
    let waker = Waker::from(earlier.clone());
    loop {
        match broker.fire_timer(&waker).saturating_sub(broker.now()) {
            0 => tokio::task::yield_now().await,
            wait => drop(
                tokio::time::timeout(Duration::from_millis(wait.min(LONGEST_SLEEP_MS)), earlier.0.notified()).await,
            ),
        }
    }
}
