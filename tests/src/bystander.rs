//! A quiet client in a vhost of its own, which measures how long others make it wait, in the broker's processor time.

use std::io::Result;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use leveret_codec::{FieldValue, Properties};

use crate::{Broker, Client, Site, TRANSIENT, long_string, table};

const PAUSE: Duration = Duration::from_millis(2);
const TIME_TO_LIVE: Duration = Duration::from_millis(10);

/// The longest waits that a [`Bystander`] has seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delays {
    /// From a publish until both its confirm and its delivery.
    pub round_trip: Duration,
    /// From the end of a message's time to live until it is delivered as a dead letter.
    pub timer: Duration,
    /// For a round trip in which an alarm held all publishers. This one is by the wall clock.
    pub alarm: Duration,
}

impl Delays {
    /// What the broker promises.
    pub const BOUNDS: Self = Self {
        round_trip: Duration::from_millis(20),
        timer: Duration::from_millis(50),
        alarm: Duration::from_secs(10),
    };

    /// Whether none is longer than its limit.
    pub fn are_within(self, limits: Self) -> bool {
        self.round_trip <= limits.round_trip && self.timer <= limits.timer && self.alarm <= limits.alarm
    }

    fn max(self, other: Self) -> Self {
        Self {
            round_trip: self.round_trip.max(other.round_trip),
            timer: self.timer.max(other.timer),
            alarm: self.alarm.max(other.alarm),
        }
    }
}

/// All that a [`Bystander`] has seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Waits {
    /// The longest of each kind.
    pub longest: Delays,
    /// How many round trips and timers it has measured.
    pub count: u64,
    /// How many of those were beyond [`Delays::BOUNDS`].
    pub late: u64,
}

impl Waits {
    fn of(delays: Delays) -> Self {
        Self { longest: delays, count: 1, late: (!delays.are_within(Delays::BOUNDS)).into() }
    }

    fn and(self, other: Self) -> Self {
        Self { longest: self.longest.max(other.longest), count: self.count + other.count, late: self.late + other.late }
    }
}

/// It runs until [`Self::finish`].
pub struct Bystander([Watch; 2]);

/// A thread that repeats a step, and sums up its delays.
struct Watch {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<Result<Waits>>,
}

impl Watch {
    fn start(mut step: impl FnMut(u64) -> Result<Delays> + Send + 'static) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let mut waits = Waits::of(step(0)?);
            for number in (1..).take_while(|_| stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout)) {
                waits = waits.and(Waits::of(step(number)?));
            }
            Ok(waits)
        });
        Self { stop, thread }
    }

    fn finish(self) -> Result<Waits> {
        drop(self.stop);
        self.thread.join().expect("the bystander's check failed")
    }
}

fn consumer_of(site: &Site, queue: &str) -> Result<Client> {
    let mut client = site.connect()?;
    client.declare(queue)?;
    client.consume(queue, 1)?;
    Ok(client)
}

fn watch_round_trips(site: &Site, properties: &'static Properties<'static>) -> Result<Watch> {
    let clock = site.clock;
    let mut client = consumer_of(site, "echo")?;
    Ok(Watch::start(move |number| {
        let (began, times_blocked) = (Instant::now(), client.times_blocked);
        let (round_trip, outcome) = clock.measure_wait(|| {
            client.fill("echo", properties, number..number + 1, 100).and_then(|()| client.expect([number]))
        });
        outcome?;
        Ok(match client.times_blocked == times_blocked {
            true => Delays { round_trip, ..Delays::default() },
            false => Delays { alarm: began.elapsed(), ..Delays::default() },
        })
    }))
}

fn watch_timers(site: &Site) -> Result<Watch> {
    let clock = site.clock;
    let mut client = consumer_of(site, "expired")?;
    let arguments = table([
        ("x-message-ttl", FieldValue::LongLongInt(TIME_TO_LIVE.as_millis() as i64)),
        ("x-dead-letter-exchange", long_string("")),
        ("x-dead-letter-routing-key", long_string("expired")),
    ]);
    client.declare_with("expiring", arguments)?;
    Ok(Watch::start(move |number| {
        client.fill("expiring", &TRANSIENT, number..number + 1, 100)?;
        thread::sleep(TIME_TO_LIVE);
        let (timer, outcome) = clock.measure_wait(|| client.expect([number]));
        outcome.map(|()| Delays { timer, ..Delays::default() })
    }))
}

impl Bystander {
    /// Its round trips have these properties. Persistent ones need a data directory in memory, because the broker works
    /// for others while a disk syncs.
    pub fn start(broker: &Broker, properties: &'static Properties<'static>) -> Result<Self> {
        let site = Site::create(broker, "bystander")?;
        Ok(Self([watch_round_trips(&site, properties)?, watch_timers(&site)?]))
    }

    /// Fails if one of its messages was lost, or late beyond all patience.
    pub fn finish(self) -> Result<Waits> {
        let [round_trips, timers] = self.0.map(Watch::finish);
        Ok(round_trips?.and(timers?))
    }
}
