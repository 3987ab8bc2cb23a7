//! Stopping and starting the broker. These work only through its socket.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use leveret_client::http::{Client, Error, Method};
use leveret_client::operator::{PROCESS_PATH, Phase, ProcessStatus};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde_json::json;

use crate::ctl::Command;
use crate::ctl::call::{Call, Problem};
use crate::output::rabbitmqctl::Output;

const POLL_INTERVAL: Duration = Duration::from_millis(5);
const USUAL_WAIT: Duration = Duration::from_secs(300);
/// Between two phases the socket is gone while the program executes itself again. If it is gone for longer than this,
/// the process has died.
const LONGEST_GAP: Duration = Duration::from_secs(10);
/// During recovery the socket is open and nothing answers, so this much silence means that the broker is booting.
const BOOTING_SILENCE: Duration = Duration::from_secs(2);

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
        parameters: &[("--no-wait", "Return without waiting for the end"), ("--wait", "Wait for it, as usual")],
        banner: "Shutting down the broker",
        run: |call| if call.flag("no-wait") { ask_for(call, Phase::Exited) } else { enter(call, Phase::Exited) },
    },
    Command {
        name: "stop",
        about: "The same as shutdown",
        parameters: &[("[pid_file]", "Not needed, and not read"), ("--idempotent", "Succeed if no broker runs")],
        banner: "Shutting down the broker",
        run: stop,
    },
    Command {
        name: "reset",
        about: "After stop_app: delete every message and definition, so that start_app begins as a new broker does",
        parameters: &[],
        banner: "Resetting the broker",
        run: reset,
    },
    Command {
        name: "force_reset",
        about: "The same as reset",
        parameters: &[],
        banner: "Forcefully resetting the broker",
        run: reset,
    },
    Command {
        name: "suspend_listeners",
        about: "Refuse new AMQP connections, and keep those that are open",
        parameters: &[],
        banner: "Will suspend client connection listeners on node {node}",
        run: |call| suspend_listeners(call, true),
    },
    Command {
        name: "resume_listeners",
        about: "Accept new AMQP connections again",
        parameters: &[],
        banner: "Will resume client connection listeners on node {node}",
        run: |call| suspend_listeners(call, false),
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
        about: "Like await_startup, but fail at once if the broker's process ends",
        parameters: &[("[pid_file]", "A file that has its process id"), ("-P/--pid=", "Its process id")],
        banner: "Waiting for the broker to start",
        run: await_startup,
    },
];

pub(super) fn status(call: &Call) -> Result<ProcessStatus, Error> {
    Ok(serde_json::from_value(call.client.call(Method::GET, PROCESS_PATH, None)?)?)
}

pub(super) enum State {
    Booting,
    Running,
    Stopped,
}

pub(super) fn state(call: &Call) -> Result<State, Problem> {
    let Some(data_dir) = call.client.data_dir() else { return call.node_name().map(|_| State::Running) };
    let mut client = Client::local(data_dir.into()).map_err(Problem::failed)?;
    client.timeout = BOOTING_SILENCE;
    match status(&Call::new(client, call.arguments, None)) {
        Ok(ProcessStatus { phase: Phase::Running, wanted: Phase::Running, .. }) => Ok(State::Running),
        Ok(ProcessStatus { wanted: Phase::Running, .. }) | Err(Error::TimedOut(_)) => Ok(State::Booting),
        Ok(_) => Ok(State::Stopped),
        Err(error) => Err(error.into()),
    }
}

fn stop(call: &Call) -> Result<Output, Problem> {
    let is_absent = |cause: &io::Error| matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused);
    call.data_dir()?;
    if call.flag("idempotent")
        && let Err(Error::Unreachable { cause, .. }) = status(call)
        && cause.downcast_ref().is_some_and(is_absent)
    {
        return Ok(Output::Success("The node is no longer running".into()));
    }
    enter(call, Phase::Exited)
}

fn reset(call: &Call) -> Result<Output, Problem> {
    let data_dir = call.data_dir()?;
    if !matches!(status(call)?, ProcessStatus { phase: Phase::Stopped, wanted: Phase::Stopped, .. }) {
        return Err(Problem::usage("this command requires the broker to be stopped. Stop it with stop_app"));
    }
    leveret_store::erase(data_dir).map_err(Problem::failed)?;
    Ok(Output::Nothing)
}

fn suspend_listeners(call: &Call, is_suspended: bool) -> Result<Output, Problem> {
    call.data_dir()?;
    call.put("leveret/listeners", json!({ "suspended": is_suspended }))
}

fn ask_for(call: &Call, phase: Phase) -> Result<Output, Problem> {
    call.data_dir()?;
    call.client.call(Method::PUT, PROCESS_PATH, Some(&json!(phase)))?;
    Ok(Output::Nothing)
}

fn poll(call: &Call, mut outcome: impl FnMut() -> Option<Result<(), Problem>>) -> Result<Output, Problem> {
    let started = Instant::now();
    let most = call.timeout.unwrap_or(USUAL_WAIT);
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
            // Only a failure to connect shows that the process has ended. A request that is cut short does not.
            Err(Error::Unreachable { cause, .. }) if phase == Phase::Exited && cause.is::<io::Error>() => Some(Ok(())),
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
        Err(_) => awaited_process(call)
            .filter(|pid| test_kill_process(*pid) == Err(Errno::SRCH))
            .map(|pid| Err(Problem::failed(format!("the process {pid} is not running")))),
    })
}

/// The process that `wait` names. `None` also while the broker has not written its pid file yet.
fn awaited_process(call: &Call) -> Option<Pid> {
    let in_file = || std::fs::read_to_string(call.optional("pid_file")?).ok();
    let number = call.optional("pid").map(String::from).or_else(in_file)?.trim().parse().ok();
    Pid::from_raw(number.filter(|number| *number > 0)?)
}
