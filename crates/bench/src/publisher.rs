//! One publishing connection, with its confirms or transactions.

use std::ops::Range;

use leveret_codec::methods::{confirm, tx};
use leveret_codec::{Control, FrameKind, Method, Settle, Verdict};
use rustix::event::PollFd;

use crate::body::Bodies;
use crate::connection::{Broker, Connection, method, unexpected_method};
use crate::number_set::NumberSet;
use crate::plan::{Assurance, Plan};
use crate::ring::{MAX_WRITE_BYTES, Ring};
use crate::{Error, topology};

pub(crate) struct Publisher {
    link: Connection,
    ring: Ring,
    /// The part of the ring that is stamped, and that the socket has not taken yet.
    unwritten: Range<usize>,
    assurance: Assurance,
    sent: u64,
    confirmed: NumberSet,
    committed: u64,
    committing: bool,
}

impl Publisher {
    pub(crate) fn connect(broker: &Broker, plan: &Plan, bodies: &Bodies, index: usize) -> Result<Self, Error> {
        let mut link = broker.connect()?;
        match plan.assurance {
            Assurance::None => {}
            Assurance::Confirms { .. } => _ = link.call(&method!(Confirm, confirm::Select { nowait: false }))?,
            Assurance::Transactions { .. } => _ = link.call(&method!(Tx, tx::Select {}))?,
        }
        Ok(Self {
            ring: Ring::new(plan, bodies, index, link.input.frame_max)?,
            link,
            unwritten: 0..0,
            assurance: plan.assurance,
            sent: 0,
            confirmed: NumberSet::default(),
            committed: 0,
            committing: false,
        })
    }

    pub(crate) fn sent(&self) -> u64 {
        self.sent
    }

    /// How many messages need nothing more from this side.
    pub(crate) fn accepted(&self) -> u64 {
        match self.assurance {
            Assurance::None => self.sent - u64::from(!self.unwritten.is_empty()),
            Assurance::Confirms { .. } => self.confirmed.len(),
            Assurance::Transactions { .. } => self.committed,
        }
    }

    /// How many messages it could publish now.
    pub(crate) fn room(&self) -> u64 {
        match self.assurance {
            _ if self.committing || !self.unwritten.is_empty() => 0,
            Assurance::None => u64::MAX,
            Assurance::Confirms { window: limit } | Assurance::Transactions { size: limit } => {
                limit - (self.sent - self.accepted())
            }
        }
    }

    /// Sends one batch of at most `most` messages, which must be within its room. Returns how many.
    pub(crate) fn publish(&mut self, most: u64, now_micros: u32) -> Result<u64, Error> {
        let count;
        (count, self.unwritten) = self.ring.stamp_batch(self.sent, most, now_micros);
        self.sent += count;
        if self.assurance == (Assurance::Transactions { size: self.sent - self.committed }) {
            self.commit();
        }
        self.flush()?;
        Ok(count)
    }

    /// Ends the open transaction, if there is one.
    pub(crate) fn commit(&mut self) {
        if matches!(self.assurance, Assurance::Transactions { .. }) && !self.committing && self.sent > self.committed {
            self.link.send(&method!(Tx, tx::Commit {}));
            self.committing = true;
        }
    }

    pub(crate) fn flush(&mut self) -> Result<(), Error> {
        while self.unwritten.len() > MAX_WRITE_BYTES {
            // A commit must wait for the last piece of the message.
            let commit = std::mem::take(&mut self.link.output);
            let written = self.link.write(&self.ring.bytes()[self.unwritten.start..][..MAX_WRITE_BYTES])?;
            self.link.output = commit;
            self.unwritten.start += written;
            if written < MAX_WRITE_BYTES {
                return Ok(());
            }
        }
        self.unwritten.start += self.link.write(&self.ring.bytes()[self.unwritten.clone()])?;
        Ok(())
    }

    pub(crate) fn receive(&mut self) -> Result<(), Error> {
        loop {
            let more = self.link.read()?;
            while let Some(frame) = self.link.input.next_frame()? {
                if frame.kind == FrameKind::Heartbeat {
                    continue;
                }
                match Method::decode(frame.payload)? {
                    Method::Settle(settle) => self.handle_confirm(settle)?,
                    Method::Control(reply) if matches!(*reply, Control::Tx(tx::AMQPMethod::CommitOk(_))) => {
                        (self.committed, self.committing) = (self.sent, false);
                    }
                    other => return Err(unexpected_method(&other)),
                }
            }
            if !more {
                return Ok(());
            }
        }
    }

    fn handle_confirm(&mut self, Settle { delivery_tag, multiple, verdict }: Settle) -> Result<(), Error> {
        if verdict != Verdict::Ack {
            return Err(Error::Check(format!("the broker refused publish {delivery_tag} with basic.nack")));
        }
        if !(1..=self.sent).contains(&delivery_tag) {
            return Err(Error::Protocol(format!("it confirmed publish {delivery_tag} of {}", self.sent)));
        }
        if multiple {
            for number in self.confirmed.first_missing()..delivery_tag {
                self.confirmed.insert(number);
            }
        } else if !self.confirmed.insert(delivery_tag - 1) {
            return Err(Error::Protocol(format!("it confirmed publish {delivery_tag} twice")));
        }
        Ok(())
    }

    pub(crate) fn interest(&self) -> PollFd<'_> {
        self.link.interest(true, !self.unwritten.is_empty())
    }

    /// Waits until the broker has read all that was written, which nothing else shows without confirms.
    pub(crate) fn catch_up(&mut self, plan: &Plan) -> Result<(), Error> {
        topology::message_count(&mut self.link, plan.queue_name(0)).map(drop)
    }

    pub(crate) fn close(self) -> Result<(), Error> {
        self.link.close()
    }
}
