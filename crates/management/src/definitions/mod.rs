//! RabbitMQ's definitions file: everything but the messages.
//!
//! This module reads and writes the JSON. Checking a file and changing the broker are in `leveret_core::definitions`.

pub(crate) mod apply;
mod export;
mod file;
pub(crate) mod import;
mod spelling;

use leveret_core::definitions::plan::{Plan, Request};
use leveret_core::definitions::report::Failure;
use leveret_core::definitions::wanted::{Mode, Wanted};
use leveret_store::Position;

pub(crate) use self::export::{export_all, export_vhost};
use self::file::File;
use crate::http::{Call, Error, Result, wait_for};

/// One import or `apply`, on a worker thread. Its errors say how much of the file has taken effect.
struct Job<'a> {
    request: Request<'a>,
    /// The vhost in the request's path.
    only_vhost: Option<&'a str>,
}

impl<'a> Job<'a> {
    fn of_call(call: &'a Call, mode: Mode) -> Self {
        let request =
            Request { broker: call.broker(), actor: call.caller.actor(), identity: call.caller.identity(), mode };
        Self { request, only_vhost: call.optional("vhost") }
    }

    fn read(&self, file: &File) -> Result<Wanted> {
        file.read(self.request.broker, self.request.mode, self.only_vhost).map_err(|failure| self.refusal(failure))
    }

    fn plan(&self, wanted: &'a Wanted) -> Result<Plan<'a>> {
        wait_for(Plan::new(self.request.clone(), wanted)).map_err(|failure| self.refusal(failure))
    }

    /// Returns when all of it is durable.
    fn carry_out(&self, plan: &Plan<'_>) -> Result<Position> {
        wait_for(plan.carry_out()).map_err(|failure| {
            let done = if self.request.mode == Mode::Import { "imported" } else { "applied" };
            Error::bad_request(format!("only a part was {done}, because the broker changed meanwhile: {failure}"))
        })
    }

    fn refusal(&self, failure: Failure) -> Error {
        let done = if self.request.mode == Mode::Import { "imported" } else { "changed" };
        Error::bad_request(format!("nothing was {done}: {failure}"))
    }
}
