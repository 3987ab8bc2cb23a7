//! Takes every queue in turn, until the source is seen to hold nothing.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use leveret_client::amqp::{Error as AmqpError, Scope};

use super::endpoint::Endpoint;
use super::interruption::{self, Interrupted};
use super::queue::Queue;
use super::survey::{Plan, is_wanted, loss_at_target};
use super::{Options, stream, transfer};
use crate::Failure;
use crate::output::{counted, say_regardless};

/// Dead-lettering and publishers can refill a queue that has had its turn, so the queues are visited again.
const MAX_ROUNDS: usize = 5;
/// A quorum queue goes on counting our own consumer for a moment after it has left.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const SETTLING_POLL: Duration = Duration::from_millis(100);

struct Rounds<'a> {
    source: &'a Endpoint,
    target: &'a Endpoint,
    taken: u64,
    unfinished: u64,
}

/// A queue as the source has it now.
struct Probed<'a> {
    queue: &'a Queue,
    waiting: u64,
    objection: Option<String>,
}

pub(super) fn move_all(source: &Endpoint, target: &Endpoint, plan: &Plan, options: &Options) -> Result<(), Failure> {
    let mut rounds = Rounds { source, target, taken: 0, unfinished: 0 };
    let (streams, mut queues): (Vec<_>, Vec<_>) = plan.queues.iter().partition(|queue| queue.is_stream());
    // Queues that dead-letter go last. A dead-letter queue then has its old messages before the target can add new ones.
    queues.sort_by_key(|queue| queue.dead_letter_exchange().is_some());

    let streams = rounds.copy_streams(streams)?;
    let may_dead_letter = queues.iter().any(|queue| queue.dead_letter_exchange().is_some());
    rounds.empty_queues(queues)?;
    if may_dead_letter {
        // The queues may have dead-lettered into them meanwhile.
        rounds.copy_streams(streams)?;
    }
    for queue in source.queues()? {
        if is_wanted(&queue, options) && !plan.known.contains(&queue.key()) {
            rounds.record(&queue, Err("it was declared during the run".into()))?;
        }
    }

    if rounds.unfinished > 0 {
        let count = rounds.unfinished;
        return Err(format!("unfinished queues: {count}. Nothing is lost: mend the cause and run it again").into());
    }
    say_regardless(format!("Done. Messages taken over: {}.", rounds.taken));
    if plan.messages_left_behind > 0 {
        let messages = counted(plan.messages_left_behind, "message");
        say_regardless(format!("Left at the source, as the report says: {messages}."));
    }
    Ok(())
}

impl Rounds<'_> {
    /// Counts the outcome of one queue's turn, and returns whether it went well. An error that would stop the other
    /// queues too ends the run.
    fn record(&mut self, queue: &Queue, outcome: Result<u64, Failure>) -> Result<bool, Failure> {
        interruption::check()?;
        match outcome {
            Ok(count) => {
                self.taken += count;
                Ok(true)
            }
            Err(error) if concerns_a_whole_broker(&error) => {
                Err(format!("{queue}: {error}. Nothing is lost: run the command again").into())
            }
            Err(error) => {
                self.unfinished += 1;
                say_regardless(format!("{queue}: stopped, and the rest stays at the source: {error}"));
                Ok(false)
            }
        }
    }

    /// Returns those that were copied to their end.
    fn copy_streams<'q>(&mut self, streams: Vec<&'q Queue>) -> Result<Vec<&'q Queue>, Failure> {
        let mut copied = Vec::new();
        for stream in streams {
            let outcome = self.check_again(stream).and_then(|()| stream::copy(self.source, self.target, stream));
            if self.record(stream, outcome)? {
                copied.push(stream);
            }
        }
        Ok(copied)
    }

    fn empty_queues(&mut self, mut queues: Vec<&Queue>) -> Result<(), Failure> {
        for round in 0..=MAX_ROUNDS {
            let probed = self.probe_once_settled(&queues)?;
            let is_quiet = probed.iter().all(|probed| probed.waiting == 0);
            queues.clear();
            for Probed { queue, waiting, objection } in probed {
                let outcome = match objection {
                    Some(objection) => Err(format!("it {objection}").into()),
                    None if waiting == 0 => Ok(0),
                    None if round == MAX_ROUNDS => Err(transfer::STILL_WRITTEN.into()),
                    None => self
                        .check_again(queue)
                        .and_then(|()| transfer::move_messages(self.source, self.target, queue, waiting)),
                };
                if self.record(queue, outcome)? {
                    queues.push(queue);
                }
            }
            if is_quiet {
                break;
            }
        }
        Ok(())
    }

    fn probe_once_settled<'q>(&self, queues: &[&'q Queue]) -> Result<Vec<Probed<'q>>, Failure> {
        let deadline = Instant::now() + SETTLING_TIME;
        loop {
            let probed = self.probe(queues)?;
            if probed.iter().all(|probed| probed.objection.is_none()) || Instant::now() > deadline {
                return Ok(probed);
            }
            std::thread::sleep(SETTLING_POLL);
        }
    }

    /// Lists the queues before counting their ready messages. An unacked message that is requeued in between then shows
    /// in the listing or in the count.
    fn probe<'q>(&self, queues: &[&'q Queue]) -> Result<Vec<Probed<'q>>, Failure> {
        let listed = BTreeMap::from_iter(self.source.queues()?.into_iter().map(|queue| (queue.key(), queue)));
        let mut prober = self.source.prober();
        let mut probed = Vec::new();
        for queue in queues {
            let counts = prober.counts(queue).map_err(|error| format!("{queue} cannot be read: {error}"))?;
            let counts = counts.unwrap_or_default();
            let objection =
                listed.get(&queue.key()).and_then(|now| now.why_not_drainable(counts, self.source.is_leveret()));
            probed.push(Probed { queue, waiting: counts.messages, objection });
        }
        Ok(probed)
    }

    /// The queue at the target may have changed since the survey.
    fn check_again(&self, queue: &Queue) -> Result<(), Failure> {
        match loss_at_target(queue, &self.target.queue(&queue.vhost, &queue.name)?) {
            Some(reason) => Err(format!("it {reason}").into()),
            None => Ok(()),
        }
    }
}

fn concerns_a_whole_broker(error: &Failure) -> bool {
    error.is::<Interrupted>()
        || error
            .downcast_ref()
            .is_some_and(|error| !matches!(error, AmqpError::Closed { scope: Scope::Channel(_), .. }))
}
