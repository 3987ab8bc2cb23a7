//! Slips in a file that is to be applied. An import passes over what it does not know, as RabbitMQ's does. Here a
//! misspelt `arguments` would mean a queue with none.

use std::collections::BTreeMap;

use leveret_core::{Arguments, intended_argument};
use serde::Deserialize;
use serde_json::Value;

use crate::http::{Error, Result};

type Objects = Vec<BTreeMap<String, Value>>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Lists {
    vhosts: Objects,
    policies: Objects,
    exchanges: Objects,
    queues: Objects,
    bindings: Objects,
}

/// Each list has the fields that an export of RabbitMQ or of Leveret can give it.
pub(super) fn check_fields(file: &[u8]) -> Result<()> {
    let Lists { vhosts, policies, exchanges, queues, bindings } = crate::json::parse(file)?;
    for (index, queue) in queues.iter().enumerate() {
        let stated = queue.get("type").and_then(Value::as_str).filter(|stated| matches!(*stated, "quorum" | "stream"));
        if stated
            .is_some_and(|stated| queue.get("arguments").is_none_or(|arguments| arguments["x-queue-type"] != stated))
        {
            let reason = "`type` only describes a queue; give it as the argument x-queue-type too";
            return Err(Error::bad_request(format!("nothing was changed: queues[{index}]: {reason}")));
        }
    }
    let lists = [
        ("vhosts", vhosts, "name description tags default_queue_type tracing protected_from_deletion limits metadata"),
        ("policies", policies, "vhost name pattern apply-to priority definition"),
        ("exchanges", exchanges, "vhost name type durable auto_delete internal arguments"),
        ("queues", queues, "vhost name type durable exclusive auto_delete arguments leveret_former_arguments"),
        ("bindings", bindings, "vhost source destination destination_type routing_key arguments properties_key"),
    ];
    for (list, objects, fields) in lists {
        for (index, object) in objects.iter().enumerate() {
            if let Some(unknown) = object.keys().find(|given| fields.split(' ').all(|field| field != *given)) {
                let fields = fields.replace(' ', ", ");
                return Err(Error::bad_request(format!(
                    "nothing was changed: {list}[{index}]: there is no field '{unknown}'; use {fields}"
                )));
            }
        }
    }
    Ok(())
}

/// Applications do put arguments of their own on things, so only one that is close to a known one is suspect.
pub(super) fn suspect_argument(arguments: &Arguments) -> Option<String> {
    arguments.table().iter().find_map(|(name, _)| {
        let name = String::from_utf8_lossy(name);
        let intended = intended_argument(&name)?;
        Some(format!("the argument '{name}' does nothing: write '{intended}', or keep it with --force"))
    })
}
