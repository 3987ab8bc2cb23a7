//! Follows a delivery through its frames, checks it and settles it.

use leveret_codec::{Settle, Verdict};

use crate::Error;
use crate::body::{Bodies, STAMP_BYTES, Stamp};
use crate::ledger::{Ledger, fault};
use crate::meter::Meter;
use crate::plan::{Plan, PublishMode};
use crate::scenario::Mode;

/// One message in this many is timed and compared in full. A prime does not fall into step with the routes.
const SAMPLE_INTERVAL: u64 = 61;

/// What all consumers share.
pub(crate) struct Inspector<'a> {
    pub(crate) plan: &'a Plan,
    bodies: &'a Bodies,
    pub(crate) ledger: Ledger,
    pub(crate) meter: Meter,
    pub(crate) delivered: u64,
    /// Loads that go at a set rate or a message at a time are slow enough to look at every message.
    sample_all: bool,
    /// When the frames in hand were read.
    pub(crate) read_at_micros: u32,
}

impl<'a> Inspector<'a> {
    pub(crate) fn new(plan: &'a Plan, bodies: &'a Bodies) -> Self {
        let sample_all = plan.rate.is_some() || plan.publish_mode == PublishMode::Confirms { window: 1 };
        let ledger = Ledger::new(plan);
        let meter = Meter::new(plan);
        Self { plan, bodies, ledger, meter, delivered: 0, sample_all, read_at_micros: 0 }
    }

    #[inline]
    pub(crate) fn check_size(&self, body_bytes: u64) -> Result<(), Error> {
        let expected_bytes = self.plan.size;
        if body_bytes != expected_bytes as u64 {
            return Err(Error::Check(format!("a body has {body_bytes} bytes, and --size is {expected_bytes}")));
        }
        Ok(())
    }
}

/// The delivery that is arriving.
#[derive(Default)]
pub(crate) struct Delivery {
    subscription: usize,
    tag: u64,
    /// It goes back to its queue, and counts when it comes again.
    requeue: bool,
    body_offset: usize,
    /// Its stamp, if it is one of the messages that are timed and compared in full.
    sample: Option<Stamp>,
}

impl Delivery {
    #[inline]
    pub(crate) fn new(plan: &Plan, subscription: usize, tag: u64, redelivered: bool) -> Self {
        Self { subscription, tag, requeue: plan.requeue && !redelivered, body_offset: 0, sample: None }
    }

    /// The body's size has been checked, and the connection lets no piece run past it.
    #[inline]
    pub(crate) fn handle_body(&mut self, piece: &[u8], inspector: &mut Inspector<'_>) -> Result<(), Error> {
        let start = self.body_offset;
        self.body_offset += piece.len();
        let mut skip = 0;
        if start == 0 && inspector.plan.size >= STAMP_BYTES && !self.requeue {
            let Some(stamp) = Stamp::read(piece) else {
                return Err(Error::Check("the first frame of a body is too short to hold its number".into()));
            };
            inspector.ledger.note_arrival(self.subscription, stamp)?;
            self.sample = (inspector.sample_all || stamp.number.is_multiple_of(SAMPLE_INTERVAL)).then_some(stamp);
            skip = STAMP_BYTES;
        }
        if let Some(stamp) = self.sample
            && piece[skip..] != inspector.bodies.variant(stamp.variant)[start + skip..self.body_offset]
        {
            return Err(fault(stamp, "arrived with a changed body"));
        }
        Ok(())
    }

    /// Counts the delivery, and returns its ack or reject. `None` with auto-ack.
    #[inline]
    pub(crate) fn finish(&self, inspector: &mut Inspector<'_>) -> Option<Settle> {
        inspector.delivered += u64::from(!self.requeue);
        // The stamps of a backlog are on the clock of the process that filled it.
        if let Some(stamp) = self.sample
            && inspector.plan.mode != Mode::Drain
        {
            inspector.meter.record_latency(inspector.read_at_micros.wrapping_sub(stamp.sent_at_micros));
        }
        let verdict = if self.requeue { Some(Verdict::Reject { requeue: true }) } else { inspector.plan.verdict };
        verdict.map(|verdict| Settle { delivery_tag: self.tag, multiple: false, verdict })
    }
}
