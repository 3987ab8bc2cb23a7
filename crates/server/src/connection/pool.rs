//! Large buffers belong to the thread. A connection borrows one for a turn, and an idle connection holds none.

use std::cell::RefCell;

/// A buffer of this capacity counts as large.
pub(super) const LARGE_BYTES: usize = 256 * 1024;
/// Contents up to this size are always worth copying out, so that the buffer can go back.
pub(super) const SMALL_BYTES: usize = 4096;
const POOLED_BUFFERS: usize = 4;
const LARGEST_POOLED_BYTES: usize = 2 << 20;

thread_local!(static POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });

/// Moves the contents of `buffer` to a large one, unless it is large already.
pub(super) fn borrow(buffer: &mut Vec<u8>) {
    if buffer.capacity() < LARGE_BYTES {
        let mut large = POOL.with_borrow_mut(Vec::pop).unwrap_or_else(|| Vec::with_capacity(2 * LARGE_BYTES));
        large.extend_from_slice(buffer);
        *buffer = large;
    }
}

/// Leaves `buffer` with just its contents, if it is large and they take less than half of it.
pub(super) fn give_back(buffer: &mut Vec<u8>) {
    if buffer.capacity() >= LARGE_BYTES && buffer.len() < buffer.capacity() / 2 {
        let mut large = std::mem::replace(buffer, buffer.clone());
        large.clear();
        let is_kept = |pool: &Vec<_>| pool.len() < POOLED_BUFFERS && large.capacity() <= LARGEST_POOLED_BYTES;
        if POOL.with_borrow(is_kept) {
            POOL.with_borrow_mut(|pool| pool.push(large));
        }
    }
}
