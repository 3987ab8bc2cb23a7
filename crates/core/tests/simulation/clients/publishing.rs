//! The operations that add messages.

use leveret_codec::{Properties, TableWriter, Value};
use leveret_core::model::publication::Publication;
use leveret_store::{Millis, Position};

use super::Clients;
use crate::fixtures::{FAN, LATER, publication};
use crate::model::{Model, Sent};

impl Clients {
    fn new_message(&mut self) -> Sent {
        self.next_id += 1;
        Sent { id: self.next_id, persistent: self.rng.u8(..5) > 0, priority: self.rng.u8(..3), died_in: None }
    }

    fn publication(&self, message: Sent, exchange: &str, key: &str, delay: Option<Millis>) -> Publication {
        let id = message.id.to_string();
        let mut headers = TableWriter::default();
        if let Some(delay) = delay {
            headers.put(b"x-delay", Value::Integer(delay.get() as i64));
        }
        let properties = Properties {
            delivery_mode: Some(1 + u8::from(message.persistent)),
            priority: Some(message.priority),
            message_id: Some(id.as_bytes()),
            headers: Some(headers.as_table()),
            ..Default::default()
        };
        publication(&self.session, message.id, exchange, key, &properties)
    }

    /// Some messages for the queue or the fanout.
    pub(super) fn new_batch(&mut self, name: &str) -> Vec<Publication> {
        let mut batch = Vec::new();
        for _ in 0..self.rng.u8(1..8) {
            let (message, is_fanned) = (self.new_message(), self.rng.u8(..3) == 0);
            let targets = self
                .model
                .queues
                .iter_mut()
                .filter(|(other, queue)| if is_fanned { queue.is_bound } else { **other == name });
            targets.for_each(|(_, queue)| queue.publish(message));
            batch.push(self.publication(message, if is_fanned { FAN } else { "" }, name, None));
        }
        batch
    }

    fn send(&self, mut batch: Vec<Publication>) -> Position {
        assert!(self.session.publish(1, &mut batch, true, self.now()).rest.unwrap().is_empty());
        batch.iter().map(|publication| publication.durable_at).max().unwrap()
    }

    pub(super) fn publish(&mut self, name: &str) -> Position {
        let batch = self.new_batch(name);
        self.send(batch)
    }

    /// A duplicate changes nothing, and is confirmed no sooner than its original.
    pub(super) fn resend(&mut self, name: &str) -> Position {
        if let Some(&(id, persistent)) = self.rng.choice(&self.model.queues[name].seen) {
            let confirmed_at =
                self.send(vec![self.publication(Sent { id, persistent, priority: 0, died_in: None }, "", name, None)]);
            let has_it = |model: &Model| model.queues.get(name).is_some_and(|queue| queue.seen.contains(&(id, true)));
            let original = self.history.iter().rev().take_while(|(_, model)| has_it(model)).last();
            assert!(original.is_none_or(|(position, _)| *position <= confirmed_at.max(self.store().synced())));
        }
        Position::default()
    }

    pub(super) fn publish_delayed(&mut self) -> Position {
        let longest = [50, 5000, 500_000, 5_000_000_000][self.rng.usize(..4)];
        let message = self.new_message();
        let delay = Millis::new(self.rng.u64(1..longest));
        if *self.model.delayed.entry(self.now() + delay).or_insert(message) != message {
            return Position::default();
        }
        self.send(vec![self.publication(message, LATER, "", Some(delay))])
    }
}
