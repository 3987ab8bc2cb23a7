//! Any text is read as `rabbitmq.conf` or refused, and any value can be read as each kind of value or refused.
#![no_main]

use std::path::{Path, PathBuf};

use leveret_config::conf::{Conf, Files};
use leveret_config::{Failure, Source, key_parts, parse_size};

const MAIN_FILE: &str = "rabbitmq.conf";

/// The input up to its first NUL is the main file. The rest is the text of every other file that is named.
struct InMemory<'a> {
    main: &'a str,
    other: &'a str,
}

impl Files for InMemory<'_> {
    fn read(&self, path: &Path) -> Result<String, Failure> {
        Ok(if path == Path::new(MAIN_FILE) { self.main } else { self.other }.into())
    }

    fn matching(&self, pattern: &Path) -> Result<Vec<PathBuf>, Failure> {
        Ok(vec![pattern.into()])
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (main, other) = text.split_once('\0').unwrap_or((text, ""));
    let files = InMemory { main, other };
    let mut conf = Conf::new(&files);
    let Ok(entries) = conf.add(Path::new(MAIN_FILE)).and_then(|()| conf.entries()) else { return };
    for entry in entries {
        let _ = entry.duration();
        let _ = entry.binary_size::<u64>();
        let _ = entry.limit::<u64>();
        let _ = parse_size(&entry.value);

        // The broker finds every key again under the group that it begins with.
        let group = key_parts(&entry.key).next().unwrap().to_owned();
        let mut source = Source::default();
        source.set(entry);
        assert_eq!(source.take_all(&group).len(), 1);
    }
});
