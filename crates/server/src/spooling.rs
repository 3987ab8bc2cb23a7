//! Moving a slow client's bytes from memory to disk, no faster than the disk takes them.

use std::task::Waker;

use leveret_core::turn;
use leveret_store::{Backpressure, Spool, Store};

const STEP_BYTES: usize = 64 * 1024;

/// Returns how many bytes it has added. If that is not all, then the turn is spent or `waker` will be woken.
pub(crate) fn spool_some<'a>(
    spool: &mut Spool,
    pieces: impl IntoIterator<Item = &'a [u8]>,
    store: &Store,
    waker: &Waker,
) -> usize {
    let mut moved = 0;
    for step in pieces.into_iter().flat_map(|piece| piece.chunks(STEP_BYTES)) {
        if moved > 0 && turn::is_spent() || store.hold_if_congested(Backpressure::SPOOL, waker) {
            break;
        }
        spool.push(step);
        turn::spend_on_bytes(2 * step.len());
        moved += step.len();
    }
    moved
}
