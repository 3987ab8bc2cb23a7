//! `leveret migrate`: takes the definitions and the messages of a running RabbitMQ to a running Leveret.
//!
//! A survey comes first, and changes nothing. Then messages go over in transactions, and each is acked at the source
//! only after its commit, so a run may be cut off anywhere and repeated.

mod batch;
mod definitions;
mod endpoint;
mod inlet;
mod progress;
mod queue;
mod report;
mod stream;
mod survey;
mod transfer;

use std::path::PathBuf;

use leveret_bench::Error as AmqpError;

use self::endpoint::{Endpoint, Login};
use self::queue::Queue;
use self::report::Report;
use crate::Failure;
use crate::api_client::{Client, Method, Remote};
use crate::commands::text::printable;
use crate::settings::Location;

/// Dead-lettering and publishers can refill a queue that has had its turn, so the queues are visited again.
const MAX_ROUNDS: usize = 5;

#[derive(clap::Args)]
pub(crate) struct Options {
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
    /// Take only this vhost; can be repeated
    #[arg(long = "vhost", value_name = "NAME")]
    vhosts: Vec<String>,
    /// Leave the messages of the queues with this name where they are; can be repeated
    #[arg(long = "except", value_name = "QUEUE")]
    excepted: Vec<String>,
    /// Stop after the report
    #[arg(long)]
    dry_run: bool,
}

impl Options {
    fn covers(&self, vhost: &str) -> bool {
        self.vhosts.is_empty() || self.vhosts.iter().any(|own| own == vhost)
    }
}

pub(crate) fn run(location: &Location, options: &Options) -> Result<(), Failure> {
    let (from_amqp, from_ca_file) = (options.from_amqp.as_deref(), options.from_ca_file.as_deref());
    let source_api = Client::remote(&options.from, from_ca_file)?;
    let source = Endpoint::new("the source", source_api, from_amqp, from_ca_file, Login::of_url(&options.from))?;
    let (to_amqp, to_ca_file) = (options.to_amqp.as_deref(), options.target.ca_file.as_deref());
    let target =
        Endpoint::new("the target", options.target.client(location)?, to_amqp, to_ca_file, Login::temporary())?;

    let mut report = Report::default();
    let mut definitions = source.get("/api/definitions")?;
    definitions::adapt(&mut definitions, &target.get("/api/definitions")?, options, &mut report)?;
    let queues = survey::run(&source, &target, options, &mut report)?;
    report.print();
    if report.is_blocking() {
        return Err("nothing was changed, because of what stands in the way".into());
    }
    if options.dry_run {
        println!("This was a dry run: nothing was changed.");
        return Ok(());
    }

    target.call(Method::POST, "/api/definitions", Some(&definitions))?;
    println!("Copied the definitions.");
    let moved =
        target.admit(queues.iter().map(|queue| &*queue.vhost)).and_then(|()| move_all(&source, &target, queues));
    moved.and(target.dismiss())
}

fn move_all(source: &Endpoint, target: &Endpoint, mut queues: Vec<Queue>) -> Result<(), Failure> {
    let (mut total, mut failures) = (0, 0);
    for round in 0..=MAX_ROUNDS {
        let (mut remaining, mut is_quiet) = (Vec::new(), true);
        let mut prober = source.prober();
        for queue in queues {
            let waiting = prober.counts(&queue)?.map_or(0, |counts| counts.messages);
            let outcome = match waiting {
                _ if queue.is_stream() => stream::copy(source, target, &queue, waiting),
                0 => Ok(0),
                _ if round == MAX_ROUNDS => Err("messages keep arriving at the source: stop its publishers".into()),
                _ => {
                    check_again(target, &queue).and_then(|()| transfer::move_messages(source, target, &queue, waiting))
                }
            };
            is_quiet &= waiting == 0;
            match outcome {
                Ok(count) => {
                    total += count;
                    remaining.extend(Some(queue).filter(|queue| !queue.is_stream()));
                }
                Err(error) if concerns_a_whole_broker(&error) => {
                    return Err(format!(
                        "{queue}: {}. Nothing is lost: run the command again",
                        printable(&error.to_string())
                    )
                    .into());
                }
                Err(error) => {
                    failures += 1;
                    println!("{queue}: stopped, and the rest stays at the source: {}", printable(&error.to_string()));
                }
            }
        }
        queues = remaining;
        if is_quiet {
            break;
        }
    }
    if failures > 0 {
        return Err(format!("unfinished queues: {failures}. Nothing is lost: mend the cause and run it again").into());
    }
    println!("Done. Messages taken over: {total}.");
    Ok(())
}

/// The target's policies apply to a queue only once it exists there, and may have changed since the survey.
fn check_again(target: &Endpoint, queue: &Queue) -> Result<(), Failure> {
    let hazard = survey::hazard(queue, &target.queue(&queue.vhost, &queue.name)?);
    hazard.map_or(Ok(()), |hazard| Err(format!("it {hazard}").into()))
}

fn concerns_a_whole_broker(error: &Failure) -> bool {
    error.downcast_ref().is_some_and(|error| !matches!(error, AmqpError::Closed { scope: "channel", .. }))
}
