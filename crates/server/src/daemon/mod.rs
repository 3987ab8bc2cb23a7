//! Starts the broker, runs it, and stops it.

mod amqp;
mod boot;
mod phase;
mod pid_file;
mod ports;
mod services;
mod timers;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use leveret_client::operator::Phase;
use leveret_core::VERSION;
use leveret_core::broker::Broker;
use leveret_core::runtime::time::Clock;
use leveret_store::{RealDisk, Store, StoreError, Workers};
use tokio::runtime::Builder;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use self::phase::{Control, Handover};
use self::services::Services;
use crate::operator_socket::OperatorSocket;
use crate::settings::{Flags, Log, Settings};
use crate::{Failure, allocator, foreign_data, log_writer, logging, resources};

/// A thread that has stepped aside, or has served HTTP, holds on to freed memory until it ends.
const SPARE_THREAD_LIFE: Duration = Duration::from_millis(500);

pub(crate) fn run(flags: &Flags) -> Result<(), Failure> {
    phase::survive_hangups()?;
    // Look the program's path up now. Once an upgrade has replaced the file, the system names the deleted one.
    let program = std::env::current_exe();
    let settings = Settings::load(flags);
    let settings =
        settings.and_then(|settings| logging::start(&settings.log, &settings.broker.node_name).map(|()| settings));
    if settings.is_err() {
        logging::start(&Log::default(), "")?;
    }
    abort_on_panic();

    let pid_file = settings
        .as_ref()
        .ok()
        .filter(|settings| !settings.keeps_pid_file)
        .and_then(|settings| settings.pid_file.clone());
    let outcome = run_phase(settings).and_then(|next| match next.phase {
        Phase::Exited => Ok(()),
        _ => {
            log_writer::flush_all();
            Err(next.execute(&program?))
        }
    });
    if let Some(path) = pid_file {
        pid_file::remove_if_own(&path);
    }
    log_writer::flush_all();
    outcome
}

/// Runs the phase that this execution of the program is for, and returns the next.
fn run_phase(settings: Result<Settings, Failure>) -> Result<Handover, Failure> {
    match Handover::received() {
        // The first start of this process.
        None => {
            let settings = settings?;
            let phase = run_broker(&settings, &mut false)?;
            Ok(Handover { data_dir: settings.data_dir, phase, failure: None })
        }
        // After `stop_app`.
        Some(Handover { data_dir, phase: Phase::Stopped, failure }) => {
            let phase = phase::stay_stopped(&data_dir, failure)?;
            Ok(Handover { data_dir, phase, failure: None })
        }
        // After `start_app`. If the broker cannot start, the process stays, so that the command can learn why.
        Some(Handover { data_dir, .. }) => {
            let mut has_served = false;
            let settings = settings.map(|settings| settings.with_data_dir(data_dir.clone()));
            match settings.and_then(|settings| run_broker(&settings, &mut has_served)) {
                Ok(phase) => Ok(Handover { data_dir, phase, failure: None }),
                Err(failure) if has_served => Err(failure),
                Err(failure) => Ok(Handover { data_dir, phase: Phase::Stopped, failure: Some(failure.to_string()) }),
            }
        }
    }
}

/// A panic is a broken invariant. Carrying on could store its effects; a restart recovers from the journal.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        // The report blocks if nobody reads standard error.
        let _ = std::thread::Builder::new().spawn(|| {
            std::thread::sleep(2 * log_writer::FLUSH_TIMEOUT);
            std::process::abort();
        });
        log_writer::flush_all();
        report(panic);
        std::process::abort();
    }));
}

fn announce(settings: &Settings) {
    tracing::info!(version = VERSION, data_dir = ?settings.data_dir, files = ?settings.files, "starting Leveret");
    for setting in &settings.ignored {
        tracing::warn!(setting, "this setting of RabbitMQ's has no effect here");
    }
    for remark in &settings.remarks {
        tracing::warn!("{remark}");
    }
    if let Some(setting) = settings.guest_opened_by {
        tracing::warn!(setting, "the user guest may log in from any address, not only over loopback");
    }
    if let Some(message) = &settings.message_of_the_day {
        tracing::info!(text = message, "message of the day");
    }
}

/// Returns the phase that was asked for, once the store is closed.
fn run_broker(settings: &Settings, has_served: &mut bool) -> Result<Phase, Failure> {
    announce(settings);
    foreign_data::refuse(&settings.data_dir)?;
    let disk = Arc::new(RealDisk::create(&settings.data_dir)?);
    warn_unless_private(&settings.data_dir);
    if let Some(path) = &settings.pid_file {
        pid_file::write(path)?;
    }
    // The socket is open for as long as the store is, so a command that comes during recovery or the last checkpoint waits.
    let socket = OperatorSocket::bind(&settings.data_dir)
        .inspect_err(|error| tracing::warn!("{error}; commands will need --url"))
        .ok();

    let memory_total = settings.memory_total.unwrap_or_else(resources::memory_total);
    let config = leveret_store::Config::for_memory(memory_total.try_into().unwrap_or(usize::MAX));
    allocator::suit_to(memory_total);
    let (store, definitions) = Store::open(disk, config)?;
    let broker = Broker::open(store.clone(), definitions, settings.broker.clone(), Clock::System)?;
    broker.update_resources(|resources| {
        resources.memory_total = memory_total;
        resources.memory_limit = settings.memory_high_watermark.bytes(memory_total);
        resources.disk_free_limit = settings.disk_free_limit.bytes(memory_total);
    });
    let _watch = resources::Watch::start(broker.clone())?;

    let (report_failure, failures) = unbounded_channel();
    let workers = Workers::start(&store, allocator::pass_on_if_asked, move |error| drop(report_failure.send(error)))?;
    let runtime = Builder::new_multi_thread()
        .thread_name("leveret")
        .thread_keep_alive(SPARE_THREAD_LIFE)
        .on_thread_park(allocator::pass_on_if_asked)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(unless_storage_fails(failures, async {
        let mut control = Control::new(Phase::Running, None)?;
        boot::prepare(&broker, settings).await?;
        let services = Services::start(&broker, settings, socket.as_ref(), &control)?;
        tracing::info!("Server startup complete");
        *has_served = true;
        let phase = control.next_phase().await;
        services.stop(&broker).await;
        Ok(phase)
    }))?;
    // This ends the connections that outlasted the grace period, and requeues what they held.
    drop(runtime);
    workers.stop();
    store.close()?;
    outcome.inspect(|_| tracing::info!("stopped"))
}

/// Runs `work` until it ends or storage fails. The outer error is that of storage, after which the store must not be
/// closed in the usual way.
async fn unless_storage_fails(
    mut failures: UnboundedReceiver<StoreError>,
    work: impl Future<Output = Result<Phase, Failure>>,
) -> Result<Result<Phase, Failure>, StoreError> {
    tokio::select! {
        Some(error) = failures.recv() => {
            tracing::error!(%error, "storage has failed; stopping without confirming anything further");
            Err(error)
        }
        outcome = work => Ok(outcome),
    }
}

/// Only warns, because a folder that existed already may have other uses.
fn warn_unless_private(data_dir: &Path) {
    if data_dir.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o077 != 0) {
        tracing::warn!(?data_dir, "other users have access to the data directory; `chmod 700` makes it private");
    }
}
