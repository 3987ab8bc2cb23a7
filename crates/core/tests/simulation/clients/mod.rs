//! Random operations, each applied to the broker and to the model, and checked against each other as they go.

mod observing;
mod publishing;
mod taking;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use leveret_core::inspect::browse::{Browser, Found};
use leveret_core::model::exchange_spec::ExchangeSpec;
use leveret_core::queue::Queue;
use leveret_core::queue::report::QueueReport;
use leveret_core::session::Session;
use leveret_core::session::consuming::Consuming;
use leveret_core::session::reconfigure::Reconfiguration;
use leveret_store::{Position, Store, StoreError, Timestamp};

use crate::fixtures::{DEAD_LETTER_EXCHANGE, FAN, FLAVOURS, LATER, NAMES, arguments, binding, spec, text};
use crate::machine::{Life, Workload};
use crate::model::{DEAD, DUE, Flavour, Model, State, Stop};

pub(crate) struct Clients {
    session: Session,
    channel: Consuming,
    time: Arc<AtomicU64>,
    rng: fastrand::Rng,
    next_id: u64,
    model: Model,
    /// The model after each operation that a crash may yet undo, and when that operation is confirmed.
    history: Vec<(Position, Model)>,
    /// An earlier look at a queue, to delete or replay from when it may be out of date.
    found: Option<(&'static str, Browser, Vec<Found>)>,
}

impl Workload for Clients {
    /// The states that a restart may find.
    type Memory = Vec<Model>;

    fn first_memory(_: &mut fastrand::Rng) -> Vec<Model> {
        vec![Model::default().with_fixed_queues()]
    }

    fn start(life: Life, _: &Vec<Model>) -> Result<Self, StoreError> {
        let Life { broker, time, rng, first_id } = life;
        let session = Session::open(&broker, None, "/").unwrap();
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
            channel: Consuming::open(&session, 1).unwrap(),
            session,
            time,
            rng,
            next_id: first_id,
            model: Model::default(),
            history: Vec::new(),
            found: None,
        })
    }

    fn recover(&mut self, candidates: Vec<Model>, stop: Stop) -> Result<(), StoreError> {
        self.recognise(candidates, stop);
        Ok(())
    }

    fn maybe_act(&mut self) {
        if self.rng.u8(..8) == 0 {
            self.act();
        }
    }

    fn act(&mut self) {
        self.forget_confirmed();
        let position = self.random_operation();
        self.record(position);
    }

    fn check(&mut self) -> Result<(), StoreError> {
        self.browse()
    }

    /// What they hold stays unacknowledged, which the store must remember.
    fn prepare_to_stop(&mut self) {}

    fn into_memory(self, has_stopped_cleanly: bool) -> Vec<Model> {
        if has_stopped_cleanly { vec![self.model] } else { self.into_candidates() }
    }
}

impl Clients {
    fn store(&self) -> Store {
        self.session.broker().store().clone()
    }

    fn now(&self) -> Timestamp {
        self.session.broker().now()
    }

    fn queue(&self, name: &str) -> Arc<Queue> {
        self.session.vhost().queue(name).unwrap()
    }

    fn report(&self, name: &str) -> QueueReport {
        QueueReport::brief(&self.queue(name)).unwrap()
    }

    /// Returns when it is confirmed.
    fn random_operation(&mut self) -> Position {
        let name = NAMES[self.rng.usize(..NAMES.len())];
        let flavour = self.model.queues.get(name).map(|queue| queue.flavour);
        let any = [name, name, name, DEAD, DUE][self.rng.usize(..5)];
        match (self.rng.u8(..100), flavour) {
            (_, None) => self.declare(name),
            (0, _) => self.delete(name),
            (1..5, _) => self.toggle_binding(name),
            (5..12, Some(Flavour::Deduplicating)) => self.resend(name),
            (5..30, _) => self.publish(name),
            (30..33, _) => self.publish_delayed(),
            (33..40, _) => self.pass_time(),
            (40..44, _) => self.remove_found(),
            (_, Some(Flavour::Stream)) => Position::default(),
            (44..46, _) => self.purge(any),
            (46..48, _) => self.start_dead_lettering(name),
            (48..52, _) => self.transact(name),
            (52..80, _) => (0..self.rng.u8(1..6)).map(|_| self.get(any)).max().unwrap(),
            _ => self.settle(any),
        }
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
        self.session.reconfigure(&Reconfiguration::of_queue(name, arguments(changes)), &[]).unwrap().durable_at
    }

    fn purge(&mut self, name: &str) -> Position {
        let (done, queue) = (self.session.purge_queue(name, self.now()).unwrap(), self.model.queue(name));
        assert_eq!(done.value, queue.ready().count() as u64);
        queue.entries.retain(|entry| entry.state != State::Ready);
        done.durable_at
    }

    fn pass_time(&mut self) -> Position {
        let longest = [10, 1000, 1000, 100_000, 500_000_000][self.rng.usize(..5)];
        self.time.fetch_add(self.rng.u64(..longest), Relaxed);
        for _ in 0..self.rng.u8(1..12) {
            self.session.broker().fire_timer();
            self.record(Position::default());
        }
        Position::default()
    }
}
