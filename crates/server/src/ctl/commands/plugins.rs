//! `rabbitmq-plugins`. Nothing is loaded or changed, so no broker needs to run.

use leveret_core::{Pattern, RABBITMQ_VERSION};
use serde_json::json;

use crate::ctl::call::{Call, Problem};
use crate::ctl::output::join;
use crate::ctl::{Command, Output};
use crate::plugins::BUILT_IN;

const PLUGINS: &[(&str, &str)] = &[
    ("[plugins...]", "Their names"),
    ("--all", "All that are built in"),
    ("--offline", "Makes no difference"),
    ("--online", "Makes no difference"),
];

pub(super) const COMMANDS: &[Command] = &[
    Command {
        name: "list",
        about: "List the plugins whose features are built in",
        parameters: &[
            ("[pattern]", "A regular expression for their names"),
            ("-m/--minimal", "Only their names"),
            ("-v/--verbose", "Makes no difference"),
            ("-E/--enabled", "All are enabled"),
            ("-e/--implicitly-enabled", "All are enabled"),
        ],
        banner: "Listing plugins",
        run: list,
    },
    Command {
        name: "enable",
        about: "Succeed if the features of these plugins are built in",
        parameters: PLUGINS,
        banner: "",
        run: require,
    },
    Command { name: "set", about: "The same as enable", parameters: PLUGINS, banner: "", run: require },
    Command { name: "is_enabled", about: "The same as enable", parameters: PLUGINS, banner: "", run: require },
    Command {
        name: "disable",
        about: "Succeed if these plugins' features are not here; what is built in stays",
        parameters: PLUGINS,
        banner: "",
        run: disable,
    },
];

fn list(call: &Call) -> Result<Output, Problem> {
    let pattern = Pattern::new(call.text("pattern")).map_err(|exception| Problem::data(exception.detail))?;
    let names = BUILT_IN.into_iter().filter(|name| pattern.matches(name));
    let line =
        |name: &str| if call.flag("minimal") { name.into() } else { format!("[E*] {name:33} {RABBITMQ_VERSION}") };
    let plugin = |name| json!({ "name": name, "version": RABBITMQ_VERSION, "enabled": "enabled", "running": true });
    let plugins = Vec::from_iter(names.clone().map(plugin));
    Ok(Output::Document { text: join(names.map(line), "\n"), json: json!({ "status": "running", "plugins": plugins }) })
}

/// Those that are built in, and the others.
fn named<'a>(call: &'a Call) -> (Vec<&'a str>, Vec<&'a str>) {
    let all = BUILT_IN.into_iter().filter(|_| call.flag("all"));
    call.all("plugins").into_iter().chain(all).partition(|name| BUILT_IN.contains(name))
}

fn require(call: &Call) -> Result<Output, Problem> {
    let (built_in, lacking) = named(call);
    if !lacking.is_empty() {
        let (lacking, all) = (lacking.join(", "), BUILT_IN.join(", "));
        return Err(Problem::failed(format!("Leveret loads no plugins, and lacks {lacking}. Built in are: {all}")));
    }
    Ok(Output::Success(format!(
        "Built in, and always enabled: {}\nPlugin configuration unchanged.",
        built_in.join(", ")
    )))
}

fn disable(call: &Call) -> Result<Output, Problem> {
    match &named(call).0[..] {
        [] => Ok(Output::Success("Plugin configuration unchanged.".into())),
        built_in => Err(Problem::failed(format!(
            "built in, and cannot be disabled: {}. To close a port, give it no listener in the settings",
            built_in.join(", ")
        ))),
    }
}
