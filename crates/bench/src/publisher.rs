//! One publishing connection, with its confirms or transactions.

use std::ops::Range;

use leveret_client::amqp::blocking::{CHANNEL, Client, Dialer};
use leveret_client::amqp::{Confirms, EventKind};
use leveret_client::method;
use leveret_codec::methods::tx;
use leveret_codec::{Control, Settle, Verdict};
use rustix::event::{PollFd, PollFlags};

use crate::body::Bodies;
use crate::plan::{Plan, PublishMode};
use crate::ring::{Batch, MAX_WRITE_BYTES, Ring};
use crate::{Error, topology};

pub(crate) struct Publisher {
    client: Client,
    ring: Ring,
    /// The part of the ring that is stamped, and that the socket has not taken yet.
    unwritten: Range<usize>,
    publish_mode: PublishMode,
    sent: u64,
    committed: u64,
    committing: bool,
}

impl Publisher {
    pub(crate) fn connect(dialer: &Dialer, plan: &Plan, bodies: &Bodies, index: usize) -> Result<Self, Error> {
        let mut client = dialer.connect()?;
        match plan.publish_mode {
            PublishMode::None => {}
            PublishMode::Confirms { .. } => {
                client.call(&method!(Confirm, confirm::Select { nowait: false }))?;
            }
            PublishMode::Transactions { .. } => {
                client.call(&method!(Tx, tx::Select {}))?;
            }
        }
        Ok(Self {
            ring: Ring::new(plan, bodies, index, client.connection.frame_max())?,
            client,
            unwritten: 0..0,
            publish_mode: plan.publish_mode,
            sent: 0,
            committed: 0,
            committing: false,
        })
    }

    pub(crate) fn sent(&self) -> u64 {
        self.sent
    }

    /// How many messages are confirmed or committed, or with neither, written.
    pub(crate) fn accepted(&self) -> u64 {
        match self.publish_mode {
            PublishMode::None => self.sent - u64::from(!self.unwritten.is_empty()),
            PublishMode::Confirms { .. } => self.client.connection.confirms(CHANNEL).map_or(0, Confirms::confirmed),
            PublishMode::Transactions { .. } => self.committed,
        }
    }

    /// How many messages it could publish now.
    pub(crate) fn room(&self) -> u64 {
        match self.publish_mode {
            _ if self.committing || !self.unwritten.is_empty() => 0,
            PublishMode::None => u64::MAX,
            PublishMode::Confirms { window: limit } | PublishMode::Transactions { size: limit } => {
                limit - (self.sent - self.accepted())
            }
        }
    }

    /// Sends one batch of at most `most` messages, which must be within its room. Returns how many.
    pub(crate) fn publish(&mut self, most: u64, now_micros: u32) -> Result<u64, Error> {
        let Batch { count, bytes } = self.ring.stamp_batch(self.sent, most, now_micros);
        self.unwritten = bytes;
        self.client.connection.note_published(CHANNEL, count);
        self.sent += count;
        if self.publish_mode == (PublishMode::Transactions { size: self.sent - self.committed }) {
            self.commit();
        }
        self.flush()?;
        Ok(count)
    }

    /// Ends the open transaction, if there is one.
    pub(crate) fn commit(&mut self) {
        if matches!(self.publish_mode, PublishMode::Transactions { .. })
            && !self.committing
            && self.sent > self.committed
        {
            self.client.send(&method!(Tx, tx::Commit {}));
            self.committing = true;
        }
    }

    pub(crate) fn flush(&mut self) -> Result<(), Error> {
        while self.unwritten.len() > MAX_WRITE_BYTES {
            // A commit in the output must wait for the last piece of the message.
            let written = self.client.write_only(&self.ring.bytes()[self.unwritten.start..][..MAX_WRITE_BYTES])?;
            self.unwritten.start += written;
            if written < MAX_WRITE_BYTES {
                return Ok(());
            }
        }
        self.unwritten.start += self.client.write_after(&self.ring.bytes()[self.unwritten.clone()])?;
        Ok(())
    }

    pub(crate) fn receive(&mut self) -> Result<(), Error> {
        loop {
            let more = self.client.read()?;
            while let Some(event) = self.client.connection.next_event()? {
                match event.kind {
                    EventKind::Confirm(Settle { verdict: Verdict::Ack, .. }) => {}
                    EventKind::Confirm(Settle { delivery_tag, .. }) => {
                        return Err(Error::Check(format!("the broker refused publish {delivery_tag} with basic.nack")));
                    }
                    EventKind::Method(reply) if matches!(*reply, Control::Tx(tx::AMQPMethod::CommitOk(_))) => {
                        self.committed = self.sent;
                        self.committing = false;
                    }
                    other => return Err(other.into_error().into()),
                }
            }
            if !more {
                return Ok(());
            }
        }
    }

    pub(crate) fn interest(&self) -> PollFd<'_> {
        self.client.interest(if self.unwritten.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT })
    }

    /// Waits until the broker has read all that was written, which nothing else shows without confirms.
    pub(crate) fn catch_up(&mut self, plan: &Plan) -> Result<(), Error> {
        topology::message_count(&mut self.client, plan.queue_name(0)).map(drop)
    }

    pub(crate) fn close(self) -> Result<(), Error> {
        Ok(self.client.close()?)
    }
}
