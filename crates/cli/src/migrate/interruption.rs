//! Ctrl-C and SIGTERM.
//!
//! The first signal asks the run to commit and ack what is in flight, so that no message is left on both brokers. If
//! that takes too long, or a second signal comes, the process cleans up and ends at once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::Failure;
use crate::output::note;

const GRACE: Duration = Duration::from_secs(5);

static IS_REQUESTED: AtomicBool = AtomicBool::new(false);

#[derive(Debug, thiserror::Error)]
#[error("interrupted. Nothing is lost: run the command again")]
pub(super) struct Interrupted;

pub(super) fn check() -> Result<(), Interrupted> {
    if IS_REQUESTED.load(Ordering::Relaxed) { Err(Interrupted) } else { Ok(()) }
}

/// Runs `work`, and then `clean_up`, whatever ends the work short of SIGKILL.
pub(super) fn with_clean_up(
    work: impl FnOnce() -> Result<(), Failure>,
    clean_up: impl Fn() -> Result<(), Failure> + Sync,
) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listen = |kind| runtime.block_on(async { signal(kind) });
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    // A run outlives the terminal that it was started in.
    let _hangup = listen(SignalKind::hangup())?;

    let forced_stop = async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        IS_REQUESTED.store(true, Ordering::Relaxed);
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, () = tokio::time::sleep(GRACE) => {} }
    };
    let (running, finished) = oneshot::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            if runtime.block_on(async {
                tokio::select! { _ = finished => false, () = forced_stop => true }
            }) {
                if let Err(failure) = clean_up() {
                    note(format!("leveret: {failure}"));
                }
                note(format!("leveret: {Interrupted}"));
                std::process::exit(1);
            }
        });
        let outcome = match (work(), clean_up()) {
            (Err(first), Err(second)) => Err(format!("{first}; and {second}").into()),
            (worked, cleaned) => worked.and(cleaned),
        };
        drop(running);
        outcome
    })
}
