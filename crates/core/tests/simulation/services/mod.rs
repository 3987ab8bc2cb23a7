//! Publishers and push consumers on queues with TTLs, limits and retries, whose policies keep changing.
//!
//! Each delivery and each refusal is checked as it happens. Now and then, and after each restart, an [audit] accounts
//! for every message.

mod audit;
mod consumers;
pub(crate) mod events;
mod ledger;
mod record;
mod rules;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;

use leveret_codec::Properties;
use leveret_core::model::policy::PolicyKind;
use leveret_core::model::queue_settings::TtlReach;
use leveret_core::queue::report::QueueReport;
use leveret_core::session::Session;
use leveret_core::session::inbox::Inbox;
use leveret_core::session::reconfigure::Reconfiguration;
use leveret_store::{Millis, Store, StoreError, Timestamp};

use self::consumers::Consumer;
use self::events::Event;
use self::ledger::{Ledger, UnconfirmedChange};
use self::record::Record;
use self::rules::{Overflow, Settings, random_ttl};
use crate::fixtures::{publication, spec};
use crate::machine::{Life, Workload};
use crate::model::{DEAD, Flavour, Stop};

pub(crate) struct Services {
    session: Session,
    inbox: Inbox,
    consumers: Vec<Consumer>,
    /// When the inbox was last empty. Whatever comes out of it has left its queue since.
    inbox_emptied_at: Timestamp,
    time: Arc<AtomicU64>,
    rng: fastrand::Rng,
    next_id: u64,
    next_channel: u16,
    ledger: Ledger,
}

impl Workload for Services {
    type Memory = Ledger;

    fn first_memory(rng: &mut fastrand::Rng) -> Ledger {
        Ledger::random(rng)
    }

    fn start(life: Life, ledger: &Ledger) -> Result<Self, StoreError> {
        let Life { broker, time, rng, first_id } = life;
        let session = Session::open(&broker, None, "/").unwrap();
        // A quorum queue stores every dead letter, also one that is not marked as persistent.
        let _ = session.declare_queue(spec(DEAD, Flavour::Quorum), broker.now()).unwrap();
        for account in &ledger.queues {
            let _ = session.declare_queue(account.rules.spec(), broker.now()).unwrap();
        }
        broker.store().flush()?;
        Ok(Self {
            inbox: Inbox::new(&session, Waker::noop().clone()),
            session,
            consumers: Vec::new(),
            inbox_emptied_at: broker.now(),
            time,
            rng,
            next_id: first_id,
            next_channel: 1,
            ledger: Ledger::default(),
        })
    }

    fn recover(&mut self, ledger: Ledger, _: Stop) -> Result<(), StoreError> {
        self.ledger = ledger;
        let policies = self.session.vhost().policies(PolicyKind::Regular);
        for account in &mut self.ledger.queues {
            let found = policies.iter().find(|policy| &*policy.name == account.rules.name);
            account.recognise_policy(found.map(|policy| &**policy), &mut self.ledger.events);
        }
        self.audit()
    }

    fn act(&mut self) {
        self.catch_up();
        let queue = self.rng.usize(..self.ledger.queues.len());
        match self.rng.u8(..100) {
            0..30 => self.publish(queue),
            30..36 => self.change_policy(queue),
            36..48 => self.pass_time(),
            48..56 => self.start_consumer(queue),
            56..59 => self.close_random_consumer(),
            _ => self.settle_some(),
        }
        self.catch_up();
    }

    fn maybe_act(&mut self) {
        if self.rng.u8(..8) == 0 {
            self.act();
        }
    }

    fn check(&mut self) -> Result<(), StoreError> {
        self.audit()
    }

    /// As the server does, it closes the channels first.
    fn prepare_to_stop(&mut self) {
        self.session.broker().begin_shutdown();
        while !self.consumers.is_empty() {
            self.close_random_consumer();
        }
        self.catch_up();
    }

    fn into_memory(mut self, _: bool) -> Ledger {
        self.empty_inbox();
        self.note_journal();
        let synced = self.store().synced();
        for record in self.ledger.queues.iter_mut().flat_map(|account| account.messages.values_mut()) {
            record.restart(synced);
        }
        self.ledger
    }
}

impl Services {
    fn store(&self) -> Store {
        self.session.broker().store().clone()
    }

    fn now(&self) -> Timestamp {
        self.session.broker().now()
    }

