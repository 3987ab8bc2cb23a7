//! The one account for memory. Whatever a client can make the broker hold is charged to it.
//!
//! Whoever needs memory that is not there makes a [`Claim`], and claims are granted in order. Waiting cannot deadlock,
//! because a claim waits only for memory that comes back without the claimant's help: what is in transit moves to disk
//! when its client stalls, and every other use has a share of its own, in which a claim that is alone always fits.

mod claim;
#[cfg(test)]
mod tests;
mod uses;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Waker;

use parking_lot::Mutex;

pub use self::claim::Claim;
pub use self::uses::MemoryUse;
use self::uses::Rule;

const USES: usize = MemoryUse::ALL.len();
/// Above this much of the memory, as the system measures it, nothing more is let in that can be refused.
const CRITICAL_PERCENT: usize = 85;
/// The shares add up to more than the whole. Above this much in charges, each use is served one claim at a time.
const CROWDED_PERCENT: usize = 75;
/// What is kept or lasting has to stay clear of the alarm, which could not get it back. Kept uses make do with less once
/// the two take this much, and a lasting use counts the kept ones beyond [`KEPT_ASIDE_PERCENT`] against its own limit.
const IMMOVABLE_PERCENT: usize = 40;
const KEPT_ASIDE_PERCENT: usize = 10;
/// Above this, not even the few items are kept that each holder is otherwise sure of.
const OVERDRAWN_PERCENT: usize = 45;

/// A message above this size is charged before it is allocated. Smaller ones are charged in batches.
pub const LARGE_MESSAGE_BYTES: usize = 32 << 10;

/// A charge that cannot be made, and that waiting would not help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not enough memory: {needed} bytes do not fit in the share '{}' ({limit} bytes) of memory_total", purpose.name())]
pub struct OutOfMemory {
    purpose: MemoryUse,
    needed: usize,
    limit: usize,
}

/// On a cache line of its own, because different threads count different things.
#[derive(Default)]
#[repr(align(64))]
struct Counter(AtomicUsize);

struct Waiter {
    bytes: usize,
    waker: Option<Waker>,
}

/// For each use, the claims that wait, by their tickets.
#[derive(Default)]
struct Waiters {
    by_use: [BTreeMap<u64, Waiter>; USES],
    next_ticket: u64,
}

/// What a broker's memory is used for, and how much more there is room for.
pub struct Account {
    total_bytes: usize,
    used: [Counter; USES],
    waiters: Mutex<Waiters>,
    /// A bit for each use that has waiters.
    awaited: AtomicUsize,
    times_refused: [AtomicUsize; USES],
    is_alarmed: AtomicBool,
    resident_bytes: AtomicUsize,
}

