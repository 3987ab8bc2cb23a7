//! The recent past of figures. Only changes are kept: an idle object costs one sample, and an unused one nothing.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use leveret_core::runtime::client::ClientId;
use leveret_store::Timestamp;

use super::figures::{Figures, Sample};
use super::{SAMPLE_INTERVAL, add};

/// Counts the times that samples were taken, from 1.
type Tick = u64;
const MOST_TICKS: Tick = 120;

#[derive(Clone, Copy, Hash)]
pub(crate) enum Subject<'a> {
    Broker,
    Vhost(&'a str),
    Queue(&'a str, &'a str),
    Exchange(&'a str, &'a str),
    Connection(ClientId),
    Channel(ClientId, u16),
}

impl Subject<'_> {
    pub(crate) fn seconds_kept(self) -> u64 {
        self.ticks_kept() * SAMPLE_INTERVAL.as_secs()
    }

    /// Kinds that can be numerous keep a shorter history, to bound the memory that it takes.
    fn ticks_kept(self) -> Tick {
        match self {
            Self::Broker | Self::Vhost(_) => MOST_TICKS,
            Self::Queue(..) | Self::Exchange(..) => MOST_TICKS / 2,
            Self::Connection(_) | Self::Channel(..) => MOST_TICKS / 10,
        }
    }
}

#[derive(Default)]
struct Series {
    /// Oldest first, each change as its tick and then its values.
    changes: Vec<u64>,
    seen_at: Tick,
}

impl Series {
    fn at<const N: usize>(&self, tick: Tick) -> [u64; N] {
        let change = self.changes.rchunks_exact(N + 1).find(|change| change[0] <= tick);
        change.and_then(|change| change.last_chunk().copied()).unwrap_or([0; N])
    }
}

#[derive(Default)]
pub(crate) struct History {
    tick: Tick,
    /// When each recent tick was, newest first.
    times: VecDeque<Timestamp>,
    /// By a 64-bit hash, so that no name is copied. A collision would cost only a wrong rate.
    series: HashMap<u64, Series>,
    hasher: RandomState,
}

impl History {
    fn key<const N: usize>(&self, subject: Subject<'_>, figures: &Figures<N>) -> u64 {
        self.hasher.hash_one((subject, N, figures.query[0]))
    }

    pub(super) fn begin(&mut self, now: Timestamp) {
        self.tick += 1;
        self.times.truncate(MOST_TICKS as usize);
        self.times.push_front(now);
    }

    pub(super) fn record<const N: usize>(&mut self, subject: Subject<'_>, figures: Figures<N>) {
        let key = self.key(subject, &figures);
        let tick = self.tick;
        if figures.values == [0; N] && !self.series.contains_key(&key) {
            return;
        }
        let series = self.series.entry(key).or_default();
        series.seen_at = tick;
        // A change is needed until the one after it is as old as anything that can be asked for.
        if series.changes.get(N + 1).is_some_and(|second| second + subject.ticks_kept() <= tick) {
            series.changes.drain(..N + 1);
        }
        if series.at(tick) != figures.values {
            series.changes.extend([tick].into_iter().chain(figures.values));
        } else if series.changes.len() <= N + 1 {
            series.changes.shrink_to_fit();
        }
    }

    /// Drops the objects that were not recorded at this tick.
    pub(super) fn forget_the_rest(&mut self) {
        self.series.retain(|_, series| series.seen_at == self.tick);
        self.series.shrink_to(self.series.len() * 4);
    }

    /// The sum over `subjects`, `age` ticks ago.
    fn sample<const N: usize>(&self, subjects: &[Subject<'_>], figures: &Figures<N>, age: Tick) -> Option<Sample<N>> {
        let time = *self.times.get(age as usize)?;
        let mut sum = [0; N];
        let series = subjects.iter().filter_map(|subject| self.series.get(&self.key(*subject, figures)));
        for series in series {
            add(&mut sum, series.at(self.tick - age));
        }
        Some((time, sum))
    }

    /// The rate of each figure between the last two ticks.
    pub(super) fn rates<const N: usize>(&self, subjects: &[Subject<'_>], figures: &Figures<N>) -> [f64; N] {
        let ends = self.sample(subjects, figures, 1).zip(self.sample(subjects, figures, 0));
        ends.map_or([0.0; N], |(before, after)| figures.rates_between(&before, &after))
    }

    /// The samples of the last `age` ticks, newest first. They are `step` ticks apart, or further if there would
    /// otherwise be more than `most`.
    pub(super) fn samples<const N: usize>(
        &self,
        subjects: &[Subject<'_>],
        figures: &Figures<N>,
        age: Tick,
        step: Tick,
        most: u64,
    ) -> Vec<Sample<N>> {
        let age = subjects.iter().map(|subject| subject.ticks_kept()).fold(age, Tick::min);
        let age = age.min((self.times.len() as Tick).saturating_sub(1));
        let step = step.max(age.div_ceil(most.saturating_sub(1).max(1))).max(1);
        (0..=age).step_by(step as usize).map_while(|age| self.sample(subjects, figures, age)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::figures::lengths;
    use super::*;

    const SUBJECT: Subject<'_> = Subject::Connection(ClientId(0));

    fn after(values: impl IntoIterator<Item = u64>) -> History {
        let mut history = History::default();
        for (index, value) in values.into_iter().enumerate() {
            history.begin(Timestamp::from_millis(index as u64 * 5000));
            history.record(SUBJECT, lengths([value; 3]));
            history.forget_the_rest();
        }
        history
    }

    fn words(history: &History) -> usize {
        history.series.values().map(|series| series.changes.len()).sum()
    }

    #[test]
    fn a_long_history_keeps_just_what_can_be_asked_for() {
        let history = after((0..200).map(|tick| tick * 10));
        let samples = history.samples(&[SUBJECT], &lengths([0; 3]), 1000, 1, 100);
        let expected: Vec<_> =
            (187..200).rev().map(|tick| (Timestamp::from_millis(tick * 5000), [tick * 10; 3])).collect();
        assert_eq!(samples, expected);
        assert_eq!(history.rates(&[SUBJECT], &lengths([0; 3])), [2.0; 3]);
        assert_eq!(words(&history), 13 * 4);
    }

    #[test]
    fn samples_are_spread_out_to_stay_within_their_number() {
        let history = after(0..200);
        let values = |most| {
            let samples = history.samples(&[SUBJECT], &lengths([0; 3]), 1000, 1, most);
            Vec::from_iter(samples.iter().map(|(_, values)| values[0]))
        };
        assert_eq!(values(5), [199, 196, 193, 190, 187]);
        assert_eq!(values(0), [199, 187]);
    }

    #[test]
    fn idle_objects_cost_one_sample_and_unused_or_deleted_ones_nothing() {
        assert_eq!(words(&after([0; 5])), 0);
        let mut history = after((0..100).map(|tick| tick.min(50)));
        assert_eq!(words(&history), 4);
        history.begin(Timestamp::from_millis(500_000));
        history.forget_the_rest();
        assert_eq!(words(&history), 0);
    }
}
