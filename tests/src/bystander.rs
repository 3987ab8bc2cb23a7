//! A quiet client in a vhost of its own, which measures how long others make it wait, in the broker's processor time.

use std::io::Result;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use leveret_codec::{FieldValue, Properties};

use crate::{Broker, Client, Site, TRANSIENT, body, long_string, table};

const PAUSE: Duration = Duration::from_millis(2);
const TIME_TO_LIVE: Duration = Duration::from_millis(10);

/// The longest waits that a [`Bystander`] has seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delays {
    /// From a publish until both its confirm and its delivery.
    pub round_trip: Duration,
    /// From the end of a message's time to live until it is delivered as a dead letter.
    pub timer: Duration,
}

impl Delays {
    /// What the broker promises.
    pub const BOUNDS: Self = Self { round_trip: Duration::from_millis(20), timer: Duration::from_millis(50) };
}

/// It runs until [`Self::finish`].
pub struct Bystander {
    stops: [mpsc::Sender<()>; 2],
    threads: [JoinHandle<Result<Duration>>; 2],
}

fn longest_of(
    mut step: impl FnMut(u64) -> Result<Duration> + Send + 'static,
) -> (mpsc::Sender<()>, JoinHandle<Result<Duration>>) {
    let (stop, stopped) = mpsc::channel();
    let thread = thread::spawn(move || {
        let mut longest = step(0)?;
        for number in (1..).take_while(|_| stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout)) {
            longest = longest.max(step(number)?);
        }
        Ok(longest)
    });
    (stop, thread)
}

fn consumer_of(site: &Site, queue: &str) -> Result<Client> {
    let mut client = site.connect()?;
    client.declare(queue)?;
    client.consume(queue, 1)?;
    Ok(client)
}

impl Bystander {
    /// Its messages are transient, because the broker works for others while a disk syncs.
    pub fn start(broker: &Broker) -> Result<Self> {
        let site = Site::create(broker, "bystander")?;
        let clock = site.clock;
        let mut client = consumer_of(&site, "echo")?;
        let (stop, round_trips) = longest_of(move |number| {
            let (delay, outcome) = clock.measure_wait(|| {
                client.fill("echo", &TRANSIENT, number..number + 1, 100).and_then(|()| client.expect([number]))
            });
            outcome.map(|()| delay)
        });

        let mut client = consumer_of(&site, "expired")?;
        let arguments = table([
            ("x-message-ttl", FieldValue::LongLongInt(TIME_TO_LIVE.as_millis() as i64)),
            ("x-dead-letter-exchange", long_string("")),
            ("x-dead-letter-routing-key", long_string("expired")),
        ]);
        client.declare_with("expiring", arguments)?;
        let (stop_timers, timers) = longest_of(move |number| {
            client.publish("", "expiring", &Properties::default(), &body::make(0, number, 100));
            client.await_confirms()?;
            thread::sleep(TIME_TO_LIVE);
            let (delay, outcome) = clock.measure_wait(|| client.expect([number]));
            outcome.map(|()| delay)
        });
        Ok(Self { stops: [stop, stop_timers], threads: [round_trips, timers] })
    }

    /// Fails if one of its messages was lost or late beyond all patience.
    pub fn finish(self) -> Result<Delays> {
        drop(self.stops);
        let [round_trip, timer] = self.threads.map(|thread| thread.join().expect("the bystander's check failed"));
        Ok(Delays { round_trip: round_trip?, timer: timer? })
    }
}