    fn report(&self, queue: usize) -> QueueReport {
        QueueReport::brief(&self.session.vhost().queue(self.ledger.queues[queue].rules.name).unwrap()).unwrap()
    }

    /// Brings the ledger up to date with the clock, the inbox and the journal.
    fn catch_up(&mut self) {
        let now = self.now();
        for account in &mut self.ledger.queues {
            account.note_reasons_to_die(now);
        }
        self.receive();
        self.note_journal();
    }

    fn note_journal(&mut self) {
        let store = self.store();
        for account in &mut self.ledger.queues {
            account.note_journal(store.written(), store.synced());
        }
    }

    fn publish(&mut self, queue: usize) {
        let now = self.now();
        let before = self.report(queue);
        let rules = self.ledger.queues[queue].rules.clone();
        let mut batch = Vec::new();
        let mut records = Vec::new();
        for _ in 0..self.rng.u8(1..6) {
            self.next_id += 1;
            let is_persistent = self.rng.u8(..5) > 0;
            let ttl = (self.rng.u8(..5) == 0).then(|| random_ttl(&mut self.rng));
            let expiration = ttl.map(|ttl| ttl.to_string());
            let properties = Properties {
                delivery_mode: Some(1 + u8::from(is_persistent)),
                expiration: expiration.as_deref().map(str::as_bytes),
                ..Default::default()
            };
            batch.push(publication(&self.session, self.next_id, "", rules.name, &properties));
            let own_ttl = ttl.map_or(Millis::FOREVER, Millis::new);
            records.push((self.next_id, Record::new(now, own_ttl, is_persistent || rules.is_quorum)));
        }
        assert!(self.session.publish(0, &mut batch, true, now).rest.unwrap().is_empty());

        let most_ready = rules.refuses_at().unwrap_or(u64::MAX);
        let mut accepted = 0;
        for ((id, mut record), publication) in records.into_iter().zip(&batch) {
            record.confirmed_at = publication.durable_at;
            record.is_refused = publication.is_refused;
            if publication.is_refused {
                assert!(before.ready.count + accepted >= most_ready, "{id} is refused though there is room: {rules:?}");
                self.ledger.events.count(Event::Refused);
                if rules.overflow() != Overflow::RejectPublishDlx {
                    continue;
                }
                record.die(Event::DeadByRefusal, &rules);
            } else {
                accepted += 1;
            }
            self.ledger.queues[queue].messages.insert(id, record);
        }
        // Retries that have fallen due come back whatever the limit.
        let after = self.report(queue);
        let published_and_ready =
            (after.ready.count + after.waiting_for_retry).saturating_sub(before.waiting_for_retry);
        assert!(accepted == 0 || published_and_ready <= most_ready, "a full queue has taken a message: {rules:?}");
    }

    /// Sets or clears the queue's policy.
    fn change_policy(&mut self, queue: usize) {
        let now = self.now();
        let account = &mut self.ledger.queues[queue];
        // A delivery is judged by the rules under which it is received, and a restart chooses between two policies.
        if account.unconfirmed_change.is_some() || self.inbox.awaited_position().is_some() {
            return;
        }
        let before = account.rules.clone();
        let spares_backlog = self.rng.bool() && before.can_spare_backlog();
        let ttl_reach = if spares_backlog { TtlReach::LaterMessages } else { TtlReach::Backlog };
        account.rules.change_policy(Settings::random_policy(&mut self.rng), ttl_reach, now);
        let policy = account.rules.policy();
        if policy != before.policy() {
            self.ledger.events.count(if policy.is_some() { Event::PolicySet } else { Event::PolicyCleared });
        }
        let policies = vec![(PolicyKind::Regular, before.name.into(), policy)];
        let done = self.session.reconfigure(&Reconfiguration { policies, ttl_reach, ..Default::default() }, &[]);
        account.unconfirmed_change = Some(UnconfirmedChange { before, confirmed_at: done.unwrap().durable_at });
        // The ledger tells a spared backlog from later messages by their times of arrival.
        self.time.fetch_add(1, Relaxed);
    }

    /// The timers may lag behind the clock.
    fn pass_time(&mut self) {
        let longest = [10, 100, 1000, 1000, 10_000][self.rng.usize(..5)];
        self.time.fetch_add(self.rng.u64(..longest), Relaxed);
        for _ in 0..self.rng.u8(..6) {
            self.session.broker().fire_timer();
        }
    }
}
