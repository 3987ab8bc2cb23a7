//! `leveret ctl`: rabbitmqctl's commands, flags and output, over the HTTP API.

mod call;
mod commands;
mod password;

use std::process::ExitCode;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches};
use leveret_config::host_name;

use self::call::{Call, Problem, print};
use crate::FindDataDir;
use crate::output::printable;
use crate::output::rabbitmqctl::{Format, Output};
use crate::remote::Remote;

/// The exit status for a wrong command line, as rabbitmqctl's.
pub const USAGE: u8 = 64;

/// One row of the table of commands.
struct Command {
    name: &'static str,
    about: &'static str,
    /// The form and the help of each. A form is `name`, `[name]`, `[name...]`, `--flag` or `--option=default`.
    /// A short form goes first, as in `-f/--flag`.
    parameters: &'static [(&'static str, &'static str)],
    /// Printed first, unless the caller wants quiet. `{name}` stands for a parameter, and `{node}` for the broker.
    banner: &'static str,
    run: fn(&Call) -> Result<Output, Problem>,
}

impl Command {
    fn definition(&self) -> clap::Command {
        let arguments = self.parameters.iter().map(|&(form, help)| {
            let argument = argument_of(form).help(help);
            let takes_values = argument.get_action().takes_values();
            argument.allow_negative_numbers(takes_values)
        });
        clap::Command::new(self.name).about(self.about).args(arguments)
    }
}

/// Reads one of the forms in [`Command::parameters`].
fn argument_of(form: &'static str) -> Arg {
    let Some((before, option)) = form.split_once("--") else {
        let positional = Arg::new(form.trim_matches(['[', '.', ']']));
        if form.ends_with("...]") {
            return positional.action(ArgAction::Append);
        }
        return positional.required(!form.starts_with('['));
    };
    let short = before.strip_suffix('/').and_then(|short| short.chars().last());
    let named = |name: &'static str| Arg::new(name).long(name).short(short);
    match option.split_once('=') {
        None => named(option).action(ArgAction::SetTrue),
        Some((name, "")) => named(name),
        Some((name, default)) => named(name).default_value(default),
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

/// One of RabbitMQ's sets of commands.
#[derive(Clone, Copy)]
pub enum Tool {
    /// The commands of `rabbitmqctl` and its siblings.
    Ctl,
    /// The commands of `rabbitmq-plugins`.
    Plugins,
}

impl Tool {
    /// The names that the program answers to when it is linked under them. RabbitMQ spreads the commands of `Ctl` over
    /// five programs, and here each of them has all.
    pub const LINKS: [(&str, Self); 6] = [
        ("rabbitmqctl", Self::Ctl),
        ("rabbitmq-diagnostics", Self::Ctl),
        ("rabbitmq-queues", Self::Ctl),
        ("rabbitmq-streams", Self::Ctl),
        ("rabbitmq-upgrade", Self::Ctl),
        ("rabbitmq-plugins", Self::Plugins),
    ];

    fn commands(self) -> impl Iterator<Item = &'static Command> {
        let tables = match self {
            Self::Ctl => commands::CTL,
            Self::Plugins => commands::PLUGINS,
        };
        tables.iter().copied().flatten()
    }

    /// Whether `name` is one of its commands.
    pub fn has_command(self, name: &str) -> bool {
        self.commands().any(|command| command.name == name)
    }

    /// Adds its options and commands to `command`.
    pub fn definition(self, command: clap::Command) -> clap::Command {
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

    /// Runs the command that `matches` name, which are from [`Self::definition`]. Prints the result or the error.
    pub fn run(self, matches: &ArgMatches, find_data_dir: FindDataDir<'_>) -> ExitCode {
        let Err(problem) = self.try_run(matches, find_data_dir) else { return ExitCode::SUCCESS };
        eprintln!("Error:\n{}", printable(&problem.message));
        problem.status.into()
    }

    fn try_run(self, matches: &ArgMatches, find_data_dir: FindDataDir<'_>) -> Result<(), Problem> {
        let options = Options::from_arg_matches(matches).map_err(Problem::usage)?;
        let (command, arguments) = matches
            .subcommand()
            .and_then(|(name, arguments)| Some((self.commands().find(|command| command.name == name)?, arguments)))
            .ok_or_else(|| Problem::usage("no command is given"))?;
        let mut client = options.remote.client(find_data_dir).map_err(Problem::usage)?;
        client.timeout = options.timeout.unwrap_or(client.timeout);
        if let Some(node) = options.node.as_deref().filter(|node| client.host().is_none() && !is_local(node)) {
            return Err(Problem::usage(format!("the node {node} is not on this host; reach its HTTP API with --url")));
        }
        let call = Call::new(client, arguments, options.timeout);
        let is_quiet = options.quiet || options.silent || matches!(options.formatter, Format::Json | Format::Csv);
        if !is_quiet && !command.banner.is_empty() {
            let banner = command.banner.replace("{timeout}", &format!("{:.1}", call.client.timeout.as_secs_f64()));
            print(&format!("{} ...\n", call.with_node_name(&banner, printable)?))?;
        }
        if options.dry_run {
            return Ok(());
        }
        let has_headers = !options.silent && !options.no_table_headers;
        let output = (command.run)(&call)?;
        print(&output.render(options.formatter, has_headers, is_quiet))?;
        Ok(())
    }
}

/// Whether `node` names a node on this host. A command that is meant for another machine must not act on this one.
fn is_local(node: &str) -> bool {
    let Some((_, host)) = node.split_once('@') else { return true };
    matches!(host, "localhost" | "127.0.0.1")
        || host.split('.').next() == host_name().split('.').next()
        || std::env::var("RABBITMQ_NODENAME").is_ok_and(|local_node| local_node == node)
}
