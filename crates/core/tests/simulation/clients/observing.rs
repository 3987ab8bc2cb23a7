//! Reading the broker's state, comparing it with the model, and keeping the states that a crash may bring back.

use leveret_core::model::names::Kind;
use leveret_core::queue::report::remembered_ids;
use leveret_store::{Position, StoreError};

use super::Clients;
use crate::fixtures::{DEAD_LETTER_EXCHANGE, FAN, FLAVOURS, LATER, NAMES, body, id_of, read_all, spec};
use crate::model::{DEAD, DUE, Model, QueueView, Sent, Stop, View};

impl Clients {
    /// Finds which of the `candidates` the broker has come back as.
    pub(super) fn recognise(&mut self, candidates: Vec<Model>, stop: Stop) {
        let view = self.view().unwrap();
        let restarted = |model: &Model| model.clone().restarted(stop).view();
        let Some(found) = candidates.iter().position(|model| restarted(model) == view) else {
            let nearest =
                candidates.iter().map(|model| view.differences(&restarted(model))).min_by_key(String::len).unwrap();
            panic!("data lost or invented; against the nearest of {} possible states:\n{nearest}", candidates.len());
        };
        let mut model = candidates[found].clone();
        candidates[found..].iter().for_each(|undone| model.remember_deliveries(undone));
        self.model = model.restarted(stop);
        self.history.push((Position::default(), self.model.clone()));
    }

    /// The states that a restart may find: the last that was confirmed, and all after it.
    pub(super) fn into_candidates(mut self) -> Vec<Model> {
        self.forget_confirmed();
        self.history.into_iter().map(|(_, model)| model).collect()
    }

    pub(super) fn forget_confirmed(&mut self) {
        let synced = self.store().synced();
        let is_confirmed = |(position, _): &(Position, _)| *position != Position::default() && *position <= synced;
        self.history.drain(..self.history.iter().rposition(is_confirmed).unwrap_or(0));
    }

    fn view(&self) -> Result<View, StoreError> {
        let mut view = View::default();
        for name in NAMES.into_iter().chain([DEAD, DUE]) {
            let Some(queue) = self.session.vhost().queue(name) else { continue };
            let messages: Vec<_> =
                read_all(&self.session, Kind::Queue, name)?.1.iter().map(|found| id_of(&found.message)).collect();
            assert!(
                self.report(name).ready.count == messages.len() as u64,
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
                remembered_ids: remembered_ids(&queue),
            };
            view.queues.insert(name, queue_view);
        }
        view.delayed = read_all(&self.session, Kind::Exchange, LATER)?
            .1
            .iter()
            .map(|found| (found.due.unwrap(), id_of(&found.message)))
            .collect();
        Ok(view)
    }

    /// Checks a whole queue, wherever its messages are.
    pub(super) fn browse(&mut self) -> Result<(), StoreError> {
        let name = *self.rng.choice(self.model.queues.keys()).unwrap();
        let (browser, found) = read_all(&self.session, Kind::Queue, name)?;
        let expected: Vec<_> = self.model.queues[name].ready().map(|entry| entry.message).collect();
        assert!(
            found.iter().map(|found| id_of(&found.message)).eq(expected.iter().map(|sent| sent.id)),
            "data lost or invented in {name}: found {:?}, expected {expected:?}",
            found.iter().map(|found| (id_of(&found.message), found.place.to_string())).collect::<Vec<_>>()
        );
        let ready = self.report(name).ready;
        assert_eq!(
            (ready.count, ready.body_bytes),
            (expected.len() as u64, expected.iter().map(|sent| body(sent.id).len() as u64).sum())
        );
        self.found = Some((name, browser, found));
        Ok(())
    }

    /// Notes what the broker has moved by itself, and keeps the new state.
    pub(super) fn record(&mut self, position: Position) {
        for name in NAMES {
            if self.session.vhost().queue(name).is_none() {
                continue;
            }
            while self.model.queue(name).dying.len() as u64 > self.report(name).dead_letters {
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
        self.keep_state(position);
    }

    /// Keeps the model as it is now, as a state that is confirmed at `position`.
    pub(super) fn keep_state(&mut self, position: Position) {
        // An operation that stores nothing may wait for an earlier change, and then confirms nothing that came since.
        let stored = |model: &Model| model.clone().restarted(Stop::Clean).view();
        let is_open = position > self.store().synced()
            && self.history.last().is_none_or(|(_, before)| stored(before) != stored(&self.model));
        self.history.push((if is_open { position } else { Position::default() }, self.model.clone()));
    }
}
