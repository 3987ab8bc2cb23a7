//! A message in an outbox: a [`StagedMessage`], and then the contents of the message.

use foldhash::HashMap;
use leveret_store::{LogId, Payload, Timestamp};

use crate::model::message::Message;
use crate::model::publication::Publication;
use crate::routing::plan::{Recipient, RoutingPlan};
use crate::stored::staged::{StagedMessage, StagedRecipient};
use crate::turn;
use crate::vhost::Vhost;

pub(super) fn encode(publication: &Publication, recipients: &[&Recipient]) -> Payload {
    let stage = |recipient: &&Recipient| match recipient {
        Recipient::Queue(queue) => StagedRecipient::Queue { name: queue.name().clone(), id: queue.id().0 },
        Recipient::Delay(delays) => StagedRecipient::Delay { exchange: delays.exchange.clone() },
        Recipient::Reply(reply) => {
            StagedRecipient::Reply { address: reply.as_ref().map(|reply| reply.address.clone()).unwrap_or_default() }
        }
    };
    let staged = StagedMessage {
        is_mandatory: publication.is_mandatory,
        is_undecided: publication.is_undecided,
        recipients: recipients.iter().map(stage).collect(),
    };
    let message = publication.message.payload();
    turn::spend(4 + 2 * recipients.len());
    turn::spend_on_copy(message.contents().len(), || {
        Payload::new(message.arrived_at(), message.body_bytes(), &[&staged.to_bytes(), message.contents()])
    })
}

/// Finds the recipients of one batch again, each once.
pub(super) struct Recipients<'a> {
    vhost: &'a Vhost,
    /// `None` for one that has gone. Otherwise it is with its number and its hint in the plan.
    found: HashMap<StagedRecipient, Option<(Recipient, u32, u32)>>,
}

impl<'a> Recipients<'a> {
    pub(super) fn of(vhost: &'a Vhost) -> Self {
        Self { vhost, found: HashMap::default() }
    }

    fn add_to(&mut self, plan: &mut RoutingPlan, staged: StagedRecipient, index: usize) {
        turn::spend(2);
        let number = self.found.len() as u32;
        let found = self.found.entry(staged).or_insert_with_key(|staged| {
            let recipient = match staged {
                StagedRecipient::Queue { name, id } => {
                    Recipient::Queue(self.vhost.queue(name).filter(|queue| queue.id() == LogId(*id))?)
                }
                StagedRecipient::Delay { exchange } => Recipient::Delay(self.vhost.delays(exchange)?),
                StagedRecipient::Reply { address } => Recipient::Reply(self.vhost.replies.get(address.as_bytes())),
            };
            Some((recipient, number, u32::MAX))
        });
        if let Some((recipient, number, hint)) = found {
            plan.add_numbered(hint, *number, recipient, index);
        }
    }
}

/// The message as it arrives `now`. It is added to `plan`, as the one at `index` of its batch.
pub(super) fn decode(
    entry: &Payload,
    recipients: &mut Recipients<'_>,
    plan: &mut RoutingPlan,
    index: usize,
    now: Timestamp,
) -> Publication {
    let (staged, contents) = StagedMessage::take_from(entry.contents()).expect("written by `encode`");
    let mut publication = Publication::new(Message::from_contents(contents, entry.body_bytes(), now));
    publication.is_mandatory = staged.is_mandatory;
    publication.note_routing(staged.recipients.len() as u32, staged.is_undecided);
    for recipient in staged.recipients {
        recipients.add_to(plan, recipient, index);
    }
    publication
}
