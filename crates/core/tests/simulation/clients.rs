//! Random operations, each applied to the broker and to the model, and checked against each other as they go.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Poll, Waker};

use leveret_codec::{FieldTable, FieldValue, Properties, TableWriter, Value};
use leveret_core::*;
use leveret_store::{Store, StoreError};

use crate::model::{DEAD, DUE, Flavour, Model, QueueView, Sent, State, Stop, View};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const FAN: &str = "amq.fanout";
const LATER: &str = "later";
const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";

pub(crate) struct Clients {
    session: Session,
    time: Arc<AtomicU64>,
    rng: fastrand::Rng,
    next_id: u64,
    model: Model,
    /// The model after each operation that a crash may yet undo, and when that operation is confirmed.
    history: Vec<(Position, Model)>,
    /// An earlier look at a queue, to delete or replay from when it may be out of date.
    found: Option<(&'static str, Browser, Vec<Found>)>,
}

fn body(id: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(id);
    let mut body = vec![0; 8 + if rng.u8(..100) == 0 { 40_000 } else { rng.usize(..600) }];
    rng.fill(&mut body);
    body[..8].copy_from_slice(&id.to_le_bytes());
    body
}

fn id_of(message: &Message) -> u64 {
    let id = u64::from_le_bytes(*message.parts().body.first_chunk().unwrap());
    assert!(message.parts().body == body(id), "message {id} is altered");
    id
}

fn arguments(pairs: impl IntoIterator<Item = (&'static str, FieldValue)>) -> Arguments {
    let mut table = FieldTable::default();
    pairs.into_iter().for_each(|(key, value)| _ = table.insert(key.into(), value));
    Arguments::new(&table).unwrap()
}

fn text(text: &str) -> FieldValue {
    FieldValue::LongString(text.into())
}

fn spec(name: &str, flavour: Flavour) -> QueueSpec {
    let argument = match flavour {
        Flavour::Plain | Flavour::Transient => None,
        Flavour::Priorities => Some(("x-max-priority", 2.into())),
        Flavour::Quorum => Some(("x-queue-type", text("quorum"))),
        Flavour::Stream => Some(("x-queue-type", text("stream"))),
        Flavour::Deduplicating => Some(("x-dedup-window", 300_000_000_000_i64.into())),
    };
    QueueSpec {
        name: name.into(),
        durable: flavour != Flavour::Transient,
        arguments: arguments(argument),
        ..Default::default()
    }
}

const FLAVOURS: [Flavour; 6] =
    [Flavour::Plain, Flavour::Transient, Flavour::Priorities, Flavour::Quorum, Flavour::Stream, Flavour::Deduplicating];

fn binding(source: &str, queue: &str) -> Binding {
    let (source, destination) = (source.into(), queue.into());
    Binding {
        source,
        destination_kind: Kind::Queue,
        destination,
        routing_key: "".into(),
        arguments: Arguments::default(),
    }
}

impl Clients {
    pub(crate) fn new(
        broker: Arc<Broker>,
        time: Arc<AtomicU64>,
        rng: fastrand::Rng,
        life: u64,
    ) -> Result<Self, StoreError> {
        let session = broker.session(None, "/").unwrap();
        let (kind, arguments) = ("x-delayed-message".into(), arguments([("x-delayed-type", text("fanout"))]));
        let _ = session
            .declare_exchange(ExchangeSpec { name: LATER.into(), kind, durable: true, arguments, ..Default::default() })
            .unwrap();
        [DEAD, DUE]
            .into_iter()
            .for_each(|name| _ = session.declare_queue(spec(name, Flavour::Plain), broker.now()).unwrap());
        let _ = session.bind(binding(LATER, DUE)).unwrap();
        broker.store().flush()?;
        Ok(Self {
            session,
            time,
            rng,
            next_id: life * 100_000,
            model: Model::default(),
            history: Vec::new(),
            found: None,
        })
    }

    pub(crate) fn store(&self) -> Store {
        self.session.broker().store().clone()
    }

    fn now(&self) -> Millis {
        self.time.load(Relaxed)
    }

    fn queue(&self, name: &str) -> Arc<Queue> {
        self.session.vhost().queue(name).unwrap()
    }

    /// Finds which of the `candidates` the broker has come back as.
    pub(crate) fn recognise(&mut self, candidates: Vec<Model>, stop: Stop) {
        let view = self.view().unwrap();
        let candidates: Vec<_> = candidates.into_iter().map(|model| model.restarted(stop)).collect();
        let Some(model) = candidates.iter().find(|model| model.view() == view) else {
            let nearest =
                candidates.iter().map(|model| view.differences(&model.view())).min_by_key(String::len).unwrap();
            panic!("data lost or invented; against the nearest of {} possible states:\n{nearest}", candidates.len());
        };
        self.model = model.clone();
        self.history.push((Position::default(), self.model.clone()));
    }

    /// The states that a restart may find: the last that was confirmed, and all after it.
    pub(crate) fn into_candidates(mut self) -> Vec<Model> {
        self.forget_confirmed();
        self.history.into_iter().map(|(_, model)| model).collect()
    }

    fn forget_confirmed(&mut self) {
        let synced = self.store().synced();
        let is_confirmed = |(position, _): &(Position, _)| *position != Position::default() && *position <= synced;
        self.history.drain(..self.history.iter().rposition(is_confirmed).unwrap_or(0));
    }

    fn read_all(&self, kind: Kind, name: &str) -> Result<(Browser, Vec<Found>), StoreError> {
        let (mut browser, mut found) = (self.session.browse(kind, name, Place::default()).unwrap(), Vec::new());
        loop {
            match browser.poll_batch(Waker::noop()) {
                Poll::Ready(batch) if batch.is_empty() => return Ok((browser, found)),
                Poll::Ready(batch) => found.extend(batch),
                Poll::Pending => assert!(self.store().load()?, "a browser waits for a read that nobody has asked for"),
            }
        }
    }

    fn view(&self) -> Result<View, StoreError> {
        let mut view = View::default();
        for name in NAMES.into_iter().chain([DEAD, DUE]) {
            let Some(queue) = self.session.vhost().queue(name) else { continue };
            let messages: Vec<_> =
                self.read_all(Kind::Queue, name)?.1.iter().map(|found| id_of(&found.message)).collect();
            assert!(
                queue.report().unwrap().ready.count == messages.len() as u64,
                "data lost: {name} counts messages that it lacks"
            );
            let queue_view = QueueView {
                flavour: FLAVOURS.into_iter().find(|flavour| spec(name, *flavour) == *queue.spec()).unwrap(),
                dead_letters: queue.arguments().get(DEAD_LETTER_EXCHANGE).is_some(),
                is_bound: self
                    .session
                    .vhost()
                    .bindings_to(Kind::Queue, name)
                    .iter()
                    .any(|binding| &*binding.source == FAN),
                messages,
                remembered_ids: queue.remembered_ids(),
            };
            view.queues.insert(name, queue_view);
        }
        view.delayed = self
            .read_all(Kind::Exchange, LATER)?
            .1
            .iter()
            .map(|found| (found.due.unwrap(), id_of(&found.message)))
            .collect();
        Ok(view)
    }

    /// Checks a whole queue, wherever its messages are.
    pub(crate) fn browse(&mut self) -> Result<(), StoreError> {
        let name = *self.rng.choice(self.model.queues.keys()).unwrap();
        let (browser, found) = self.read_all(Kind::Queue, name)?;
        let expected: Vec<_> = self.model.queues[name].ready().map(|entry| entry.message).collect();
        assert!(
            found.iter().map(|found| id_of(&found.message)).eq(expected.iter().map(|sent| sent.id)),
            "data lost or invented in {name}: found {:?}, expected {expected:?}",
            found.iter().map(|found| (id_of(&found.message), found.place.to_string())).collect::<Vec<_>>()
        );
        let ready = self.queue(name).report().unwrap().ready;
        assert_eq!(
            (ready.count, ready.weight),
            (expected.len() as u64, expected.iter().map(|sent| body(sent.id).len() as u64).sum())
        );
        self.found = Some((name, browser, found));
        Ok(())
    }

    pub(crate) fn maybe_act(&mut self) {
        if self.rng.u8(..8) == 0 {
            self.act();
        }
    }

    pub(crate) fn act(&mut self) {
        self.forget_confirmed();
        let name = NAMES[self.rng.usize(..NAMES.len())];
        let flavour = self.model.queues.get(name).map(|queue| queue.flavour);
        let any = [name, name, name, DEAD, DUE][self.rng.usize(..5)];
        let position = match (self.rng.u8(..100), flavour) {
            (_, None) => self.declare(name),
            (0, _) => self.delete(name),
            (1..5, _) => self.toggle_binding(name),
            (5..12, Some(Flavour::Deduplicating)) => self.resend(name),
            (5..30, _) => self.publish(name),
            (30..33, _) => self.publish_delayed(),
            (33..40, _) => self.pass_time(),
            (40..44, _) => self.remove_found(),
            (_, Some(Flavour::Stream)) => return,
            (44..46, _) => self.purge(any),
            (46..48, _) => self.start_dead_lettering(name),
            (48..52, _) => self.transact(name),
            (52..80, _) => (0..self.rng.u8(1..6)).map(|_| self.get(any)).max().unwrap(),
            _ => self.settle(any),
        };
        self.record(position);
    }

    /// Notes what the broker has moved by itself, and keeps the new state.
    fn record(&mut self, position: Position) {
        for name in NAMES {
            let Some(queue) = self.session.vhost().queue(name) else { continue };
            while self.model.queue(name).dying.len() as u64 > queue.report().unwrap().dead_letters {
                let id = self.model.queue(name).dying.pop_front().unwrap();
                let message = Sent { died_in: Some(name), ..self.model.queue(name).remove(id) };
                self.model.queue(DEAD).push(message);
            }
        }
        while self.model.delayed.len() as u64 > self.session.vhost().exchange(LATER).unwrap().delayed.unwrap() {
            let (due, message) = self.model.delayed.pop_first().unwrap();
            assert!(due <= self.now(), "a delayed message went out early");
            self.model.queue(DUE).push(message);
        }
        // An operation that stores nothing may wait for an earlier change, and then confirms nothing that came since.
        let stored = |model: &Model| model.clone().restarted(Stop::Clean).view();
        let is_open = position > self.store().synced()
            && self.history.last().is_none_or(|(_, before)| stored(before) != stored(&self.model));
        self.history.push((if is_open { position } else { Position::default() }, self.model.clone()));
    }

    fn declare(&mut self, name: &'static str) -> Position {
        let flavour = FLAVOURS[self.rng.usize(..FLAVOURS.len())];
        self.model.queues.insert(name, crate::model::Queue { flavour, ..Default::default() });
        self.session.declare_queue(spec(name, flavour), self.now()).unwrap().durable_at
    }

    fn delete(&mut self, name: &str) -> Position {
        self.found.take_if(|(found_in, ..)| *found_in == name);
        self.model.queues.remove(name);
        self.session.delete_queue(name, false, false).unwrap().durable_at
    }

    fn toggle_binding(&mut self, name: &str) -> Position {
        let queue = self.model.queue(name);
        queue.is_bound = !queue.is_bound;
        let done = if queue.is_bound {
            self.session.bind(binding(FAN, name))
        } else {
            self.session.unbind(binding(FAN, name))
        };
        if queue.flavour == Flavour::Transient { Position::default() } else { done.unwrap().durable_at }
    }

    fn start_dead_lettering(&mut self, name: &str) -> Position {
        self.model.queue(name).dead_letters = true;
        let changes = [
            (DEAD_LETTER_EXCHANGE, text("")),
            ("x-dead-letter-routing-key", text(DEAD)),
            ("x-delivery-limit", (-1).into()),
        ];
        self.session.update_queue(name, &arguments(changes)).unwrap().durable_at
    }

    fn purge(&mut self, name: &str) -> Position {
        let (done, queue) = (self.session.purge_queue(name, self.now()).unwrap(), self.model.queue(name));
        assert_eq!(done.value, queue.ready().count() as u64);
        queue.entries.retain(|entry| entry.state != State::Ready);
        done.durable_at
    }

    fn new_message(&mut self) -> Sent {
        self.next_id += 1;
        Sent { id: self.next_id, persistent: self.rng.u8(..5) > 0, priority: self.rng.u8(..3), died_in: None }
    }

    fn publication(&self, message: Sent, exchange: &str, key: &str, delay: Option<Millis>) -> Publication {
        let (id, body, mut headers, mut encoded) =
            (message.id.to_string(), body(message.id), TableWriter::default(), Vec::new());
        delay.into_iter().for_each(|delay| _ = headers.put(b"x-delay", Value::Integer(delay as i64)));
        let (delivery_mode, priority) = (Some(1 + u8::from(message.persistent)), Some(message.priority));
        Properties {
            delivery_mode,
            priority,
            message_id: Some(id.as_bytes()),
            headers: Some(headers.as_table()),
            ..Default::default()
        }
        .encode(&mut encoded);
        let mut draft = self
            .session
            .begin_message((exchange.as_bytes(), key.as_bytes()), &encoded, body.len() as u64, None)
            .unwrap();
        draft.put(&body);
        Publication::new(draft.finish(self.now()))
    }

    /// Some messages for the queue or the fanout.
    fn new_batch(&mut self, name: &str) -> Vec<Publication> {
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
        self.session.publish(1, &mut batch, self.now()).1.unwrap();
        batch.iter().map(|publication| publication.durable_at).max().unwrap()
    }

    fn publish(&mut self, name: &str) -> Position {
        let batch = self.new_batch(name);
        self.send(batch)
    }

    /// A duplicate changes nothing, and is confirmed no sooner than its original.
    fn resend(&mut self, name: &str) -> Position {
        if let Some(&(id, persistent)) = self.rng.choice(&self.model.queues[name].seen) {
            let confirmed_at =
                self.send(vec![self.publication(Sent { id, persistent, priority: 0, died_in: None }, "", name, None)]);
            let has_it = |model: &Model| model.queues.get(name).is_some_and(|queue| queue.seen.contains(&(id, true)));
            let original = self.history.iter().rev().take_while(|(_, model)| has_it(model)).last();
            assert!(original.is_none_or(|(position, _)| *position <= confirmed_at.max(self.store().synced())));
        }
        Position::default()
    }

    fn publish_delayed(&mut self) -> Position {
        let longest = [50, 5000, 500_000, 5_000_000_000][self.rng.usize(..4)];
        let (message, delay) = (self.new_message(), self.rng.u64(1..longest));
        if *self.model.delayed.entry(self.now() + delay).or_insert(message) != message {
            return Position::default();
        }
        self.send(vec![self.publication(message, LATER, "", Some(delay))])
    }

    fn pass_time(&mut self) -> Position {
        let longest = [10, 1000, 1000, 100_000, 500_000_000][self.rng.usize(..5)];
        self.time.fetch_add(self.rng.u64(..longest), Relaxed);
        for _ in 0..self.rng.u8(1..12) {
            self.session.broker().fire_timer(Waker::noop());
            self.record(Position::default());
        }
        Position::default()
    }

    fn get(&mut self, name: &str) -> Position {
        let (no_ack, consumer) = (self.rng.u8(..4) == 0, ConsumerId { channel: 1, slot: 0 });
        let Poll::Ready(got) = self.queue(name).get(consumer, no_ack, self.now(), Waker::noop()).unwrap() else {
            return Position::default();
        };
        let queue = self.model.queue(name);
        let counts_returns = queue.flavour == Flavour::Quorum;
        let expected = queue.entries.iter_mut().find(|entry| entry.state == State::Ready);
        let id = got.as_ref().map(|(delivery, _)| id_of(&delivery.message));
        assert!(id == expected.as_ref().map(|entry| entry.message.id), "data lost or out of order: {name} gave {id:?}");
        let Some(((delivery, _), entry)) = got.zip(expected) else { return Position::default() };

        let returns = if let Annotation::DeliveryCount(count) = delivery.annotation { count } else { 0 };
        if entry.has_seen_crash {
            assert!(
                (delivery.redelivered || !entry.was_delivered) && (!counts_returns || returns >= entry.returns),
                "{entry:?}"
            );
        } else {
            assert_eq!(
                (delivery.redelivered, returns),
                (entry.was_delivered, if counts_returns { entry.returns } else { 0 })
            );
        }
        (entry.state, entry.was_delivered) = (State::Held(delivery.ticket), true);
        if no_ack {
            let id = entry.message.id;
            queue.remove(id);
        }
        self.record(Position::default());
        Position::default()
    }

    /// Settles some held messages in the model, and returns how. A few are held for long, to pin their segments.
    fn choose_settlements(&mut self, name: &str, may_discard: bool) -> Vec<(Ticket, Option<ConsumerKey>, Settlement)> {
        let (queue, mut chosen) = (self.model.queues.get_mut(name).unwrap(), Vec::new());
        queue.entries.retain_mut(|entry| {
            let State::Held(ticket) = entry.state else { return true };
            let how = match self.rng.u8(..if entry.message.id % 16 == 0 { 100 } else { 10 }) {
                0..5 => Settlement::Ack,
                5 => Settlement::Requeue(Return::Failed),
                6 if may_discard => Settlement::Discard,
                _ => return true,
            };
            chosen.push((ticket, None, how));
            match how {
                Settlement::Requeue(_) => (entry.state, entry.returns) = (State::Ready, entry.returns + 1),
                Settlement::Discard if queue.dead_letters => {
                    entry.state = State::Dying;
                    queue.dying.push_back(entry.message.id);
                }
                _ => return false,
            }
            true
        });
        chosen
    }

    fn settle(&mut self, name: &str) -> Position {
        // The model tells entries apart by id, so the dead-letter queue must not get the same message twice.
        let is_known = |id| {
            self.model.queues.iter().any(|(other, queue)| {
                (*other == DEAD || *other != name)
                    && queue
                        .entries
                        .iter()
                        .any(|entry| entry.message.id == id && (*other == DEAD || entry.state == State::Dying))
            })
        };
        let may_discard = self.model.queues[name]
            .entries
            .iter()
            .all(|entry| entry.state == State::Ready || !is_known(entry.message.id));
        // Nor is there any order between the dead letters of two queues, so only one has any on their way.
        let is_alone = self.model.queues.iter().all(|(other, queue)| *other == name || queue.dying.is_empty());
        let chosen = self.choose_settlements(name, may_discard && is_alone);
        // Nobody waits for a settlement, but its position must be honest all the same.
        let effects = self.queue(name).settle(chosen.iter().copied(), self.now());
        effects.durable_at
    }

    fn transact(&mut self, name: &str) -> Position {
        let mut transaction = Transaction::default();
        let settlements = self.choose_settlements(name, false);
        for _ in 0..2 {
            let batch = self.new_batch(name);
            transaction.publish(&self.session, batch).unwrap();
        }
        transaction
            .commit(&self.session, 1, [(self.queue(name), settlements.into_iter())].into_iter(), self.now())
            .1
            .durable_at
    }

    /// Deletes some of the messages that were browsed earlier, or replays them if they are dead letters.
    fn remove_found(&mut self) -> Position {
        let Some((name, browser, mut found)) = self.found.take() else { return Position::default() };
        if self.model.queues[name].flavour == Flavour::Stream {
            return Position::default();
        }
        let holds = |queue: &str, id| self.model.queues[queue].entries.iter().any(|entry| entry.message.id == id);
        found.retain(|found| {
            self.rng.bool()
                && (name != DEAD
                    || !NAMES
                        .iter()
                        .any(|other| self.model.queues.contains_key(other) && holds(other, id_of(&found.message))))
        });
        let destination = if name == DEAD { Destination::Origin } else { Destination::Nowhere };
        let (outcomes, effects) = browser.remove(&self.session, &found, destination, false).unwrap();
        for (id, outcome) in found.iter().map(|found| id_of(&found.message)).zip(outcomes) {
            let is_ready = self.model.queues[name].ready().any(|entry| entry.message.id == id);
            match outcome {
                Outcome::Deleted => assert_eq!((is_ready, self.model.queue(name).remove(id).id), (true, id)),
                Outcome::Moved(target) => {
                    let message = self.model.queue(name).remove(id);
                    assert_eq!((is_ready, message.died_in), (true, Some(&*target)));
                    self.model.queue(&target).push(message);
                }
                Outcome::Gone => assert!(!is_ready, "{id} is still in {name}"),
                Outcome::NoSuchQueue(target) => assert!(!self.model.queues.contains_key(&*target)),
                other => panic!("{other:?}"),
            }
        }
        effects.durable_at
    }
}
