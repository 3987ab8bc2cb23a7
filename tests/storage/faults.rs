//! Makes a broker's reads, writes and syncs fail, wait or kill it, through the library in `faults.c`. It needs no privileges.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use leveret_tests::Broker;
use rustix::io::Errno;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Call {
    Read,
    Write,
    Sync,
    /// A write or a sync.
    Any,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Action {
    Fail(Errno),
    /// Until the fault is lifted.
    Hold,
    Kill,
}

pub(crate) struct Faults {
    rule: PathBuf,
}

impl Faults {
    /// Takes effect at the broker's next start.
    pub(crate) fn install(broker: &mut Broker) -> Self {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/storage/faults.c");
        let library = broker.scratch("faults.so");
        let compiled = Command::new("cc").args(["-shared", "-fPIC", source, "-ldl", "-o"]).arg(&library).status();
        assert!(compiled.expect("these tests need a C compiler, `cc`").success());
        let rule = broker.scratch("fault-rule");
        broker.environment.extend([("LD_PRELOAD", library.into()), ("FAULT_RULE", rule.clone().into())]);
        Self { rule }
    }

    /// Applies to paths in the data directory that start with `file`, once the process has made `let_by` such calls.
    pub(crate) fn inject(&self, call: Call, file: &str, let_by: u32, action: Action) {
        let action = match action {
            Action::Fail(errno) => errno.raw_os_error(),
            Action::Hold => 0,
            Action::Kill => -1,
        };
        let draft = self.rule.with_extension("new");
        let call = format!("{call:?}").to_lowercase();
        fs::write(&draft, format!("{call} /data/{file} {let_by} {action}")).unwrap();
        fs::rename(draft, &self.rule).unwrap();
    }

    pub(crate) fn lift(&self) {
        fs::remove_file(&self.rule).unwrap();
    }
}

pub(crate) fn has_struck(broker: &Broker) -> bool {
    broker.log().contains("injected fault")
}
