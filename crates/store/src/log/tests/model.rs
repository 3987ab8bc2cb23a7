//! Compares a log with a map of its entries, over random steps.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::Index;

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Push { count: u64, persistent: bool },
    Take { count: usize, needs_ack: bool },
    SetAside,
    Settle(Index),
    PutBack(Index),
    Remove(Index),
    Rewind,
    PutBackAll,
    Purge,
    Scan,
    Spill,
    Load,
    BeginCheckpoint,
    Checkpoint,
    Reclaim,
    Restart { is_clean: bool },
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        10 => (1..40u64, prop::bool::weighted(0.7)).prop_map(|(count, persistent)| Step::Push { count, persistent }),
        10 => (1..25usize, any::<bool>()).prop_map(|(count, needs_ack)| Step::Take { count, needs_ack }),
        3 => Just(Step::SetAside),
        6 => any::<Index>().prop_map(Step::Settle),
        6 => any::<Index>().prop_map(Step::PutBack),
        5 => any::<Index>().prop_map(Step::Remove),
        5 => Just(Step::Rewind),
        3 => Just(Step::PutBackAll),
        1 => Just(Step::Purge),
        2 => Just(Step::Scan),
        8 => Just(Step::Spill),
        2 => Just(Step::Load),
        2 => Just(Step::BeginCheckpoint),
        4 => Just(Step::Checkpoint),
        3 => Just(Step::Reclaim),
        2 => any::<bool>().prop_map(|is_clean| Step::Restart { is_clean }),
    ]
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Fresh,
    Aside,
    Unacked,
}

#[derive(Default)]
struct ModelEntry {
    state: State,
    persistent: bool,
    was_taken: bool,
    /// After a restart, an entry may be flagged as redelivered although it was never taken.
    is_recovered: bool,
    count: DeliveryCount,
}

#[derive(Default)]
struct Model(BTreeMap<u64, ModelEntry>);

impl Model {
    fn numbers_in(&self, states: &[State]) -> Vec<u64> {
        self.0.iter().filter(|(_, entry)| states.contains(&entry.state)).map(|(&number, _)| number).collect()
    }

    fn ready(&self) -> Vec<u64> {
        self.numbers_in(&[State::Fresh, State::Aside])
    }

    fn unacked(&self) -> Vec<u64> {
        self.numbers_in(&[State::Unacked])
    }

    fn entry(&mut self, number: u64) -> &mut ModelEntry {
        self.0.get_mut(&number).unwrap()
    }

    fn take(&mut self, fixture: &Fixture, count: usize, needs_ack: bool) {
        for number in self.ready().into_iter().take(count) {
            let delivery = fixture.take(needs_ack).unwrap();
            assert_eq!(delivery.number, number);
            let entry = self.entry(number);
            assert!(delivery.redelivered == entry.was_taken || (delivery.redelivered && entry.is_recovered));
            entry.was_taken = true;
            entry.state = State::Unacked;
            if !needs_ack {
                self.0.remove(&number);
            }
        }
    }

    fn put_back(&mut self, fixture: &Fixture, number: u64) {
        let entry = self.entry(number);
        entry.state = State::Aside;
        entry.count.returns += 1;
        fixture.log().set_delivery_count(seq(number), entry.count);
        fixture.log().put_back(seq(number));
    }

    fn restart(&mut self) {
        self.0.retain(|_, entry| entry.persistent);
        for entry in self.0.values_mut() {
            entry.state = State::Fresh;
            entry.is_recovered = true;
        }
    }

    /// Takes a step with both the model and the log.
    fn apply(&mut self, fixture: Fixture, step: Step) -> Fixture {
        let pick = |numbers: Vec<u64>, index: Index| (!numbers.is_empty()).then(|| *index.get(&numbers));
        match step {
            Step::Push { count, persistent } => {
                let first = fixture.log().next_seq().get();
                assert!(self.0.keys().all(|&number| number < first));
                fixture.push(count, persistent);
                self.0.extend(
                    (first..first + count).map(|number| (number, ModelEntry { persistent, ..Default::default() })),
                );
            }
            Step::Take { count, needs_ack } => self.take(&fixture, count, needs_ack),
            Step::SetAside => {
                let first = fixture.peek_fresh();
                assert_eq!(first, self.numbers_in(&[State::Fresh]).first().copied());
                if let Some(number) = first {
                    let mut log = fixture.log();
                    log.set_aside();
                    let entry = self.entry(number);
                    entry.state = State::Aside;
                    entry.was_taken |= entry.is_recovered && log.entries.taken.get(seq(number)).unwrap().was_taken;
                }
            }
            Step::Settle(index) => {
                if let Some(number) = pick(self.unacked(), index) {
                    fixture.log().settle(seq(number));
                    self.0.remove(&number);
                }
            }
            Step::PutBack(index) => {
                if let Some(number) = pick(self.unacked(), index) {
                    self.put_back(&fixture, number);
                }
            }
            Step::PutBackAll => {
                for number in self.unacked() {
                    self.put_back(&fixture, number);
                }
            }
            Step::Rewind => {
                fixture.log().rewind(|_| true);
                let taken = self.0.values_mut().rev().skip_while(|entry| entry.state == State::Fresh);
                for entry in taken.take_while(|entry| entry.state == State::Aside && entry.was_taken) {
                    entry.state = State::Fresh;
                }
            }
            Step::Remove(index) => {
                if let Some(number) = pick(self.ready(), index) {
                    assert_eq!(fixture.remove(&[number], self.entry(number).persistent), [true]);
                    self.0.remove(&number);
                }
            }
            Step::Purge => {
                fixture.log().purge();
                self.0.retain(|_, entry| entry.state == State::Unacked);
            }
            Step::Scan => assert_eq!(fixture.scan_from(0), self.ready()),
            Step::Spill => fixture.spill(),
            Step::Load => while fixture.store.load().unwrap() {},
            Step::BeginCheckpoint => fixture.store.begin_checkpoint().unwrap(),
            Step::Checkpoint => fixture.store.checkpoint().unwrap(),
            Step::Reclaim => _ = fixture.store.reclaim().unwrap(),
            Step::Restart { is_clean } => {
                self.restart();
                return if is_clean { fixture.restart_cleanly() } else { fixture.crash() };
            }
        }
        fixture
    }

    fn assert_agreement(&self, log: &Log) {
        assert_eq!(log.ready(), tally(self.ready().len() as u64));
        assert_eq!(log.unacked(), tally(self.unacked().len() as u64));
        assert!(log.aside().iter().map(|seq| seq.get()).eq(self.numbers_in(&[State::Aside])));
        for (&number, entry) in &self.0 {
            assert_eq!(log.delivery_count(seq(number)), entry.count, "entry {number}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    })]

    #[test]
    fn a_log_agrees_with_a_map(disk_seed: u64, refers: bool, steps in prop::collection::vec(step(), 1..80)) {
        let config = Config { generation_bytes: 16 << 10, ..if refers { REFERRING } else { COPYING } };
        let mut fixture = Fixture::open(SimulatedDisk::new(disk_seed, || ()), true, config);
        let mut model = Model::default();
        for step in steps {
            fixture = model.apply(fixture, step);
            fixture.journal_changes();
            model.assert_agreement(&fixture.log());
        }
        prop_assert_eq!(fixture.drain(), model.ready());
    }
}
