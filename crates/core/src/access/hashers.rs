//! The threads that compute slow password hashes: up to one for each core, as far as there is memory for them.
//!
//! Names take turns, and each has one thread at most, so a flood of one does not lock the others out. All unknown names
//! count as one.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use crate::model::names::Name;

/// With this many jobs waiting, a further one for a name that is among them is refused at once.
const MOST_WAITING: usize = 8192;

/// Returns whether it has found a password wrong.
pub(super) type Job = Box<dyn FnOnce() -> bool + Send>;

/// The job has not been taken.
#[derive(Debug)]
pub(super) struct Busy;

#[derive(Default)]
struct Line {
    /// The names that have jobs, and no thread.
    turns: VecDeque<Option<Name>>,
    /// Each name that has jobs or a thread, with the jobs that wait.
    jobs: HashMap<Option<Name>, VecDeque<Job>>,
    /// Those of them whose latest password was wrong.
    failing: HashSet<Option<Name>>,
    len: usize,
    threads: usize,
}

impl Line {
    fn push(&mut self, name: Option<Name>, job: Job, most_failing: usize) -> Result<(), Busy> {
        if !self.jobs.contains_key(&name) {
            self.turns.push_back(name.clone());
        } else if self.len >= MOST_WAITING || self.failing.contains(&name) && self.jobs[&name].len() >= most_failing {
            return Err(Busy);
        }
        self.jobs.entry(name).or_default().push_back(job);
        self.len += 1;
        Ok(())
    }

    /// The next job, and whether more of its name wait. [`Self::finish`] must follow.
    fn pop(&mut self) -> Option<(Option<Name>, Job, bool)> {
        let name = self.turns.pop_front()?;
        let jobs = self.jobs.get_mut(&name).expect("a name that has a turn has jobs");
        let job = jobs.pop_front().expect("a name that has a turn has jobs");
        self.len -= 1;
        Some((name, job, !jobs.is_empty()))
    }

    fn finish(&mut self, name: Option<Name>, was_wrong: bool) {
        if was_wrong && !self.jobs[&name].is_empty() {
            self.failing.insert(name.clone());
        } else {
            self.failing.remove(&name);
        }
        if self.jobs[&name].is_empty() {
            self.jobs.remove(&name);
        } else {
            self.turns.push_back(name);
        }
    }
}

pub(super) struct Hashers {
    line: Arc<Mutex<Line>>,
    most_threads: usize,
    /// Each job that waits holds a connection, so a name whose passwords are wrong may have only this many.
    most_failing: usize,
}

fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> std::io::Result<std::thread::JoinHandle<T>> {
    std::thread::Builder::new().name("passwords".into()).spawn(work)
}

/// A thread lasts as long as there is work.
fn work_off(line: &Mutex<Line>) {
    let mut locked = line.lock();
    while let Some((name, job, is_flooded)) = locked.pop() {
        drop(locked);
        let was_wrong = if is_flooded { run_with_low_priority(job) } else { job() };
        locked = line.lock();
        locked.finish(name, was_wrong);
    }
    locked.threads -= 1;
}

/// So that a flood of wrong passwords takes little of a busy core. A thread cannot get its priority back, so this takes
/// one of its own.
fn run_with_low_priority(job: Job) -> bool {
    let thread = spawn(|| {
        // On Linux, this lowers the priority of the calling thread alone.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(10);
        job()
    });
    thread.is_ok_and(|thread| thread.join().unwrap_or(false))
}

impl Hashers {
    pub(super) fn new(most_failing: usize) -> Self {
        Self {
            line: Arc::default(),
            most_threads: std::thread::available_parallelism().map_or(1, NonZero::get),
            most_failing,
        }
    }

    pub(super) fn submit(&self, name: Option<Name>, job: Job) -> Result<(), Busy> {
        let mut line = self.line.lock();
        if line.threads < self.most_threads && !line.jobs.contains_key(&name) {
            let shared = self.line.clone();
            line.threads += usize::from(spawn(move || work_off(&shared)).is_ok());
        }
        if line.threads == 0 { Err(Busy) } else { line.push(name, job, self.most_failing) }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, mpsc};

    use super::*;

    #[test]
    fn a_flood_of_one_name_delays_another_by_one_turn() {
        let mut line = Line::default();
        let order = Arc::new(Mutex::new(Vec::new()));
        for name in ["flood", "flood", "flood", "other"] {
            let order = order.clone();
            line.push(
                Some(name.into()),
                Box::new(move || {
                    order.lock().push(name);
                    true
                }),
                usize::MAX,
            )
            .unwrap();
        }
        while let Some((name, job, _)) = line.pop() {
            line.finish(name, job());
        }
        assert_eq!(*order.lock(), ["flood", "other", "flood", "flood"]);
    }

    #[test]
    fn a_name_has_few_places_in_the_line_only_while_its_passwords_are_wrong() {
        let mut line = Line::default();
        let is_taken = |line: &mut Line| line.push(None, Box::new(|| true), 2).is_ok();
        assert!((0..5).all(|_| is_taken(&mut line)));
        for was_wrong in [true, false] {
            let (name, ..) = line.pop().unwrap();
            line.finish(name, was_wrong);
            assert_eq!(is_taken(&mut line), !was_wrong);
        }
    }

    /// None of the jobs can end unless all are running.
    #[test]
    fn different_names_are_checked_at_once_on_all_cores() {
        let hashers = Hashers { line: Arc::default(), most_threads: 3, most_failing: 1 };
        let all_running = Arc::new(Barrier::new(3));
        let (sender, ended) = mpsc::channel();
        for name in ["a", "b", "c"] {
            let (all_running, sender) = (all_running.clone(), sender.clone());
            hashers.submit(Some(name.into()), Box::new(move || sender.send(all_running.wait()).is_err())).unwrap();
        }
        assert!((0..3).all(|_| ended.recv_timeout(std::time::Duration::from_secs(60)).is_ok()));
    }
}
