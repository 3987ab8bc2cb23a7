//! Reads a password, or another secret, from standard input.
//!
//! The `rpassword` crate shows its prompt before it turns echo off, so a password that is pasted at once is echoed.

use std::io::{self, IsTerminal, Read};

use rustix::process::{Signal, getpid, kill_process};
use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, tcgetattr, tcsetattr};

use super::call::{Call, Problem};

/// The longest line that a terminal passes on.
const LINE_BYTES: usize = 4096;

/// The argument `name`, or else the next line of standard input, for which a terminal shows `label`.
pub(super) fn given_or_read(call: &Call, name: &str, label: &str) -> Result<String, Problem> {
    if let Some(given) = call.optional(name) {
        return Ok(given.into());
    }
    let line = if io::stdin().is_terminal() { Some(prompt(label)) } else { io::stdin().lines().next() };
    let line = line.transpose().map_err(Problem::data)?.filter(|line| !line.is_empty());
    line.ok_or_else(|| Problem::usage(format!("give a {name} as an argument or on standard input")))
}

/// Echo is off before the prompt shows, so that nothing is echoed however soon it is typed.
fn prompt(label: &str) -> io::Result<String> {
    let usual = tcgetattr(io::stdin())?;
    let interrupt = usual.special_codes[SpecialCodeIndex::VINTR];
    let mut hidden = usual.clone();
    hidden.local_modes.remove(LocalModes::ECHO);
    // The line break still shows, so that what follows starts on a line of its own.
    hidden.local_modes.insert(LocalModes::ECHONL);
    // Ctrl-C ends the line and not the process, which has yet to put the terminal back.
    hidden.local_modes.remove(LocalModes::ISIG);
    hidden.special_codes[SpecialCodeIndex::VEOL] = interrupt;
    tcsetattr(io::stdin(), OptionalActions::Now, &hidden)?;

    eprint!("{label}: ");
    let mut buffer = [0; LINE_BYTES];
    let length = io::stdin().read(&mut buffer);
    tcsetattr(io::stdin(), OptionalActions::Now, &usual)?;

    let line = &buffer[..length?];
    if line.last() == Some(&interrupt) {
        eprintln!();
        kill_process(getpid(), Signal::INT)?;
        return Err(io::ErrorKind::Interrupted.into());
    }
    Ok(str::from_utf8(line).map_err(io::Error::other)?.trim_end_matches(['\r', '\n']).into())
}
