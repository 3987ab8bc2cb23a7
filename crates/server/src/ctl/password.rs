//! Reads a password from standard input.

use std::io::{self, IsTerminal, Read};

use rustix::process::{Signal, getpid, kill_process};
use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, tcgetattr, tcsetattr};

/// The longest line that a terminal passes on.
const LINE_BYTES: usize = 4096;

pub(super) fn read() -> io::Result<String> {
    if io::stdin().is_terminal() { prompt() } else { io::stdin().lines().next().unwrap_or(Ok(String::new())) }
}

/// Echo is off before the prompt shows, so that nothing is echoed however soon it is typed.
fn prompt() -> io::Result<String> {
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

    eprint!("Password: ");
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
