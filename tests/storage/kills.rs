//! SIGKILL under load, in checkpoints and in recovery. Nothing confirmed and unacked is lost, altered or reordered,
//! and nothing is invented.

use std::collections::BTreeSet;
use std::io::Result;
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use leveret_tests::{Broker, Client, PERSISTENT, body, files_under, long_string, table, wait_until};
use rustix::process::Signal;

use crate::faults::{Action, Call, Faults, has_struck};
use crate::{broker, numbers, seeded, setting};

/// Each has one publisher, whose index is the series of its bodies.
const EXCHANGES: [&str; 2] = ["first", "second"];
/// Name, type and exchange.
const QUEUES: [(&str, &str, usize); 4] =
    [("a", "classic", 0), ("b", "quorum", 0), ("c", "classic", 1), ("d", "classic", 1)];
const MOST_UNCONFIRMED: usize = 64;
/// One delivery in this many is left unacked, to pin its segment.
const STRAGGLER_ODDS: u32 = 200;

#[derive(Clone, Copy, Debug)]
enum Moment {
    Random,
    /// In a write or sync of this file, which for the catalog and the segments mostly means in a checkpoint.
    Touching(&'static str),
}

#[derive(Default)]
struct Published {
    numbers: Range<u64>,
    confirmed: Vec<u64>,
}

struct Received {
    number: u64,
    redelivered: bool,
    acked: bool,
}

/// What one queue must still give. Acks are not confirmed, so an acked message may come again.
#[derive(Default)]
struct Ledger {
    owed: BTreeSet<u64>,
    seen: BTreeSet<u64>,
    published_end: u64,
}

impl Ledger {
    fn reconcile(&mut self, queue: &str, published: &Published, received: &[Received]) {
        self.owed.extend(&published.confirmed);
        self.published_end = published.numbers.end;
        let mut next = 0;
        for &Received { number, redelivered, acked } in received {
            assert!(number < self.published_end, "{queue} invented {number}");
            assert!(number >= next, "{queue} gave {number} after {}", next - 1);
            let skipped: Vec<_> = self.owed.range(next..number).collect();
            assert!(skipped.is_empty(), "{queue} skipped the confirmed {skipped:?} before {number}");
            assert!(self.seen.insert(number) || redelivered, "{queue} gave {number} again without the flag");
            if acked {
                self.owed.remove(&number);
            }
            next = number + 1;
        }
    }
}

/// Publishes until the broker dies.
fn publish(mut client: Client, series: usize, first: u64, mut rng: Rng) -> Published {
    while client.read_until(|client| client.unconfirmed.len() < MOST_UNCONFIRMED).is_ok() {
        // Mostly small, and now and then longer than a frame.
        let longest = if rng.u8(..40) == 0 { 300_000 } else { 4000 };
        let body = body::make(series as u32, first + client.published, rng.usize(body::MIN_BYTES..longest));
        client.publish(EXCHANGES[series], "", &PERSISTENT, &body);
    }
    let confirmed = (0..client.published).filter(|index| !client.unconfirmed.contains(index));
    Published { numbers: first..first + client.published, confirmed: confirmed.map(|index| first + index).collect() }
}

fn receive(client: &mut Client, series: usize, acked: bool) -> Result<Received> {
    let delivery = client.delivery()?;
    if acked {
        client.ack(&delivery);
    }
    Ok(Received { number: body::verify(series as u32, &delivery.body), redelivered: delivery.redelivered, acked })
}

/// Consumes until the broker dies.
fn consume(mut client: Client, series: usize, mut rng: Rng) -> Vec<Received> {
    std::iter::from_fn(|| receive(&mut client, series, rng.u32(..STRAGGLER_ODDS) > 0).ok()).collect()
}

struct Run {
    broker: Broker,
    faults: Faults,
    rng: Rng,
    ledgers: [Ledger; QUEUES.len()],
    next_numbers: [u64; EXCHANGES.len()],
    confirmed: usize,
    delivered: usize,
}

impl Run {
    fn kill_under_load(&mut self, moment: Moment) {
        println!("{moment:?}, publishing from {:?}", self.next_numbers);
        drop(self.broker.start());
        // A queue whose consumer stays away builds a backlog.
        let consumers = QUEUES.map(|(queue, _, series)| {
            let mut client = self.broker.connect();
            let rng = self.rng.fork();
            (self.rng.u8(..4) > 0).then(|| {
                client.consume(queue, 1000).unwrap();
                thread::spawn(move || consume(client, series, rng))
            })
        });
        let publishers = [0, 1].map(|series| {
            let client = self.broker.connect();
            let first = self.next_numbers[series];
            let rng = self.rng.fork();
            thread::spawn(move || publish(client, series, first, rng))
        });
        match moment {
            Moment::Random => {
                thread::sleep(Duration::from_millis(self.rng.u64(..500)));
                self.broker.kill();
            }
            Moment::Touching(file) => {
                self.faults.inject(Call::Any, file, self.rng.u32(..12), Action::Kill);
                assert_eq!(self.broker.wait().signal(), Some(Signal::KILL.as_raw()));
                self.faults.lift();
            }
        }

        let published = publishers.map(|publisher| publisher.join().unwrap());
        self.next_numbers = published.each_ref().map(|published| published.numbers.end);
        self.confirmed += published.iter().map(|published| published.confirmed.len()).sum::<usize>();
        for (((queue, _, series), consumer), ledger) in QUEUES.into_iter().zip(consumers).zip(&mut self.ledgers) {
            let received = consumer.map_or_else(Vec::new, |consumer| consumer.join().unwrap());
            self.delivered += received.len();
            ledger.reconcile(queue, &published[series], &received);
        }
    }

