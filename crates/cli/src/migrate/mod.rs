//! `leveret migrate`: takes the definitions and the messages of a running RabbitMQ to a running Leveret.
//!
//! A survey comes first, and changes nothing. Then messages go over in transactions, and each is acked at the source
//! only after its commit, so a run may be cut off anywhere and repeated.

mod batch;
mod definitions;
mod destination;
mod endpoint;
mod interruption;
mod policies;
mod progress;
mod queue;
mod renewal;
mod report;
mod rounds;
mod stream;
mod stream_reader;
mod survey;
mod temporary_user;
mod transfer;

use std::path::PathBuf;

use leveret_client::http::{Client, Method, encode};
use serde_json::Value;

use self::endpoint::{Endpoint, Login};
use self::survey::Plan;
use crate::json::{each, text};
use crate::output::say_regardless;
use crate::remote::Remote;
use crate::{Failure, FindDataDir};

/// The command line of `leveret migrate`.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// RabbitMQ's management API, as an administrator: http[s]://USER:PASSWORD@HOST:15672
    #[arg(long, env = "LEVERET_MIGRATE_FROM", hide_env_values = true, value_name = "URL")]
    from: String,
    /// Where RabbitMQ takes AMQP; amqps://HOST:PORT for TLS [default: the host of --from, and the plain port that its API names]
    #[arg(long, value_name = "HOST:PORT")]
    from_amqp: Option<String>,
    /// The authorities to trust for an https --from or an amqps --from-amqp [default: the system's]
    #[arg(long, value_name = "FILE")]
    from_ca_file: Option<PathBuf>,
    #[command(flatten)]
    target: Remote,
    /// Where Leveret takes AMQP; amqps://HOST:PORT for TLS [default: the plain port that its API names]
    #[arg(long, value_name = "HOST:PORT")]
    to_amqp: Option<String>,
    /// Take only this vhost, and the users that have permissions in it; can be repeated
    #[arg(long = "vhost", value_name = "NAME")]
    vhosts: Vec<String>,
    /// Leave the messages of the queues and delayed exchanges with this name where they are; can be repeated
    #[arg(long = "except", value_name = "NAME")]
    excepted: Vec<String>,
    /// Move the backlog behind a consistent-hash exchange, although a key's next messages may go to another queue
    #[arg(long)]
    ignore_key_order: bool,
    /// Stop after the report
    #[arg(long)]
    dry_run: bool,
}

impl Options {
    fn covers(&self, vhost: &str) -> bool {
        self.vhosts.is_empty() || self.vhosts.iter().any(|chosen| chosen == vhost)
    }

    fn excepts(&self, name: &str) -> bool {
        self.excepted.iter().any(|excepted| excepted == name)
    }

    fn source(&self) -> Result<Endpoint, Failure> {
        let ca_file = self.from_ca_file.as_deref();
        let api = Client::remote(&self.from, ca_file)?;
        Endpoint::new("the source", api, self.from_amqp.as_deref(), ca_file, Login::of_url(&self.from))
    }

    fn target(&self, find_data_dir: FindDataDir<'_>) -> Result<Endpoint, Failure> {
        let api = self.target.client(find_data_dir)?;
        let ca_file = self.target.ca_file.as_deref();
        let target = Endpoint::new("the target", api, self.to_amqp.as_deref(), ca_file, temporary_user::login())?;
        if target.is_leveret() { Ok(target) } else { Err("the target is not Leveret".into()) }
    }
}

/// Surveys both brokers and prints the report. Then, unless something stands in the way, moves everything.
pub fn run(find_data_dir: FindDataDir<'_>, options: &Options) -> Result<(), Failure> {
    let source = options.source()?;
    let target = options.target(find_data_dir)?;
    let work = || temporary_user::create(&target).and_then(|()| migrate(&source, &target, options));
    interruption::with_clean_up(work, || temporary_user::delete(&target))
}

fn migrate(source: &Endpoint, target: &Endpoint, options: &Options) -> Result<(), Failure> {
    let (plan, report) = survey::run(source, target, options)?;
    report.print();
    if report.is_blocking() {
        return Err("nothing was changed, because of what stands in the way".into());
    }
    if options.dry_run {
        say_regardless("This was a dry run: nothing was changed.");
        return Ok(());
    }
    interruption::check()?;

    let Plan { definitions, queues, .. } = &plan;
    temporary_user::delete_abandoned(target)?;
    import(target, definitions)?;
    say_regardless("Copied the definitions.");
    survey::confirm(target, queues)?;
    temporary_user::admit(target, queues)?;
    renewal::keep_from_expiring([source, target], queues, || rounds::move_all(source, target, &plan, options))
}

/// An import gives the user of `--url` every right in the vhosts that it creates. That user is to have only those that
/// it has at the source.
fn import(target: &Endpoint, definitions: &Value) -> Result<(), Failure> {
    let before = target.get("/api/permissions")?;
    target.call(Method::POST, "/api/definitions", Some(definitions))?;
    let user = &target.get("/api/whoami")?["name"];
    for permission in each(&target.get("/api/permissions")?).filter(|permission| permission["user"] == *user) {
        let is_same = |other: &Value| other["user"] == *user && other["vhost"] == permission["vhost"];
        let is_of_the_import = each(&definitions["vhosts"]).any(|vhost| vhost["name"] == permission["vhost"]);
        if is_of_the_import && !each(&before).chain(each(&definitions["permissions"])).any(is_same) {
            let path = format!("/api/permissions/{}/{}", encode(text(&permission["vhost"])), encode(text(user)));
            target.call(Method::DELETE, &path, None)?;
        }
    }
    Ok(())
}