impl Account {
    /// For a machine or a container of this size.
    pub fn new(total_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            total_bytes,
            used: Default::default(),
            waiters: Mutex::default(),
            awaited: 0.into(),
            times_refused: Default::default(),
            is_alarmed: false.into(),
            resident_bytes: 0.into(),
        })
    }

    /// The memory that it shares out.
    pub fn total_bytes(&self) -> usize {
        self.total_bytes
    }

    /// What is charged for one use.
    #[inline]
    pub fn used(&self, purpose: MemoryUse) -> usize {
        self.used[purpose as usize].0.load(SeqCst)
    }

    #[inline]
    fn percent(&self, percent: usize) -> usize {
        self.total_bytes / 100 * percent
    }

    #[inline]
    fn used_under(&self, has_rule: impl Fn(Rule) -> bool) -> usize {
        let uses = MemoryUse::ALL.into_iter().filter(|(purpose, _)| has_rule(purpose.rule()));
        uses.map(|(purpose, _)| self.used(purpose)).sum()
    }

    /// The limit that applies to a use. Some uses have one limit between them.
    #[inline]
    pub fn limit(&self, purpose: MemoryUse) -> usize {
        match purpose.rule() {
            Rule::InTransit => self.transit_limit(),
            Rule::OneIn(parts) => self.total_bytes / parts,
            Rule::Kept(parts) => {
                let others = self.immovable().saturating_sub(self.used(purpose));
                let share = self.total_bytes / parts;
                self.percent(IMMOVABLE_PERCENT).saturating_sub(others).clamp(share / 8, share)
            }
            Rule::Lasting(percent) => {
                let kept = self.used_under(|rule| matches!(rule, Rule::Kept(_)));
                self.percent(percent).saturating_sub(kept.saturating_sub(self.percent(KEPT_ASIDE_PERCENT)))
            }
        }
    }

    #[inline]
    fn immovable(&self) -> usize {
        self.used_under(|rule| matches!(rule, Rule::Kept(_) | Rule::Lasting(_)))
    }

    /// Whether so many holders have each gone a little over a full share that none may do so any more.
    pub fn is_overdrawn(&self) -> bool {
        self.immovable() >= self.percent(OVERDRAWN_PERCENT)
    }

    /// Messages in transit make do with less when the other uses take much.
    fn transit_limit(&self) -> usize {
        let left = (self.total_bytes / 2).saturating_sub(self.used_under(|rule| rule != Rule::InTransit));
        left.clamp(self.total_bytes / 8, self.total_bytes / 4)
    }

    /// What counts towards [`Self::limit`].
    #[inline]
    fn used_of_limit(&self, purpose: MemoryUse) -> usize {
        match purpose.rule() {
            Rule::InTransit => self.used_under(|rule| rule == Rule::InTransit),
            Rule::OneIn(_) | Rule::Kept(_) => self.used(purpose),
            Rule::Lasting(_) => self.used_under(|rule| matches!(rule, Rule::Lasting(_))),
        }
    }

    /// What is left under the use's limit.
    #[inline]
    pub fn room(&self, purpose: MemoryUse) -> usize {
        self.limit(purpose).saturating_sub(self.used_of_limit(purpose))
    }

    /// Whether the use has reached its limit.
    #[inline]
    pub fn is_full(&self, purpose: MemoryUse) -> bool {
        self.room(purpose) == 0
    }

    /// Whether a claim for this use is waiting.
    #[inline]
    pub fn is_awaited(&self, purpose: MemoryUse) -> bool {
        self.awaited.load(SeqCst) & 1 << purpose as usize != 0
    }

    /// How often a charge for this use has been refused.
    pub fn times_refused(&self, purpose: MemoryUse) -> usize {
        self.times_refused[purpose as usize].load(Relaxed)
    }

    /// Whether connections are to keep as little in transit as they can, and move what a stalled client holds to disk.
    #[inline]
    pub fn is_short(&self) -> bool {
        self.is_awaited(MemoryUse::LargeMessages)
            || self.is_alarmed()
            || self.used(MemoryUse::Deliveries) > self.total_bytes / 16
    }

    #[inline]
    pub(crate) fn is_alarmed(&self) -> bool {
        self.is_alarmed.load(Relaxed)
    }

    /// Takes the system's own measurement, which also covers what the charges miss.
    pub(crate) fn note_resident(&self, bytes: usize, is_alarmed: bool) {
        self.is_alarmed.store(is_alarmed, Relaxed);
        self.resident_bytes.store(bytes, Relaxed);
        self.grant();
    }

    fn would_be_critical(&self, bytes: usize) -> bool {
        self.resident_bytes.load(Relaxed) + bytes > self.percent(CRITICAL_PERCENT)
    }

    fn would_be_crowded(&self, bytes: usize) -> bool {
        self.used_under(|_| true) + bytes > self.percent(CROWDED_PERCENT)
    }

    /// The last one that is let in may pass the limit. So the limit never turns away what is large for good.
    fn fits(&self, purpose: MemoryUse, bytes: usize) -> bool {
        match purpose.rule() {
            Rule::InTransit => !self.is_full(purpose),
            _ if purpose.can_be_refused() && (self.would_be_critical(bytes) || self.would_be_crowded(bytes)) => false,
            Rule::OneIn(_) | Rule::Kept(_) => {
                self.used(purpose) == 0 || bytes <= self.room(purpose) && !self.would_be_crowded(bytes)
            }
            Rule::Lasting(_) => bytes <= self.room(purpose),
        }
    }

    /// Refuses what is too large for this machine, even if it is alone.
    #[inline]
    pub fn require_possible(&self, purpose: MemoryUse, bytes: usize) -> Result<(), OutOfMemory> {
        let limit = self.total_bytes / 4;
        if bytes <= limit { Ok(()) } else { Err(OutOfMemory { purpose, needed: bytes, limit }) }
    }

    /// A charge of nothing yet.
    pub fn open(self: &Arc<Self>, purpose: MemoryUse) -> Charge {
        Charge { account: self.clone(), purpose, bytes: 0 }
    }

    /// Charges for memory that is in use already, or that something else bounds.
    pub fn charge(self: &Arc<Self>, purpose: MemoryUse, bytes: usize) -> Charge {
        let mut charge = self.open(purpose);
        charge.resize(bytes);
        charge
    }

    /// Charges if there is room now, and nobody is waiting for it.
    pub fn try_charge(self: &Arc<Self>, purpose: MemoryUse, bytes: usize) -> Result<Charge, OutOfMemory> {
        let mut charge = self.open(purpose);
        charge.try_grow(bytes).map(|()| charge)
    }

    /// Joins the line for a charge.
    pub fn claim(self: &Arc<Self>, purpose: MemoryUse, bytes: usize) -> Claim {
        let mut waiters = self.waiters.lock();
        let ticket = waiters.next_ticket;
        waiters.next_ticket += 1;
        waiters.by_use[purpose as usize].insert(ticket, Waiter { bytes, waker: None });
        self.awaited.fetch_or(1 << purpose as usize, SeqCst);
        drop(waiters);
        self.grant();
        Claim::new(self.open(purpose), ticket, bytes)
    }

    /// Grants the claims at the front of each line, for as long as they fit.
    #[cold]
    fn grant(&self) {
        let mut wakers = Vec::new();
        let mut waiters = self.waiters.lock();
        for ((purpose, _), line) in MemoryUse::ALL.into_iter().zip(&mut waiters.by_use) {
            while let Some(first) = line.first_entry().filter(|first| self.fits(purpose, first.get().bytes)) {
                let Waiter { bytes, waker } = first.remove();
                self.used[purpose as usize].0.fetch_add(bytes, SeqCst);
                wakers.extend(waker);
            }
            if line.is_empty() && self.is_awaited(purpose) {
                self.awaited.fetch_and(!(1 << purpose as usize), SeqCst);
            }
        }
        drop(waiters);
        for waker in wakers {
            waker.wake();
        }
    }

    /// For an owner that keeps count of its own charge.
    #[inline]
    pub(crate) fn replace(&self, purpose: MemoryUse, old_bytes: usize, new_bytes: usize) {
        let used = &self.used[purpose as usize].0;
        if new_bytes > old_bytes {
            used.fetch_add(new_bytes - old_bytes, SeqCst);
        } else if new_bytes < old_bytes {
            let before = used.fetch_sub(old_bytes - new_bytes, SeqCst);
            debug_assert!(before >= old_bytes - new_bytes, "no more is given back than was charged");
            // The room for large messages depends on every use, and any other room mostly on its own.
            // `note_resident` sees to the rest.
            if self.awaited.load(SeqCst) & (1 << purpose as usize | 1 << MemoryUse::LargeMessages as usize) != 0 {
                self.grant();
            }
        }
    }
}

