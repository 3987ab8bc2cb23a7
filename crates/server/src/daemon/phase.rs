//! `stop_app`, `start_app` and `shutdown`.
//!
//! The process goes from one phase to the next by executing its own program again. That keeps its id, and makes sure
//! that a start after a stop finds nothing but what is on the disk.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use leveret_client::operator::{PROCESS_PATH, Phase, ProcessStatus};
use leveret_store::RealDisk;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use super::services::SHUTDOWN_GRACE;
use crate::operator_socket::OperatorSocket;
use crate::settings::HttpLimits;
use crate::{Failure, http};

const STOPPED_IN: &str = "LEVERET_STOPPED_IN";
const STARTING_IN: &str = "LEVERET_STARTING_IN";
const FAILURE: &str = "LEVERET_START_FAILURE";

/// What one execution of the program tells the next.
pub(super) struct Handover {
    pub(super) data_dir: PathBuf,
    pub(super) phase: Phase,
    pub(super) failure: Option<String>,
}

impl Handover {
    pub(super) fn received() -> Option<Self> {
        [(STOPPED_IN, Phase::Stopped), (STARTING_IN, Phase::Running)].into_iter().find_map(|(name, phase)| {
            Some(Self { data_dir: env::var_os(name)?.into(), phase, failure: env::var(FAILURE).ok() })
        })
    }

    /// Returns only if it fails.
    pub(super) fn execute(self, program: &Path) -> Failure {
        let mut arguments = env::args_os();
        let error = Command::new(program)
            .arg0(arguments.next().unwrap_or_default())
            .args(arguments)
            .env_remove(STOPPED_IN)
            .env_remove(STARTING_IN)
            .env_remove(FAILURE)
            .env(if self.phase == Phase::Stopped { STOPPED_IN } else { STARTING_IN }, self.data_dir)
            .envs(self.failure.map(|failure| (FAILURE, failure.replace('\0', ""))))
            .exec();
        format!("cannot execute {}: {error}", program.display()).into()
    }
}

/// From here on, SIGHUP no longer ends the process. The listeners with TLS take it as the call to reload.
pub(super) fn survive_hangups() -> Result<(), Failure> {
    // Tokio's handler stays for as long as the process does.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _context = runtime.enter();
    drop(signal(SignalKind::hangup())?);
    Ok(())
}

/// Where signals and the operator's commands arrive.
pub(super) struct Control {
    status: watch::Sender<ProcessStatus>,
    terminate: Signal,
    interrupt: Signal,
}

impl Control {
    pub(super) fn new(phase: Phase, failure: Option<String>) -> Result<Self, Failure> {
        Ok(Self {
            status: watch::Sender::new(ProcessStatus { phase, wanted: phase, failure }),
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    /// Serves [`PROCESS_PATH`], and leaves the rest to `others`.
    pub(super) fn router(&self, others: Router) -> Router {
        let shown = self.status.clone();
        let changed = self.status.clone();
        let show = async move || Json(shown.borrow().clone());
        let change = async move |Json(wanted): Json<Phase>| {
            // An earlier request wins, because the process may be acting on it already.
            changed.send_modify(|status| {
                if status.wanted == status.phase {
                    status.wanted = wanted;
                }
            });
            if changed.borrow().wanted == wanted { StatusCode::ACCEPTED } else { StatusCode::CONFLICT }
        };
        Router::new().route(PROCESS_PATH, get(show).put(change)).fallback_service(others)
    }

    pub(super) async fn next_phase(&mut self) -> Phase {
        let mut changes = self.status.subscribe();
        let signal = tokio::select! {
            Ok(status) = changes.wait_for(|status| status.wanted != status.phase) => {
                tracing::info!(wanted = ?status.wanted, "the operator asks for a change");
                return status.wanted;
            }
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
        };
        tracing::info!(signal, "stopping");
        self.status.send_modify(|status| status.wanted = Phase::Exited);
        Phase::Exited
    }
}

/// Returns the phase that is wanted next.
pub(super) fn stay_stopped(data_dir: &Path, failure: Option<String>) -> Result<Phase, Failure> {
    let _lock = RealDisk::open(data_dir)?;
    let socket = OperatorSocket::bind(data_dir)?;
    if let Some(reason) = &failure {
        tracing::error!(reason, "the broker could not be started again");
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut control = Control::new(Phase::Stopped, failure)?;
        let connections = TaskTracker::new();
        let reason = "this command requires the broker to be running; start it with start_app";
        let refusal = serde_json::json!({ "error": "stopped", "reason": reason });
        let router = control.router(Router::new().fallback((StatusCode::SERVICE_UNAVAILABLE, Json(refusal))));
        let server = http::Server::new(connections.clone(), HttpLimits::default().timeout);
        let accepting = tokio::spawn(server.clone().serve_operator(socket.listener()?, router));
        tracing::info!("waiting for start_app");
        let phase = control.next_phase().await;
        accepting.abort();
        server.finish();
        connections.close();
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, connections.wait()).await;
        Ok(phase)
    })
}
