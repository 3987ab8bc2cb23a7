//! `rabbitmq-plugins`. Nothing is loaded, so no broker needs to run.
//!
//! What is built in counts as implicitly enabled. What has been asked for by name is kept in RabbitMQ's file
//! `enabled_plugins`, so that a tool which compares `list -E` with its own list finds nothing more to do.

use std::collections::BTreeSet;
use std::path::PathBuf;

use leveret_config::plugins::{self, CERTIFICATE_LOGINS, MANAGEMENT, METRICS, needs_management};
use leveret_core::RABBITMQ_VERSION;
use leveret_core::model::pattern::Pattern;
use leveret_management::BUILT_IN_PLUGINS;
use serde_json::json;

use crate::ctl::Command;
use crate::ctl::call::{Call, Problem};
use crate::output::join;
use crate::output::rabbitmqctl::Output;

const FILE: (&str, &str) = ("--enabled-plugins-file=", "In place of the one that the broker reads");
const PLUGINS: &[(&str, &str)] = &[
    ("[plugins...]", "Their names"),
    ("--all", "All that are built in"),
    ("--offline", "Makes no difference"),
    ("--online", "Makes no difference"),
    FILE,
];

pub(super) const COMMANDS: &[Command] = &[
    Command {
        name: "list",
        about: "List the plugins whose features are built in",
        parameters: &[
            ("[pattern]", "A regular expression for their names"),
            ("-m/--minimal", "Only their names"),
            ("-v/--verbose", "Makes no difference"),
            ("-E/--enabled", "Only those that have been enabled by name"),
            ("-e/--implicitly-enabled", "Only those that are enabled, by name or not"),
            FILE,
        ],
        banner: "Listing plugins",
        run: list,
    },
    Command {
        name: "enable",
        about: "Add plugins whose features are built in to the enabled ones",
        parameters: PLUGINS,
        banner: "",
        run: |call| {
            let file = PluginsFile::read(call)?;
            let named = built_in(call)?;
            file.write(&file.in_effect() | &named)
        },
    },
    Command {
        name: "set",
        about: "Replace the enabled plugins",
        parameters: PLUGINS,
        banner: "",
        run: |call| PluginsFile::read(call)?.write(built_in(call)?),
    },
    Command {
        name: "disable",
        about: "Take plugins out of the enabled ones",
        parameters: PLUGINS,
        banner: "",
        run: |call| {
            let file = PluginsFile::read(call)?;
            file.write(if call.flag("all") { BTreeSet::new() } else { &file.in_effect() - &named(call) })
        },
    },
    Command {
        name: "is_enabled",
        about: "Succeed if the features of these plugins are here",
        parameters: PLUGINS,
        banner: "",
        run: is_enabled,
    },
    Command {
        name: "directories",
        about: "Print where the enabled plugins are listed",
        parameters: PLUGINS.split_at(2).1,
        banner: "Listing plugin directories",
        run: |call| {
            let path = PluginsFile::read(call)?.path.display().to_string();
            let text = format!("Enabled plugins file: {path}");
            Ok(Output::Document { text, json: json!({ "enabled_plugins_file": path }) })
        },
    },
];

struct PluginsFile {
    path: PathBuf,
    /// `None` if there is no file.
    names: Option<BTreeSet<String>>,
}

fn opens_http_port(names: &BTreeSet<String>) -> bool {
    names.iter().any(|name| needs_management(name))
}

impl PluginsFile {
    fn read(call: &Call) -> Result<Self, Problem> {
        let path = call.optional("enabled-plugins-file").map_or_else(plugins::list_path, PathBuf::from);
        let names = path.exists().then(|| plugins::read_list(&path)).transpose().map_err(Problem::failed)?;
        Ok(Self { path, names: names.map(BTreeSet::from_iter) })
    }

    /// Without a file the HTTP port is open, and a first `enable` must not close it.
    fn in_effect(&self) -> BTreeSet<String> {
        self.names.clone().unwrap_or_else(|| [MANAGEMENT.into()].into())
    }

