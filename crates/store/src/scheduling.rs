//! Sharing a single core between the threads that serve connections and those that wait for the disk.

use std::sync::LazyLock;
use std::thread;

static HAS_ONE_CORE: LazyLock<bool> =
    LazyLock::new(|| thread::available_parallelism().is_ok_and(|cores| cores.get() == 1));

/// Lets the other threads run, if they have only this core.
///
/// A thread that wakes may otherwise wait until a busy one's time slice is over. The disk would then stand still while
/// a connection works, and the other way round.
pub fn give_way() {
    if *HAS_ONE_CORE {
        thread::yield_now();
    }
}
