//! Follows a delivery through its frames, checks it and settles it.

use leveret_codec::{ContentHeader, Frame, FrameKind, Settle, Verdict, encode};

use crate::Error;
use crate::body::{Bodies, STAMP_BYTES, Stamp};
use crate::connection::CHANNEL;
use crate::ledger::{Ledger, fault};
use crate::meter::Meter;
use crate::plan::{Assurance, Plan};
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
        let sample_all = plan.rate.is_some() || plan.assurance == Assurance::Confirms { window: 1 };
        let (ledger, meter) = (Ledger::new(plan), Meter::new(plan));
        Self { plan, bodies, ledger, meter, delivered: 0, sample_all, read_at_micros: 0 }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Expecting {
    #[default]
    Method,
    Header,
    Body,
}

/// The delivery that is arriving.
#[derive(Default)]
pub(crate) struct Delivery {
    expecting: Expecting,
    subscription: usize,
    tag: u64,
    /// It goes back to its queue, and counts when it comes again.
    requeue: bool,
    body_offset: usize,
    sample: Option<Stamp>,
}

impl Delivery {
    #[inline]
    pub(crate) fn new(subscription: usize, tag: u64, requeue: bool) -> Self {
        Self { expecting: Expecting::Header, subscription, tag, requeue, body_offset: 0, sample: None }
    }

    #[inline]
    pub(crate) fn is_over(&self) -> bool {
        self.expecting == Expecting::Method
    }

    /// After the last frame, the settlement is appended to `output`.
    #[inline]
    pub(crate) fn handle_content(
        &mut self,
        frame: Frame<'_>,
        inspector: &mut Inspector<'_>,
        output: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let expected_size = inspector.plan.size;
        match (frame.kind, self.expecting) {
            (FrameKind::Header, Expecting::Header) => {
                let size = ContentHeader::decode(frame.payload)?.body_size;
                if size != expected_size as u64 {
                    return Err(Error::Check(format!("a body has {size} bytes, and --size is {expected_size}")));
                }
                self.expecting = Expecting::Body;
            }
            (FrameKind::Body, Expecting::Body) => self.handle_body(frame.payload, inspector)?,
            (kind, _) => return Err(Error::Protocol(format!("a {kind:?} frame is out of place"))),
        }
        if self.body_offset == expected_size {
            self.finish(inspector, output);
        }
        Ok(())
    }

    #[inline]
    fn handle_body(&mut self, piece: &[u8], inspector: &mut Inspector<'_>) -> Result<(), Error> {
        let (size, start) = (inspector.plan.size, self.body_offset);
        self.body_offset += piece.len();
        if self.body_offset > size {
            return Err(Error::Protocol("a body is longer than its header says".into()));
        }
        let mut skip = 0;
        if start == 0 && size >= STAMP_BYTES && !self.requeue {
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

    #[inline]
    fn finish(&mut self, inspector: &mut Inspector<'_>, output: &mut Vec<u8>) {
        self.expecting = Expecting::Method;
        inspector.delivered += u64::from(!self.requeue);
        // The stamps of a backlog are on the clock of the process that filled it.
        if let Some(stamp) = self.sample
            && inspector.plan.mode != Mode::Drain
        {
            inspector.meter.record_latency(inspector.read_at_micros.wrapping_sub(stamp.sent_at_micros));
        }
        let verdict = if self.requeue { Some(Verdict::Reject { requeue: true }) } else { inspector.plan.verdict };
        if let Some(verdict) = verdict {
            encode::settle(output, CHANNEL, Settle { delivery_tag: self.tag, multiple: false, verdict });
        }
    }
}
