//! The body of a message that is arriving.
//!
//! A large one is charged before it is received. If there is no memory for it, or its client stalls while others need
//! that memory, it waits on disk. Once it is complete, it takes its turn for the memory to be put together in.

use std::task::{Poll, Waker, ready};

use leveret_core::model::message::MessageBuilder;
use leveret_core::turn;
use leveret_store::{Backpressure, Charge, Claim, MemoryUse, Spool, SpoolDamaged, Store, Timestamp};

use crate::spooling::spool_some;

/// A message that needs more than a moment's memory.
pub(super) struct LargeBody {
    body_len: usize,
    contents_len: usize,
    missing: usize,
    began_at: Timestamp,
    state: State,
}

enum State {
    InMemory(Held),
    /// The spool has the start of what is held, and is catching up.
    Leaving(Held, Spool),
    OnDisk(Spool),
    Claiming(Claim, Spool),
    /// The spool has the rest.
    Returning(Held, Spool),
    Taken,
}

struct Held {
    message: MessageBuilder,
    charge: Charge,
}

impl LargeBody {
    /// `message` has none of its body yet, and so takes no memory to speak of.
    pub(super) fn new(message: MessageBuilder, now: Timestamp, store: &Store, waker: &Waker) -> Self {
        let body_len = message.body_len();
        let contents_len = message.received().len() + body_len;
        let state = match store.account().try_charge(MemoryUse::LargeMessages, contents_len) {
            Ok(charge) => State::InMemory(Held { message, charge }),
            Err(_) => {
                let mut spool = Spool::new(store, waker.clone());
                spool.push(message.received());
                State::OnDisk(spool)
            }
        };
        Self { body_len, contents_len, missing: body_len, began_at: now, state }
    }

    pub(super) fn body_len(&self) -> usize {
        self.body_len
    }

    pub(super) fn missing(&self) -> usize {
        self.missing
    }

    pub(super) fn began_at(&self) -> Timestamp {
        self.began_at
    }

    pub(super) fn is_on_disk(&self) -> bool {
        matches!(self.state, State::OnDisk(_))
    }

    pub(super) fn is_leaving(&self) -> bool {
        matches!(self.state, State::Leaving(..))
    }

    /// Returns what that has added to in the store.
    pub(super) fn put(&mut self, part: &[u8]) -> Backpressure {
        self.missing -= part.len();
        match &mut self.state {
            State::InMemory(held) | State::Leaving(held, _) => held.message.put(part),
            State::OnDisk(spool) => return spool.push(part),
            State::Claiming(..) | State::Returning(..) | State::Taken => unreachable!("it is complete"),
        }
        Backpressure::default()
    }

    /// Moves as much to disk as the turn and the disk allow.
    pub(super) fn leave_memory(&mut self, store: &Store, waker: &Waker) {
        let (held, mut spool) = match std::mem::replace(&mut self.state, State::Taken) {
            State::InMemory(held) => (held, Spool::new(store, waker.clone())),
            State::Leaving(held, spool) => (held, spool),
            other => return self.state = other,
        };
        let rest = &held.message.received()[spool.len()..];
        let is_done = spool_some(&mut spool, [rest], store, waker) == rest.len();
        self.state = if is_done { State::OnDisk(spool) } else { State::Leaving(held, spool) };
    }

    /// For one that is complete: gives the message and its charge. If that is pending, then the turn is spent or
    /// `waker` will be woken.
    pub(super) fn poll_take(
        &mut self,
        store: &Store,
        waker: &Waker,
    ) -> Poll<Result<(MessageBuilder, Charge), SpoolDamaged>> {
        loop {
            let granted = match &mut self.state {
                State::Claiming(claim, _) => Some(ready!(claim.poll_granted(waker))),
                State::Returning(held, spool) => {
                    ready!(read_back(spool, &mut held.message))?;
                    None
                }
                _ => None,
            };
            self.state = match (std::mem::replace(&mut self.state, State::Taken), granted) {
                (State::InMemory(held) | State::Leaving(held, _) | State::Returning(held, _), _) => {
                    return Poll::Ready(Ok((held.message, held.charge)));
                }
                (State::OnDisk(spool), _) => {
                    State::Claiming(store.account().claim(MemoryUse::LargeMessages, self.contents_len), spool)
                }
                (State::Claiming(_, spool), Some(charge)) => {
                    let message = MessageBuilder::resume(self.contents_len, self.body_len);
                    State::Returning(Held { message, charge }, spool)
                }
                (State::Claiming(..) | State::Taken, _) => unreachable!("a message is taken once"),
            };
        }
    }
}

fn read_back(spool: &mut Spool, message: &mut MessageBuilder) -> Poll<Result<(), SpoolDamaged>> {
    while !spool.is_empty() {
        ready!(spool.poll_read(|bytes| {
            message.put(bytes);
            turn::spend_on_bytes(2 * bytes.len());
            Poll::Ready(Ok::<_, SpoolDamaged>(bytes.len()))
        }))?;
        if turn::is_spent() && !spool.is_empty() {
            return Poll::Pending;
        }
    }
    Poll::Ready(Ok(()))
}
