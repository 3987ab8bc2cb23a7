//! A control group with a memory cap, for as long as the soak runs.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

pub(crate) struct Cgroup(PathBuf);

impl Cgroup {
    /// Creates a group below `parent`, or else below this process's own, whose limits then still apply.
    pub(crate) fn create(parent: Option<PathBuf>, cap_bytes: u64) -> Result<Self, String> {
        let parent = parent.or_else(own_group).ok_or("this process is in no memory control group")?;
        let path = parent.join(format!("leveret-soak-{}", std::process::id()));
        fs::create_dir(&path).map_err(|error| format!("cannot create {}: {error}", path.display()))?;
        let group = Self(path);
        let settings = if group.0.join("memory.max").exists() {
            [("memory.max", cap_bytes), ("memory.swap.max", 0)]
        } else {
            [("memory.limit_in_bytes", cap_bytes), ("memory.swappiness", 0)]
        };
        if !group.0.join(settings[0].0).exists() {
            return Err(format!("{} does not give its children the memory controller", parent.display()));
        }
        for (file, value) in settings.map(|(name, value)| (group.0.join(name), value)) {
            if file.exists() {
                fs::write(&file, value.to_string())
                    .map_err(|error| format!("cannot set {}: {error}", file.display()))?;
            }
        }
        Ok(group)
    }

    /// Joins the group before the broker starts, because it sizes its budgets by the cap.
    pub(crate) fn launcher(&self) -> Vec<OsString> {
        vec!["sh".into(), "-c".into(), r#"echo $$ > "$0" && exec "$@""#.into(), self.0.join("cgroup.procs").into()]
    }
}

fn own_group() -> Option<PathBuf> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let find = |marker, mount| Some(Path::new(mount).join(groups.split_once(marker)?.1.lines().next()?));
    find(":memory:/", "/sys/fs/cgroup/memory").or_else(|| find("0::/", "/sys/fs/cgroup"))
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.0) {
            eprintln!("soak: cannot remove {}: {error}", self.0.display());
        }
    }
}
