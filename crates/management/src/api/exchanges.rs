//! Exchanges.

use leveret_core::model::exchange_spec::ExchangeSpec;
use leveret_core::model::names::Name;
use leveret_core::vhost::{ExchangeReport, Vhost};
use serde::Deserialize;

use super::Source;
use crate::http::{Call, Error, Reply, Result};
use crate::json::{Flag, GivenTable, Row, Shown};
use crate::stats::{Subject, figures};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Definition {
    pub(crate) vhost: Option<Name>,
    pub(crate) name: Name,
    #[serde(rename = "type")]
    kind: Option<Name>,
    durable: Option<Flag>,
    auto_delete: Flag,
    internal: Flag,
    arguments: GivenTable,
}

impl Definition {
    pub(crate) fn spec(&self, source: Source) -> ExchangeSpec {
        ExchangeSpec {
            name: self.name.clone(),
            kind: self.kind.clone().unwrap_or_else(|| "direct".into()),
            durable: source.is_durable(self.durable),
            auto_delete: self.auto_delete.0,
            internal: self.internal.0,
            arguments: self.arguments.0.clone(),
        }
    }
}

/// The exchange in the path, where the default exchange is called `amq.default`.
pub(crate) fn name(call: &Call) -> &str {
    Some(call.parameter("exchange")).filter(|name| *name != "amq.default").unwrap_or_default()
}

fn find(call: &Call) -> Result<ExchangeReport> {
    call.vhost()?.exchange(name(call)).ok_or_else(Error::not_found)
}

pub(crate) fn sorted(vhost: &Vhost) -> Vec<ExchangeReport> {
    let mut exchanges = vhost.exchanges();
    exchanges.sort_unstable_by(|first, second| first.spec.name.cmp(&second.spec.name));
    exchanges
}

pub(crate) fn write_definition(spec: &ExchangeSpec, row: &mut Row<'_>) {
    row.put("name", &spec.name)
        .put("type", &spec.kind)
        .put("durable", spec.durable)
        .put("auto_delete", spec.auto_delete)
        .put("internal", spec.internal)
        .put("arguments", Shown::table(&spec.arguments));
}

fn write(call: &Call, vhost: &str, report: &ExchangeReport, row: &mut Row<'_>) {
    write_definition(&report.spec, row);
    row.put("vhost", vhost)
        .put_some("policy", report.policies.policy.as_ref().map(|policy| &policy.name))
        .put("filter_errors", report.filter_errors)
        .put_some("messages_delayed", report.delayed);
    call.put_message_stats(row, Subject::Exchange(vhost, &report.spec.name), figures::exchange_traffic(report));
}

pub(crate) fn list(call: &Call) -> Result<Reply> {
    call.list(
        call.vhosts().iter().flat_map(|vhost| sorted(vhost).into_iter().map(|report| (vhost.name().clone(), report))),
        |(_, report)| (*report.spec.name).into(),
        |(vhost, report), row| write(call, vhost, report, row),
    )
}

pub(crate) fn show(call: &Call) -> Result<Reply> {
    let report = find(call)?;
    call.one(|row| {
        write(call, call.parameter("vhost"), &report, row);
        super::write_no_breakdown(row, ["incoming", "outgoing"]);
    })
}

pub(crate) fn put(call: &Call) -> Result<Reply> {
    let declared = call
        .session()?
        .declare_exchange(Definition { name: name(call).into(), ..call.json()? }.spec(Source::Request))?;
    Ok(Reply::stored(declared.value, declared.durable_at))
}

pub(crate) fn delete(call: &Call) -> Result<Reply> {
    find(call)?;
    Reply::deleted(call.session()?.delete_exchange(name(call), call.flag("if-unused"))?)
}
