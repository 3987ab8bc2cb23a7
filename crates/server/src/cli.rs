//! The command line.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::settings::{Flags, Settings};
use crate::{Failure, check, daemon};

/// A fast, durable AMQP 0-9-1 message broker. Without a command, runs the broker.
#[derive(Parser)]
#[command(name = "leveret", version, about, long_about = None)]
struct Cli {
    #[command(flatten)]
    flags: Flags,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Put load on any AMQP 0-9-1 broker, and measure it
    Bench(Box<leveret_bench::Options>),
    /// Verify the data directory of a stopped broker
    Check(check::Options),
}

pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            let text = error.to_string();
            let cause = text.split("\n\nUsage").next().and_then(|cause| cause.split("\n\nFor more").next());
            return fail(&format!("{} (see --help)", cause.unwrap_or_default().trim_start_matches("error: ")), 2);
        }
    };
    run(cli).map_or_else(|failure| fail(&failure.to_string(), 1), |()| ExitCode::SUCCESS)
}

fn run(cli: Cli) -> Result<(), Failure> {
    match cli.command {
        None => daemon::run(Settings::load(&cli.flags)?),
        Some(Command::Bench(options)) => Ok(leveret_bench::run(*options).map_err(|error| error.to_string())?),
        Some(Command::Check(options)) => check::run(&Settings::load(&cli.flags)?.data_dir, &options),
    }
}

fn fail(message: &str, status: u8) -> ExitCode {
    eprintln!(
        "leveret: {}",
        message.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ")
    );
    status.into()
}
