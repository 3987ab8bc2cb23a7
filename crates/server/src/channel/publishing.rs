//! From a channel's batch of messages to the queues, and the returns and confirms that follow.
//!
//! A batch that does not fit in a turn, or that the disk is not ready for, goes on in later turns. So does a large commit.

use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use leveret_codec::methods::tx;
use leveret_codec::{Control, Exception, MethodId, ReplyCode, Settle, Verdict, encode};
use leveret_core::model::publication::Publication;
use leveret_core::runtime::channel::ChannelHandle;
use leveret_core::runtime::counters::Counter;
use leveret_core::session::confirms::Confirm;
use leveret_core::session::messages::Published;
use leveret_core::session::transaction::{Committed, UnfinishedCommit};
use leveret_core::turn;
use leveret_store::{Charge, Position};

use super::content::Progress;
use super::{Channel, Mode, Wait};
use crate::connection::ConnectionContext;

/// The messages that a channel has received, and not yet published.
#[derive(Default)]
pub(super) struct Batch {
    publications: Vec<Publication>,
    /// For the large ones.
    charge: Option<Charge>,
    /// Set from when a flush leaves some of it until the last is published.
    unfinished: Option<Box<Unfinished>>,
}

struct Unfinished {
    /// What it takes of the connection's input.
    bytes: usize,
    /// What the channel is to fail with afterwards.
    failure: Option<Exception>,
}

impl Batch {
    #[inline(always)]
    pub(super) fn push(&mut self, publication: Publication) {
        self.publications.push(publication);
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.publications.is_empty()
    }

    #[inline]
    pub(super) fn is_unfinished(&self) -> bool {
        self.unfinished.is_some()
    }

    pub(super) fn unpublished_bytes(&self) -> usize {
        self.unfinished.as_ref().map_or(0, |unfinished| unfinished.bytes)
    }

    /// Keeps the first failure until an unfinished batch is done. Gives it back if there is none.
    pub(super) fn put_off(&mut self, failure: Exception) -> Option<Exception> {
        let Some(unfinished) = &mut self.unfinished else { return Some(failure) };
        unfinished.failure.get_or_insert(failure);
        None
    }

    #[cold]
    fn leave_unfinished(&mut self, connection: &mut ConnectionContext) {
        if self.unfinished.is_none() {
            let sizes = self.publications.iter().map(|own| own.message.size() + size_of::<Publication>());
            let bytes = sizes.sum::<usize>().saturating_sub(self.charge.as_ref().map_or(0, Charge::bytes));
            self.unfinished = Some(Box::new(Unfinished { bytes, failure: None }));
            connection.unpublished_bytes += bytes;
            connection.publishing_channels += 1;
        }
    }

    /// Returns the failure that was put off.
    #[inline]
    fn finish(&mut self, connection: &mut ConnectionContext) -> Option<Exception> {
        self.publications = Vec::new();
        self.charge = None;
        let unfinished = self.unfinished.take()?;
        connection.unpublished_bytes -= unfinished.bytes;
        connection.publishing_channels -= 1;
        unfinished.failure
    }
}

/// A commit whose messages are on their way to their queues.
pub(super) struct Commit {
    rest: Option<UnfinishedCommit>,
    durable_at: Position,
    is_partial: bool,
}

impl Channel {
    #[inline(always)]
    pub(super) fn handle_progress(
        &mut self,
        progress: Progress,
        connection: &mut ConnectionContext,
    ) -> Result<(), Exception> {
        match progress {
            Progress::Handled => Ok(()),
            Progress::Large => self.take_large_message(connection),
        }
    }

    pub(super) fn take_large_message(&mut self, connection: &mut ConnectionContext) -> Result<(), Exception> {
        let Poll::Ready((publication, mut charge)) = self.content.poll_large(connection)? else {
            self.wait = Some(Wait::LargeMessage);
            return Ok(());
        };
        self.batch.push(publication);
        match &mut self.batch.charge {
            Some(total) => total.take_from(&mut charge),
            None => self.batch.charge = Some(charge),
        }
        Ok(())
    }

    /// If the batch is left unfinished, then the turn is spent or the connection will be woken.
    pub(super) fn flush_publications(&mut self, connection: &mut ConnectionContext) -> Result<(), Exception> {
        let is_quiet = self.batch.publications.len() == 1 && self.batch.charge.is_none();
        while !connection.must_hold_messages(is_quiet) {
            match self.publish_some(connection) {
                Ok(rest) if rest.is_empty() => return self.batch.finish(connection).map_or(Ok(()), Err),
                Ok(rest) => self.batch.publications = rest,
                Err(exception) => {
                    self.batch.finish(connection);
                    // A settlement that followed a failed publish must not stand: the client may rely on their order.
                    self.consuming.undo_settlements();
                    return Err(exception.during(MethodId::PUBLISH));
                }
            }
            if turn::is_spent() {
                break;
            }
        }
        self.batch.leave_unfinished(connection);
        Ok(())
    }

