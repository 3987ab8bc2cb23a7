//! Getting freed memory back to the system.
//!
//! The allocator keeps some for each thread and some for all, and gives it back only when it is called. So an idle broker
//! has to call it, or the memory alarm would stay raised with nothing in use.

use std::cell::Cell;
use std::ffi::c_long;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// A block that takes this part of the memory goes back to the system as soon as it is freed.
const LARGE_BLOCKS: u64 = 256;

/// Messages are allocated on one thread and often freed on another, in bursts. See `docs/architecture.md`.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How often threads have been asked to give back what they keep.
static REQUESTS: AtomicU32 = AtomicU32::new(0);

thread_local!(static ANSWERED: Cell<u32> = const { Cell::new(0) });

/// On a small machine, even a few large blocks that are free and not yet given back would matter.
pub(crate) fn suit_to(memory_total: u64) {
    let option = mimalloc::sys::mi_option_arena_purge_immediate_size;
    let kibibytes = (memory_total / LARGE_BLOCKS / 1024).try_into().unwrap_or(c_long::MAX);
    mimalloc::option_set(option, mimalloc::option_get(option).min(kibibytes));
}

/// Gives back what has been free for some seconds, or if it `is_urgent`, all that is free.
pub(crate) fn give_back(is_urgent: bool) {
    REQUESTS.fetch_add(1, Relaxed);
    mimalloc::collect(is_urgent);
}

/// Only a thread itself can pass on what is kept for it. Each that lasts calls this between its steps.
#[inline]
pub(crate) fn pass_on_if_asked() {
    let requests = REQUESTS.load(Relaxed);
    if ANSWERED.replace(requests) != requests {
        mimalloc::collect(false);
    }
}