    /// Returns whether the kill came before the broker served.
    fn kill_in_recovery(&mut self) -> bool {
        self.faults.inject(Call::Any, "", self.rng.u32(..10), Action::Kill);
        let outcome = self.broker.try_start();
        self.faults.lift();
        let status = outcome.err().unwrap_or_else(|| self.broker.send(Signal::KILL));
        assert_eq!(status.signal(), Some(Signal::KILL.as_raw()));
        outcome.is_err()
    }

    fn drain(&mut self) {
        drop(self.broker.start());
        for ((queue, _, series), ledger) in QUEUES.into_iter().zip(&mut self.ledgers) {
            let mut client = self.broker.connect();
            let count = client.ready_count(queue).unwrap();
            client.consume(queue, 1000).unwrap();
            let received: Vec<_> = (0..count).map(|_| receive(&mut client, series, true).unwrap()).collect();
            self.delivered += received.len();
            ledger.reconcile(queue, &Published { numbers: 0..ledger.published_end, confirmed: vec![] }, &received);
            assert_eq!(ledger.owed.first(), None, "{queue} lost {} confirmed messages", ledger.owed.len());
        }
    }
}

#[test]
fn nothing_confirmed_is_lost_to_kills() {
    let mut broker = broker();
    let faults = Faults::install(&mut broker);
    let mut client = broker.start();
    for (queue, kind, series) in QUEUES {
        client.declare_exchange(EXCHANGES[series], "fanout", table([])).unwrap();
        client.declare_with(queue, table([("x-queue-type", long_string(kind))])).unwrap();
        client.bind(queue, EXCHANGES[series], "").unwrap();
    }
    broker.kill();

    let mut run = Run {
        broker,
        faults,
        rng: seeded(),
        ledgers: Default::default(),
        next_numbers: [0; 2],
        confirmed: 0,
        delivered: 0,
    };
    let rounds = setting("LEVERET_KILL_ROUNDS", 6);
    let mut in_recovery = 0;
    let random = Moment::Random;
    let touching = Moment::Touching;
    let moments = [random, touching("segments"), random, touching("catalog"), random, touching("journal")];
    for (round, moment) in (0..rounds).zip(moments.into_iter().cycle()) {
        run.kill_under_load(moment);
        if round % 2 == 1 {
            in_recovery += u32::from(run.kill_in_recovery());
        }
    }
    let (code, report) = run.broker.check(&[]);
    assert_eq!(code, Some(0), "kills left damage: {report}");
    run.drain();
    assert!(run.confirmed > 0 && in_recovery > 0, "the run proved nothing");
    let Run { confirmed, delivered, .. } = run;
    println!("{rounds} kills under load, {in_recovery} in recovery: {confirmed} confirmed, {delivered} deliveries");
}

#[test]
fn acks_that_two_recoveries_replay_count_once() {
    let mut broker = broker();
    let faults = Faults::install(&mut broker);
    let mut client = broker.start();
    client.declare("orders").unwrap();
    faults.inject(Call::Write, "segments", 0, Action::Hold);
    // Too many to do without a file.
    client.fill("orders", &PERSISTENT, 0..40, 100).unwrap();
    wait_until("a checkpoint has begun", || has_struck(&broker));
    client.consume("orders", 0).unwrap();
    client.delivery().and_then(|_| client.expect(1..3)).unwrap();
    client.declare("synced-with-the-acks").unwrap();
    broker.kill();
    faults.lift();

    // The checkpoint is finished now, with a segment that spans the acked messages. Then it deletes its first attempt.
    let first_attempt = files_under(&broker.data_dir.join("segments")).remove(0);
    broker.start();
    wait_until("the checkpoint is committed", || !first_attempt.exists());
    broker.kill();
    assert!(numbers(&broker.start().drain("orders").unwrap()).into_iter().eq([0].into_iter().chain(3..40)));
}