    /// Returns the rest of the batch.
    fn publish_some(&mut self, connection: &mut ConnectionContext) -> Result<Vec<Publication>, Exception> {
        let mut batch = std::mem::take(&mut self.batch.publications);
        let Published { backpressure, added_bytes, rest } = if let Mode::Transactional(transaction) = &mut self.mode {
            transaction.publish(&connection.session, batch)
        } else {
            let can_nack = matches!(self.mode, Mode::Confirming(_));
            let published = connection.session.publish(self.number, &mut batch, can_nack, connection.now);
            self.report_outcomes(&batch, connection);
            published
        };
        connection.note_added(backpressure, added_bytes);
        rest
    }

    /// For a connection that is ending: drops what is unpublished, and the settlements that may have followed it.
    pub(crate) fn abandon_batch(&mut self, connection: &mut ConnectionContext) {
        if !self.batch.is_empty() {
            self.batch.finish(connection);
            self.consuming.undo_settlements();
        }
    }

    /// `tx.commit`, and its answer.
    pub(super) fn commit(&mut self, connection: &mut ConnectionContext) -> Result<(), Exception> {
        let Mode::Transactional(transaction) = &mut self.mode else { return Err(super::methods::not_transactional()) };
        let (committed, rest) = transaction.commit(&connection.session, &mut self.consuming, connection.now);
        let mut commit = Commit { rest, durable_at: Position::default(), is_partial: false };
        self.add_to_commit(&mut commit, committed, connection);
        self.continue_commit(commit, connection)
    }

    fn add_to_commit(&mut self, commit: &mut Commit, committed: Committed, connection: &mut ConnectionContext) {
        let Committed { batch, effects, added_bytes } = committed;
        connection.note_added(effects.backpressure, added_bytes);
        self.report_outcomes(&batch, connection);
        commit.durable_at = commit.durable_at.max(effects.durable_at);
        commit.is_partial |= batch.iter().any(|publication| publication.is_refused);
    }

    pub(super) fn continue_commit(
        &mut self,
        mut commit: Commit,
        connection: &mut ConnectionContext,
    ) -> Result<(), Exception> {
        while let Some(rest) = &commit.rest {
            let must_wait =
                turn::is_spent() || connection.holds_too_many_replies() || connection.must_hold_messages(false);
            let ConnectionContext { session, now, waker, .. } = &*connection;
            match if must_wait { Poll::Pending } else { rest.poll_next(session, self.number, *now, waker) } {
                Poll::Ready(Some(committed)) => self.add_to_commit(&mut commit, committed, connection),
                Poll::Ready(None) => commit.rest = None,
                Poll::Pending => {
                    self.wait = Some(Wait::Commit(commit.into()));
                    return Ok(());
                }
            }
        }
        if commit.is_partial {
            return Err(ReplyCode::PreconditionFailed.because("partial tx completion"));
        }
        self.reply(Control::Tx(tx::AMQPMethod::CommitOk(tx::CommitOk {})), commit.durable_at, connection);
        Ok(())
    }

    /// Returns the mandatory messages that reached no queue, and then confirms what needs no sync.
    fn report_outcomes(&mut self, batch: &[Publication], connection: &mut ConnectionContext) {
        let channel = self.number;
        if let Some(first) = batch.first() {
            tracing::debug!(
                peer = %connection.peer(),
                channel,
                messages = batch.len(),
                unroutable = batch.iter().filter(|publication| !publication.is_routed).count(),
                refused = batch.iter().filter(|publication| publication.is_refused).count(),
                first_exchange = ?String::from_utf8_lossy(first.message.parts().exchange),
                first_routing_key = ?String::from_utf8_lossy(first.message.parts().routing_key),
                "published"
            );
        }
        let mut returned = 0;
        for Publication { message, .. } in batch.iter().filter(|own| own.is_mandatory && !own.is_routed) {
            let parts = message.parts();
            encode::return_unroutable(connection.out(), channel, parts.exchange, parts.routing_key);
            connection.output.put_content(channel, message, &parts, None, connection.frame_max);
            returned += 1;
        }
        let handle = self.consuming.handle();
        handle.counters.add_published(batch, returned);
        if let Mode::Confirming(confirms) = &mut self.mode {
            handle.counters.add(Counter::PublishedWithConfirm, batch.len() as u64);
            confirms.add(batch, |confirm| send_confirm(handle, confirm, connection));
            handle.unconfirmed.store(confirms.unconfirmed(), Relaxed);
        }
    }

    /// Confirms what has become durable.
    pub(crate) fn send_confirms(&mut self, connection: &mut ConnectionContext) {
        if let Mode::Confirming(confirms) = &mut self.mode
            && let Some(confirm) = confirms.take_durable(connection.synced())
        {
            let handle = self.consuming.handle();
            send_confirm(handle, confirm, connection);
            handle.unconfirmed.store(confirms.unconfirmed(), Relaxed);
        }
    }
}

#[inline]
fn send_confirm(channel: &ChannelHandle, confirm: Confirm, connection: &mut ConnectionContext) {
    let Confirm { tag, count, is_ack } = confirm;
    tracing::debug!(peer = %connection.peer(), channel = channel.number, messages = count, is_ack, "confirmed");
    channel.counters.add(Counter::Confirmed, count.into());
    let verdict = if is_ack { Verdict::Ack } else { Verdict::Nack { requeue: false } };
    encode::settle(connection.out(), channel.number, Settle { delivery_tag: tag.0, multiple: count > 1, verdict });
}
