//! `leveret ctl`: rabbitmqctl's commands, flags and output, over the HTTP API.

mod call;
mod commands;
mod output;
mod password;

use std::process::ExitCode;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches};

use self::call::{Call, Problem};
use self::output::{Format, Output};
use crate::api_client::Remote;
use crate::commands::text::printable;
use crate::settings::{Location, host_name};

/// The exit status for a wrong command line, as rabbitmqctl's.
pub(crate) const USAGE: u8 = 64;

/// One row of the table of commands.
struct Command {
    name: &'static str,
    about: &'static str,
    /// Each one's help, after its form: `name`, `[name]`, `[name...]`, `--flag` or `--option=default`.
    /// A short form goes first, as in `-f/--flag`.
    parameters: &'static [(&'static str, &'static str)],
    /// Printed first, unless the caller wants quiet. `{name}` stands for a parameter, and `{node}` for the broker.
    banner: &'static str,
    run: fn(&Call) -> Result<Output, Problem>,
}

impl Command {
    fn definition(&self) -> clap::Command {
        let argument = |(form, help): &(&'static str, &'static str)| {
            let argument = |name: &'static str| Arg::new(name).help(*help);
            let short = form.split_once("/--").and_then(|(short, _)| short.chars().last());
            match form.split_once("--").map(|(_, option)| (option, option.split_once('='))) {
                Some((flag, None)) => argument(flag).long(flag).short(short).action(ArgAction::SetTrue),
                Some((_, Some((option, "")))) => argument(option).long(option).short(short),
                Some((_, Some((option, default)))) => argument(option).long(option).short(short).default_value(default),
                None if form.ends_with("...]") => {
                    argument(form.trim_matches(['[', '.', ']'])).action(ArgAction::Append)
                }
                None => argument(form.trim_matches(['[', ']'])).required(!form.starts_with('[')),
            }
        };
        let arguments = self.parameters.iter().map(argument);
        let arguments = arguments.map(|own| own.clone().allow_negative_numbers(own.get_action().takes_values()));
        clap::Command::new(self.name).about(self.about).args(arguments)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
struct Options {
    /// The vhost to act on
    #[arg(short = 'p', long, global = true, default_value = "/")]
    vhost: String,
    /// Leave out the banner
    #[arg(short, long, global = true, overrides_with = "quiet")]
    quiet: bool,
    /// Leave out the banner, and the headers of a table
    #[arg(short, long, global = true)]
    silent: bool,
    /// Leave out the headers of a table
    #[arg(long, global = true)]
    no_table_headers: bool,
    /// How results are printed
    #[arg(long, global = true, value_name = "FORMAT", default_value = "table")]
    formatter: Format,
    /// How long to wait for the broker [default: 60, and 300 for it to start or stop]
    #[arg(short, long, global = true, value_name = "SECONDS", value_parser = parse_timeout)]
    timeout: Option<Duration>,
    /// A node on this host. The broker is chosen by --data-dir or --url
    #[arg(short, long, global = true)]
    node: Option<String>,
    /// Print the banner, and do nothing
    #[arg(long, global = true)]
    dry_run: bool,
    #[arg(long, global = true, hide = true, overrides_with = "no_table_headers")]
    table_headers: bool,
    #[arg(long, global = true, hide = true)]
    print_stacktrace: bool,
    #[arg(short, long, global = true, hide = true)]
    longnames: bool,
    #[arg(long, global = true, hide = true)]
    erlang_cookie: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

fn parse_timeout(text: &str) -> Result<Duration, std::num::ParseIntError> {
    let seconds = if text == "infinity" { u32::MAX } else { text.parse()? };
    Ok(Duration::from_secs(seconds.into()))
}

/// A set of commands.
#[derive(Clone, Copy)]
pub(crate) enum Tool {
    Ctl,
    Plugins,
}

impl Tool {
    /// RabbitMQ spreads the commands of `Ctl` over five programs. Each of them has all.
    pub(crate) const LINKS: [(&str, Self); 6] = [
        ("rabbitmqctl", Self::Ctl),
        ("rabbitmq-diagnostics", Self::Ctl),
        ("rabbitmq-queues", Self::Ctl),
        ("rabbitmq-streams", Self::Ctl),
        ("rabbitmq-upgrade", Self::Ctl),
        ("rabbitmq-plugins", Self::Plugins),
    ];

    fn commands(self) -> impl Iterator<Item = &'static Command> {
        match self {
            Self::Ctl => commands::CTL,
            Self::Plugins => commands::PLUGINS,
        }
        .iter()
        .copied()
        .flatten()
    }

    pub(crate) fn has_command(self, name: &str) -> bool {
        self.commands().any(|command| command.name == name)
    }

    pub(crate) fn definition(self, command: clap::Command) -> clap::Command {
        let about = match self {
            Self::Ctl => "Manage a running broker, with rabbitmqctl's commands",
            Self::Plugins => "Answer for the RabbitMQ plugins whose features are built in",
        };
        let command = Options::augment_args(command).about(about);
        command
            .subcommands(self.commands().map(Command::definition))
            .subcommand_required(true)
            .arg_required_else_help(true)
    }

    /// `matches` are from [`Self::definition`].
    pub(crate) fn run(self, matches: &ArgMatches, location: &Location) -> ExitCode {
        self.try_run(matches, location).map_or_else(
            |problem| {
                eprintln!("Error:\n{}", printable(&problem.message));
                problem.status.into()
            },
            |()| ExitCode::SUCCESS,
        )
    }

    fn try_run(self, matches: &ArgMatches, location: &Location) -> Result<(), Problem> {
        let options = Options::from_arg_matches(matches).map_err(Problem::usage)?;
        let (command, arguments) = matches
            .subcommand()
            .and_then(|(name, arguments)| Some((self.commands().find(|command| command.name == name)?, arguments)))
            .ok_or_else(|| Problem::usage("no command is given"))?;
        let mut client = options.remote.client(location).map_err(Problem::usage)?;
        client.timeout = options.timeout.unwrap_or(client.timeout);
        if let Some(node) = options.node.as_deref().filter(|node| client.host().is_none() && !is_local(node)) {
            return Err(Problem::usage(format!("the node {node} is not on this host; reach its HTTP API with --url")));
        }
        let call = Call::new(client, arguments, options.timeout);
        let is_quiet = options.quiet || options.silent || matches!(options.formatter, Format::Json | Format::Csv);
        if !is_quiet && !command.banner.is_empty() {
            let banner = command.banner.replace("{timeout}", &format!("{:.1}", call.client.timeout.as_secs_f64()));
            output::print(&format!("{} ...\n", call.with_node_name(&banner, printable)?))?;
        }
        if options.dry_run {
            return Ok(());
        }
        let has_headers = !options.silent && !options.no_table_headers;
        output::print(&(command.run)(&call)?.render(options.formatter, has_headers, is_quiet)).map(drop)
    }
}

/// A command that is meant for another machine must not act on this one.
fn is_local(node: &str) -> bool {
    let Some((_, host)) = node.split_once('@') else { return true };
    matches!(host, "localhost" | "127.0.0.1")
        || host.split('.').next() == host_name().split('.').next()
        || std::env::var("RABBITMQ_NODENAME").is_ok_and(|own| own == node)
}
