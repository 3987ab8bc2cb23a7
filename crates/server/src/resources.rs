//! What the process has and uses: memory, disk and file descriptors.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use leveret_core::broker::Broker;
use leveret_core::runtime::alarms::Resources;
use leveret_store::MemoryUse;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// At a gigabyte a second, the default disk limit is not used up between two looks.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
/// File descriptors that connections may not take: the store must never fail to open a segment.
const RESERVED_DESCRIPTORS: u64 = 32;

fn read_number(path: impl AsRef<Path>, field: usize) -> Option<u64> {
    std::fs::read_to_string(path).ok()?.split_whitespace().nth(field)?.parse().ok()
}

/// The machine's memory, or the lowest limit of this process's control group and those above it.
pub(crate) fn memory_total() -> u64 {
    memory_total_under(Path::new("/"))
}

fn memory_total_under(root: &Path) -> u64 {
    let groups = std::fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let limits = groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", group] => Some(("sys/fs/cgroup", group, "memory.max")),
        [_, "memory", group] => Some(("sys/fs/cgroup/memory", group, "memory.limit_in_bytes")),
        _ => None,
    });
    let limits = limits.flat_map(|(mount, group, file)| {
        let ancestors = Path::new(group.trim_start_matches('/')).ancestors();
        ancestors.filter_map(move |group| read_number(root.join(mount).join(group).join(file), 0))
    });
    let installed = read_number(root.join("proc/meminfo"), 1).map(|kibibytes| kibibytes * 1024);
    limits.chain(installed).min().unwrap_or(u64::MAX)
}

/// Raises the limit on open files as far as it may go, and returns how many connections that leaves room for.
pub(crate) fn room_for_connections() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |limit| limit.saturating_sub(RESERVED_DESCRIPTORS).max(1) as usize)
}

fn resident_bytes() -> Option<u64> {
    read_number("/proc/self/statm", 1).map(|pages| pages * rustix::param::page_size() as u64)
}

/// Memory that is free goes back first, so that it cannot raise the alarm.
fn memory_in_use(broker: &Broker) -> u64 {
    let Resources { memory_total, memory_limit, .. } = broker.alarms.resources();
    let is_high = resident_bytes() > Some(memory_limit.min(memory_total) / 2);
    crate::allocator::give_back(is_high);
    let charged = || MemoryUse::ALL.iter().map(|(purpose, _)| broker.store().account().used(*purpose) as u64).sum();
    resident_bytes().unwrap_or_else(charged)
}

fn sample(broker: &Broker) {
    let memory_used = memory_in_use(broker);
    let disk_free = broker.store().free_disk_bytes().inspect_err(|error| tracing::debug!(%error));
    broker.update_resources(|resources| {
        resources.memory_used = memory_used;
        resources.disk_owed = broker.store().owed_disk_bytes();
        resources.disk_free = disk_free.unwrap_or(resources.disk_free);
    });
}

/// Samples memory and disk until it is dropped. It has a thread of its own, so that no load can delay an alarm.
pub(crate) struct Watch {
    _stop: mpsc::Sender<()>,
}

impl Watch {
    pub(crate) fn start(broker: Arc<Broker>) -> std::io::Result<Self> {
        sample(&broker);
        let (stop, stopped) = mpsc::channel();
        std::thread::Builder::new().name("resources".into()).spawn(move || {
            while stopped.recv_timeout(SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                sample(&broker);
            }
        })?;
        Ok(Self { _stop: stop })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn total_with(files: &[(&str, &str)]) -> u64 {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [("proc/meminfo", "MemTotal:  1000 kB\n")].iter().chain(files) {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        memory_total_under(root.path())
    }

    #[test]
    fn memory_is_the_lowest_limit_of_the_machine_and_the_control_groups() {
        let unified = ("proc/self/cgroup", "0::/pod/broker\n");
        let limit_file = "sys/fs/cgroup/pod/broker/memory.max";
        assert_eq!(total_with(&[]), 1_024_000);
        assert_eq!(total_with(&[unified, (limit_file, "max\n")]), 1_024_000);
        assert_eq!(total_with(&[unified, (limit_file, "5000\n")]), 5000);
        assert_eq!(total_with(&[unified, (limit_file, "5000\n"), ("sys/fs/cgroup/pod/memory.max", "4000\n")]), 4000);
        let separate = ("proc/self/cgroup", "5:cpu:/other\n4:memory:/broker\n");
        assert_eq!(total_with(&[separate, ("sys/fs/cgroup/memory/broker/memory.limit_in_bytes", "3000\n")]), 3000);
    }
}