    fn is_on(&self, name: &str) -> bool {
        match name {
            MANAGEMENT => opens_http_port(&self.in_effect()),
            CERTIFICATE_LOGINS | METRICS => self.names.as_ref().is_none_or(|names| names.contains(name)),
            _ => BUILT_IN_PLUGINS.contains(&name),
        }
    }

    fn write(&self, names: BTreeSet<String>) -> Result<Output, Problem> {
        const UNCHANGED: &str = "Plugin configuration unchanged.";
        if self.names.as_ref() == Some(&names) {
            return Ok(Output::Success(UNCHANGED.into()));
        }
        let is_open = opens_http_port(&names);
        let changes_port = is_open != opens_http_port(&self.in_effect());
        let is_dropped =
            |name: &str| self.names.as_ref().is_some_and(|old| old.contains(name)) && !names.contains(name);
        let closes_something = changes_port || is_dropped(CERTIFICATE_LOGINS) || is_dropped(METRICS);
        let list = join(names, ",");
        let effect = match std::fs::write(&self.path, format!("[{list}].\n")) {
            Ok(()) if changes_port && is_open => "The HTTP port opens at the broker's next start.",
            Ok(()) if changes_port => "The HTTP port closes at the broker's next start.",
            Ok(()) => "The broker reads the list at its next start.",
            // A file that cannot be written is no failure if the change would have no effect on the broker.
            Err(_) if !closes_something => return Ok(Output::Success(UNCHANGED.into())),
            Err(error) => return Err(Problem::failed(format!("cannot write {}: {error}", self.path.display()))),
        };
        Ok(Output::Success(format!("The following plugins have been configured: [{list}]\n{effect}")))
    }
}

fn list(call: &Call) -> Result<Output, Problem> {
    let pattern = Pattern::new(call.text("pattern")).map_err(|exception| Problem::data(exception.detail))?;
    let file = PluginsFile::read(call)?;
    let mut lines = Vec::new();
    let mut plugins = Vec::new();
    for name in BTreeSet::from(BUILT_IN_PLUGINS).into_iter().filter(|name| pattern.matches(name)) {
        let is_named = file.names.as_ref().is_some_and(|names| names.contains(name));
        let (mark, state) = match (file.is_on(name), is_named) {
            (true, true) => ("E*", "enabled"),
            (true, false) => ("e*", "implicit"),
            (false, _) => ("  ", "not_enabled"),
        };
        let is_shown =
            if call.flag("implicitly-enabled") { file.is_on(name) } else { is_named || !call.flag("enabled") };
        if is_shown {
            lines.push(if call.flag("minimal") {
                name.into()
            } else {
                format!("[{mark}] {name:33} {RABBITMQ_VERSION}")
            });
            let running = file.is_on(name);
            plugins.push(json!({ "name": name, "version": RABBITMQ_VERSION, "enabled": state, "running": running }));
        }
    }
    Ok(Output::Document { text: lines.join("\n"), json: json!({ "status": "running", "plugins": plugins }) })
}

fn named(call: &Call) -> BTreeSet<String> {
    let all = BUILT_IN_PLUGINS.into_iter().filter(|_| call.flag("all"));
    call.all("plugins").into_iter().chain(all).map(String::from).collect()
}

/// The plugins that the command names. It is an error if one of them is not built in.
fn built_in(call: &Call) -> Result<BTreeSet<String>, Problem> {
    let lacking = join(named(call).into_iter().filter(|name| !BUILT_IN_PLUGINS.contains(&name.as_str())), ", ");
    if lacking.is_empty() {
        return Ok(named(call));
    }
    let all = BUILT_IN_PLUGINS.join(", ");
    Err(Problem::failed(format!("Leveret loads no plugins, and lacks {lacking}. Built in are: {all}")))
}

fn is_enabled(call: &Call) -> Result<Output, Problem> {
    let file = PluginsFile::read(call)?;
    match named(call).into_iter().find(|name| !file.is_on(name)) {
        Some(name) => Err(Problem::unavailable(format!("Plugin {name} is not enabled"))),
        None => Ok(Output::Success(join(named(call).iter().map(|name| format!("Plugin {name} is enabled")), "\n"))),
    }
}