/// Memory that counts in an [`Account`] until this is dropped.
pub struct Charge {
    account: Arc<Account>,
    purpose: MemoryUse,
    bytes: usize,
}

impl Charge {
    /// The account that it is in.
    #[inline]
    pub fn account(&self) -> &Arc<Account> {
        &self.account
    }

    /// Its size.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Follows what its owner holds, whether or not there is room.
    #[inline]
    pub fn resize(&mut self, bytes: usize) {
        self.account.replace(self.purpose, std::mem::replace(&mut self.bytes, bytes), bytes);
    }

    /// Adds to it if there is room now, and nobody is waiting for it.
    pub fn try_grow(&mut self, bytes: usize) -> Result<(), OutOfMemory> {
        let Self { account, purpose, .. } = &*self;
        if account.is_awaited(*purpose) || !account.fits(*purpose, bytes) {
            account.times_refused[*purpose as usize].fetch_add(1, Relaxed);
            return Err(OutOfMemory { purpose: *purpose, needed: bytes, limit: account.limit(*purpose) });
        }
        self.resize(self.bytes + bytes);
        Ok(())
    }

    /// Takes over all of another charge for the same use.
    #[inline]
    pub fn take_from(&mut self, other: &mut Self) {
        debug_assert_eq!(self.purpose, other.purpose);
        self.bytes += std::mem::take(&mut other.bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(0);
    }
}
