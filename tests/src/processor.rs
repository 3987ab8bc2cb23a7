//! The processor time of a broker. Unlike the wall clock, it does not run on while a busy machine does something else.

use std::mem::MaybeUninit;
use std::time::Duration;

use rustix::process::Pid;

/// The time that all the threads of one process have used.
#[derive(Clone, Copy)]
pub struct ProcessorClock(libc::clockid_t);

#[expect(unsafe_code, reason = "no safe wrapper reads another process's clock")]
impl ProcessorClock {
    pub(crate) fn of(process: Pid) -> Self {
        let mut clock = 0;
        // SAFETY: it only writes to `clock`.
        assert_eq!(unsafe { libc::clock_getcpuclockid(process.as_raw_pid(), &mut clock) }, 0, "the broker is alive");
        Self(clock)
    }

    /// Panics if the process has gone.
    pub fn now(self) -> Duration {
        let mut time = MaybeUninit::uninit();
        // SAFETY: it only writes to `time`, and has filled that if it succeeds.
        let time = unsafe {
            assert_eq!(libc::clock_gettime(self.0, time.as_mut_ptr()), 0, "the broker is alive");
            time.assume_init()
        };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    /// How much the process has used during `work`.
    pub fn measure<T>(self, work: impl FnOnce() -> T) -> (Duration, T) {
        let before = self.now();
        let outcome = work();
        (self.now() - before, outcome)
    }

    /// Like [`Self::measure`], less the time in which this thread was ready, and had no core to notice an answer on.
    pub fn measure_wait<T>(self, wait: impl FnOnce() -> T) -> (Duration, T) {
        let before = time_without_a_core();
        let (used, outcome) = self.measure(wait);
        (used.saturating_sub(time_without_a_core() - before), outcome)
    }
}

fn time_without_a_core() -> Duration {
    let figures = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    Duration::from_nanos(figures.split_whitespace().nth(1).and_then(|nanos| nanos.parse().ok()).unwrap_or(0))
}
