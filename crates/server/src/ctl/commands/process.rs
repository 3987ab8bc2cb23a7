//! Stopping and starting the broker. These work only through its socket.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::api_client::{Error, Method};
use crate::ctl::call::{Call, Problem};
use crate::ctl::{Command, Output};
use crate::daemon::{PROCESS_PATH, Phase, Status};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
const USUAL_WAIT: Duration = Duration::from_secs(300);
/// Between two phases the socket is gone only while the program is loaded. Any longer, and the process has died.
const LONGEST_GAP: Duration = Duration::from_secs(10);
const PID_FILE: (&str, &str) = ("[pid_file]", "Not needed, and not read");

pub(super) const COMMANDS: &[Command] = &[
    Command {
        name: "stop_app",
        about: "Stop the broker cleanly, and keep its process",
        parameters: &[],
        banner: "Stopping the broker",
        run: |call| enter(call, Phase::Stopped),
    },
    Command {
        name: "start_app",
        about: "Start the broker again after stop_app, and wait until it serves",
        parameters: &[],
        banner: "Starting the broker",
        run: |call| enter(call, Phase::Running),
    },
    Command {
        name: "shutdown",
        about: "Stop the broker cleanly, and end its process",
        parameters: &[("--no-wait", "Return without waiting for the end")],
        banner: "Shutting down the broker",
        run: |call| if call.flag("no-wait") { ask_for(call, Phase::Exited) } else { enter(call, Phase::Exited) },
    },
    Command {
        name: "stop",
        about: "The same as shutdown",
        parameters: &[PID_FILE],
        banner: "Shutting down the broker",
        run: |call| enter(call, Phase::Exited),
    },
    Command {
        name: "drain",
        about: "Prepare for an upgrade. With no other node to take over, the same as stop_app",
        parameters: &[],
        banner: "Stopping the broker",
        run: |call| enter(call, Phase::Stopped),
    },
    Command {
        name: "revive",
        about: "The same as start_app",
        parameters: &[],
        banner: "Starting the broker",
        run: |call| enter(call, Phase::Running),
    },
    Command {
        name: "await_startup",
        about: "Wait until the broker serves",
        parameters: &[],
        banner: "",
        run: await_startup,
    },
    Command {
        name: "wait",
        about: "The same as await_startup",
        parameters: &[PID_FILE, ("--pid=", "Not needed")],
        banner: "Waiting for the broker to start",
        run: await_startup,
    },
];

pub(super) fn status(call: &Call) -> Result<Status, Error> {
    Ok(serde_json::from_value(call.client.call(Method::GET, PROCESS_PATH, None)?)?)
}

fn ask_for(call: &Call, phase: Phase) -> Result<Output, Problem> {
    if call.client.host().is_some() {
        return Err(Problem::usage("this command works only on the broker's own machine, without --url"));
    }
    call.client.call(Method::PUT, PROCESS_PATH, Some(&json!(phase)))?;
    Ok(Output::Nothing)
}

fn poll(call: &Call, mut outcome: impl FnMut() -> Option<Result<(), Problem>>) -> Result<Output, Problem> {
    let (started, most) = (Instant::now(), call.timeout.unwrap_or(USUAL_WAIT));
    while started.elapsed() < most {
        if let Some(outcome) = outcome() {
            return outcome.map(|()| Output::Nothing);
        }
        std::thread::sleep(POLL_INTERVAL.max(started.elapsed() / 100).min(Duration::from_secs(1)));
    }
    Err(Error::TimedOut(most).into())
}

fn enter(call: &Call, phase: Phase) -> Result<Output, Problem> {
    ask_for(call, phase)?;
    let mut gone_since = None;
    poll(call, || {
        let status = status(call);
        if !matches!(status, Err(Error::Unreachable { .. })) {
            gone_since = None;
        }
        match status {
            Ok(status) if status.phase != status.wanted => None,
            Ok(status) if status.phase == phase => Some(Ok(())),
            Ok(status) => {
                Some(Err(Problem::failed(status.failure.as_deref().unwrap_or("another command has undone this one"))))
            }
            // A connection that is cut short shows only that the process is on its way.
            Err(Error::Unreachable { cause, .. }) if phase == Phase::Exited && cause.is::<std::io::Error>() => {
                Some(Ok(()))
            }
            Err(error @ Error::Unreachable { .. }) => {
                (gone_since.get_or_insert_with(Instant::now).elapsed() > LONGEST_GAP).then(|| Err(error.into()))
            }
            Err(Error::TimedOut(_)) => None,
            Err(error) => Some(Err(error.into())),
        }
    })
}

fn await_startup(call: &Call) -> Result<Output, Problem> {
    poll(call, || match call.client.call(Method::GET, "/api/cluster-name", None) {
        Ok(_) => Some(Ok(())),
        Err(error @ Error::Refused { status, .. }) if status.is_client_error() => Some(Err(error.into())),
        Err(_) => None,
    })
}
