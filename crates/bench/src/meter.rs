//! The clock of a run: the warm-up, the timed part, and progress on standard error.
//!
//! A terminal gets one live line. Anything else gets a line at each milestone, for a script to take its own readings.

use std::io::{self, IsTerminal, Write};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use crate::Error;
use crate::plan::Plan;
use crate::report::{Latency, Report, grouped};
use crate::scenario::Mode;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);
const CLEAR_LINE: &str = "\r\x1b[K";

/// Totals since the run began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) published: u64,
    /// What the run's rate counts: deliveries, confirms, answers or connections.
    pub(crate) completed: u64,
}

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    counts: Counts,
}

#[derive(Clone, Copy)]
enum Phase {
    Preparing,
    WarmingUp { until: Instant },
    Timing { start: Reading },
    Over { start: Reading, end: Reading },
}

pub(crate) struct Meter {
    epoch: Instant,
    phase: Phase,
    warm_up: Duration,
    duration: Option<Duration>,
    /// With `--until-eof`, the thread that ends when standard input does.
    input: Option<JoinHandle<io::Result<u64>>>,
    latencies: Histogram<u64>,
    awaits_first_delivery: bool,
    first_delivery: Option<Duration>,
    /// What the live line last showed, if there is one.
    shown: Option<Reading>,
}

impl Meter {
    pub(crate) fn new(plan: &Plan) -> Self {
        let epoch = Instant::now();
        Self {
            epoch,
            phase: Phase::Preparing,
            warm_up: plan.warm_up,
            duration: plan.duration,
            input: plan.until_eof.then(|| thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()))),
            latencies: Histogram::new_with_max(u32::MAX.into(), 3).expect("the bounds are valid"),
            awaits_first_delivery: plan.mode == Mode::Drain,
            first_delivery: None,
            shown: io::stderr().is_terminal().then_some(Reading { at: epoch, counts: Counts::default() }),
        }
    }

    pub(crate) fn now_micros(&self) -> u32 {
        self.epoch.elapsed().as_micros() as u32
    }

    pub(crate) fn begin(&mut self, counts: Counts) {
        let now = Instant::now();
        self.phase = Phase::WarmingUp { until: now + self.warm_up };
        self.advance(now, counts);
    }

    pub(crate) fn advance(&mut self, now: Instant, counts: Counts) {
        match self.phase {
            Phase::WarmingUp { until } if now >= until => {
                self.milestone("timing started");
                self.phase = Phase::Timing { start: Reading { at: now, counts } };
            }
            Phase::Timing { .. } if self.next_change().is_some_and(|end| now >= end) => self.end(now, counts),
            Phase::Timing { .. } if self.input.as_ref().is_some_and(JoinHandle::is_finished) => self.end(now, counts),
            _ => {}
        }
        self.show_progress(Reading { at: now, counts });
    }

    /// Ends the timed part, if it is still going.
    pub(crate) fn end(&mut self, now: Instant, counts: Counts) {
        if let Phase::Timing { start } = self.phase {
            self.phase = Phase::Over { start, end: Reading { at: now, counts } };
            self.milestone("timing ended");
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over { .. })
    }

    /// When `advance` has something to do next.
    pub(crate) fn deadline(&self, now: Instant) -> Instant {
        self.next_change().map_or(now + PROGRESS_INTERVAL, |change| change.min(now + PROGRESS_INTERVAL))
    }

    fn next_change(&self) -> Option<Instant> {
        match self.phase {
            Phase::WarmingUp { until } => Some(until),
            Phase::Timing { start } => self.duration.map(|duration| start.at + duration),
            Phase::Preparing | Phase::Over { .. } => None,
        }
    }

    pub(crate) fn record_latency(&mut self, micros: u32) {
        if let Phase::Timing { .. } = self.phase {
            self.latencies.saturating_record(micros.into());
        }
    }

    pub(crate) fn note_delivery(&mut self) {
        if std::mem::take(&mut self.awaits_first_delivery) {
            self.first_delivery = Some(self.epoch.elapsed());
            self.milestone("first delivery");
        }
    }

    pub(crate) fn report(&self, plan: &Plan, unit: &'static str) -> Result<Report, Error> {
        let Phase::Over { start, end } = self.phase else {
            return Err(Error::Usage("the messages ran out during the warm-up".into()));
        };
        let seconds = (end.at - start.at).as_secs_f64();
        let count = end.counts.completed - start.counts.completed;
        Ok(Report {
            scenario: plan.scenario,
            unit,
            seconds,
            count,
            rate: count as f64 / seconds,
            publish_rate: (end.counts.published - start.counts.published) as f64 / seconds,
            rebind_rate: None,
            body_bytes: (!matches!(plan.mode, Mode::Churn | Mode::Purge)).then_some(plan.size),
            latency_micros: Latency::of(&self.latencies),
            first_delivery_seconds: self.first_delivery.map(|time| time.as_secs_f64()),
        })
    }

    fn milestone(&self, line: &str) {
        if self.shown.is_none() {
            say(&format!("{line}\n"));
        }
    }

    fn show_progress(&mut self, now: Reading) {
        let Some(last) = self.shown.filter(|last| now.at >= last.at + PROGRESS_INTERVAL) else { return };
        self.shown = Some(now);
        let rate = |now_count: u64, last_count: u64| {
            grouped((now_count - last_count) as f64 / (now.at - last.at).as_secs_f64())
        };
        let phase = match self.phase {
            Phase::Preparing => "filling",
            Phase::WarmingUp { .. } => "warming up",
            Phase::Timing { .. } => "timing",
            Phase::Over { .. } => "finishing",
        };
        say(&format!(
            "{CLEAR_LINE}{:5.1} s  {phase:<10}  {:>10} sent/s  {:>10} done/s",
            (now.at - self.epoch).as_secs_f64(),
            rate(now.counts.published, last.counts.published),
            rate(now.counts.completed, last.counts.completed),
        ));
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.shown.is_some() {
            say(CLEAR_LINE);
        }
    }
}

/// A run goes on even if nobody is listening.
fn say(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
