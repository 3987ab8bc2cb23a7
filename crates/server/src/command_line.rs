//! The command line. Linked under the name of one of RabbitMQ's tools, the program is that tool.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
use leveret_cli::ctl::{self, Tool};
use leveret_cli::{backup, check, migrate, repair};

use crate::settings::{Flags, Location};
use crate::{Failure, daemon, detach, foreign_data};

/// A fast, durable AMQP 0-9-1 message broker. Without a command, runs the broker: with -detached, in the background.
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
    /// Copy the data of the running broker to a folder that a broker can start from
    Backup(backup::Options),
    /// Put load on any AMQP 0-9-1 broker, and measure it
    Bench(Box<leveret_bench::Options>),
    /// Verify the data directory of a stopped broker
    Check(check::Options),
    #[command(flatten)]
    Repair(Box<repair::Command>),
    /// Print the data directory, unless a start would be refused for finding RabbitMQ's data. For the image's entry point.
    #[command(hide = true)]
    CheckVolume,
    /// Take the definitions and messages of a running RabbitMQ to a running Leveret
    Migrate(Box<migrate::Options>),
    /// Print completions for a shell
    Completions {
        shell: Shell,
        /// The name that the program is linked under
        #[arg(long = "for", value_name = "NAME", value_parser = Tool::LINKS.map(|(name, _)| name))]
        link: Option<String>,
    },
}

/// One of RabbitMQ's tools, and the name that the program is linked under to be that tool.
#[derive(Clone, Copy)]
struct Link {
    name: &'static str,
    tool: Tool,
}

fn linked_tool(program_name: &str) -> Option<Link> {
    let (name, tool) = Tool::LINKS.into_iter().find(|(name, _)| *name == program_name)?;
    Some(Link { name, tool })
}

fn definition(link: Option<Link>) -> clap::Command {
    match link {
        Some(Link { name, tool }) => tool.definition(Location::augment_args(clap::Command::new(name))),
        None => Cli::command().subcommand(Tool::Ctl.definition(clap::Command::new("ctl"))),
    }
}

/// The exit status for a wrong command line, unless it is one of RabbitMQ's tools'.
const USAGE: u8 = 2;

/// Runs the broker, or the command that the process's arguments name.
pub fn main() -> ExitCode {
    let mut arguments = Vec::from_iter(std::env::args_os());
    let program = PathBuf::from(arguments.first().cloned().unwrap_or_default());
    let link = program.file_name().and_then(|name| linked_tool(name.to_str()?));
    if link.is_some() && arguments[1..] == ["--version"] {
        println!("{}", leveret_core::RABBITMQ_VERSION);
        return ExitCode::SUCCESS;
    }
    let detaches = link.is_none() && take_detach_flag(&mut arguments);

    let dispatch = |matches: ArgMatches| match (link, matches.subcommand()) {
        (Some(link), _) => run_tool(link.tool, &matches, &matches),
        (None, Some(("ctl", ctl_matches))) => run_tool(Tool::Ctl, ctl_matches, &matches),
        _ => {
            let cli = Cli::from_arg_matches(&matches)?;
            let outcome = if detaches {
                cli.flags.location.data_dir().and_then(|data_dir| detach::start(&data_dir, &arguments[1..]))
            } else {
                run(cli)
            };
            Ok(outcome.map_or_else(|failure| fail(&failure.to_string(), 1), |()| ExitCode::SUCCESS))
        }
    };
    definition(link).try_get_matches_from(&arguments).and_then(dispatch).unwrap_or_else(|error| {
        // To clap, `--help` and `--version` are errors too.
        if !error.use_stderr() {
            error.exit();
        }
        let is_ctl = link.is_some() || subcommand_in(&arguments).is_some_and(|name| name == "ctl");
        refuse(&error, is_ctl)
    })
}

/// Takes out `-detached`, and returns whether it was there. clap cannot, as it has no long flags with one dash.
/// Beside a subcommand the word is left alone, because it may be a name.
fn take_detach_flag(arguments: &mut Vec<OsString>) -> bool {
    let Some(index) = arguments.iter().position(|argument| argument == detach::FLAG) else { return false };
    let others = [&arguments[..index], &arguments[index + 1..]].concat();
    if subcommand_in(&others).is_some() {
        return false;
    }
    arguments.retain(|argument| argument != detach::FLAG);
    true
}

fn run_tool(tool: Tool, tool_matches: &ArgMatches, all_matches: &ArgMatches) -> Result<ExitCode, clap::Error> {
    let location = Location::from_arg_matches(all_matches)?;
    Ok(tool.run(tool_matches, &|| location.data_dir()))
}

/// The subcommand of `leveret` in a command line that may be wrong after it.
fn subcommand_in(arguments: &[OsString]) -> Option<String> {
    let matches = definition(None).ignore_errors(true).try_get_matches_from(arguments).ok()?;
    matches.subcommand_name().map(String::from)
}

fn refuse(error: &clap::Error, is_ctl: bool) -> ExitCode {
    let status = if is_ctl { ctl::USAGE } else { USAGE };
    if matches!(error.kind(), ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand | ErrorKind::MissingSubcommand) {
        let _ = error.print();
        return status.into();
    }
    let unknown = error.get(ContextKind::InvalidSubcommand).map(ToString::to_string);
    if let Some(name) = unknown.filter(|name| !is_ctl && Tool::Ctl.has_command(name)) {
        return fail(&format!("'{name}' is one of rabbitmqctl's commands: run `leveret ctl {name}`"), ctl::USAGE);
    }
    let text = error.to_string();
    let cause = text.split("\n\nUsage").next().and_then(|cause| cause.split("\n\nFor more").next());
    fail(&format!("{} (see --help)", cause.unwrap_or_default().trim_start_matches("error: ")), status)
}

fn run(cli: Cli) -> Result<(), Failure> {
    let find_data_dir = || cli.flags.location.data_dir();
    match cli.command {
        None => {
            detach::leave_terminal();
            daemon::run(&cli.flags)
        }
        Some(Command::Backup(options)) => backup::run(find_data_dir()?, &options),
        Some(Command::Bench(options)) => Ok(leveret_bench::run(&options)?),
        Some(Command::Check(options)) => check::run(&find_data_dir()?, &options),
        Some(Command::Repair(command)) => command.run(&find_data_dir),
        Some(Command::CheckVolume) => {
            let data_dir = find_data_dir()?;
            foreign_data::refuse(&data_dir).map(|()| println!("{}", data_dir.display()))
        }
        Some(Command::Migrate(options)) => migrate::run(&find_data_dir, &options),
        Some(Command::Completions { shell, link }) => {
            let mut command = definition(link.as_deref().and_then(linked_tool));
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, link.as_deref().unwrap_or("leveret"), &mut script);
            Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
        }
    }
}

fn fail(message: &str, status: u8) -> ExitCode {
    let lines = Vec::from_iter(message.lines().map(str::trim).filter(|line| !line.is_empty()));
    leveret_cli::note(format!("leveret: {}", lines.join(" ")));
    status.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_well_defined() {
        definition(None).debug_assert();
        for (name, tool) in Tool::LINKS {
            definition(Some(Link { name, tool })).debug_assert();
        }
    }
}
