//! Flipped bits and truncated files. No wrong body is delivered, and nothing is dropped in silence.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use leveret_tests::{Broker, PERSISTENT, body, files_under};

use crate::{broker, find, numbers, seeded, setting};

const QUEUE: &str = "orders";
const MESSAGES: u64 = 64;
/// These are too many to do without a file, and too small to be worth a read of their own.
const COPIED: Range<u64> = 0..40;
const REFERRED_TO: Range<u64> = 40..52;
const JOURNALLED: Range<u64> = 52..MESSAGES;
const BODY_BYTES: usize = 200;
const LARGE_BODY_BYTES: usize = 4000;
const BLOCK_BYTES: usize = 4096;

type Files = BTreeMap<PathBuf, Vec<u8>>;

#[derive(Clone, Copy, Debug)]
enum Harm {
    Flip { offset: usize, bit: u8 },
    Truncate { len: usize },
}

fn read_files(broker: &Broker) -> Files {
    files_under(&broker.data_dir).into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn body_of(number: u64) -> Vec<u8> {
    body::make(0, number, if REFERRED_TO.contains(&number) { LARGE_BODY_BYTES } else { BODY_BYTES })
}

/// A stopped broker, and its data directory as it should be.
struct Subject {
    broker: Broker,
    intact: Files,
}

impl Subject {
    /// Some messages are copied to a segment, and it refers to others. If `end` is a kill, the rest are in the journal
    /// alone, a batch each.
    fn new(end: fn(&mut Broker)) -> Self {
        let mut broker = broker();
        let mut client = broker.start();
        client.declare(QUEUE).unwrap();
        client.fill(QUEUE, &PERSISTENT, COPIED, BODY_BYTES).unwrap();
        broker.stop();
        broker.start().fill(QUEUE, &PERSISTENT, REFERRED_TO, LARGE_BODY_BYTES).unwrap();
        broker.stop();
        let mut client = broker.start();
        for number in JOURNALLED {
            client.fill(QUEUE, &PERSISTENT, number..number + 1, BODY_BYTES).unwrap();
        }
        // Damage to the very last batch looks like a torn write. An idle broker soon adds an empty one.
        client.declare("last").unwrap();
        drop(client);
        end(&mut broker);
        Self { intact: read_files(&broker), broker }
    }

    /// The file that has this message, and where.
    fn place_of(&self, number: u64, folder: &str) -> (PathBuf, usize) {
        let body = body_of(number);
        let prefix = self.broker.data_dir.join(folder);
        let mut files =
            self.intact.iter().filter(|(path, _)| path.to_str().unwrap().starts_with(prefix.to_str().unwrap()));
        files.find_map(|(path, bytes)| Some((path.clone(), find(bytes, &body)?))).expect("the message is there")
    }

    /// Puts the directory back with one file harmed, and returns its contents.
    fn restore_with(&self, path: &PathBuf, harm: Harm) -> Files {
        let mut files = self.intact.clone();
        let bytes = files.get_mut(path).unwrap();
        match harm {
            Harm::Flip { offset, bit } => bytes[offset] ^= 1 << bit,
            Harm::Truncate { len } => bytes.truncate(len),
        }
        fs::remove_dir_all(&self.broker.data_dir).unwrap();
        for folder in ["journal", "bodies", "segments"] {
            fs::create_dir_all(self.broker.data_dir.join(folder)).unwrap();
        }
        for (path, bytes) in &files {
            fs::write(path, bytes).unwrap();
        }
        files
    }

    /// Drains and kills the running broker. Returns the numbers that did not come.
    fn lost(&mut self) -> Vec<u64> {
        let delivered = numbers(&self.broker.connect().drain(QUEUE).unwrap());
        self.broker.kill();
        assert!(delivered.is_sorted_by(|a, b| a < b) && delivered.last() < Some(&MESSAGES), "delivered {delivered:?}");
        (0..MESSAGES).filter(|number| !delivered.contains(number)).collect()
    }

    /// Holds the broker and `leveret check` to their promises, and says how it went.
    fn trial(&mut self, path: &PathBuf, harm: Harm) -> Outcome {
        println!("{}: {harm:?}", path.display());
        let harmed = self.restore_with(path, harm);
        let naming = format!("{} is damaged at byte ", path.display());
        let (code, report) = self.broker.check(&[]);
        assert!(read_files(&self.broker) == harmed, "check changed the directory");
        let is_reported = code == Some(1) && report.contains(&naming);
        assert!(is_reported || code == Some(0), "check ended with {code:?}: {report}");

        let is_refused = self.broker.try_start().inspect_err(|status| assert_eq!(status.code(), Some(1))).is_err();
        if is_refused {
            assert!(is_reported && self.broker.log().contains(&naming), "check said: {report}");
            if !path.parent().unwrap().ends_with("journal") {
                return Outcome::Refused;
            }
            let (code, report) = self.broker.check(&["--salvage"]);
            assert!(code == Some(0) && report.contains(&naming), "salvage ended with {code:?}: {report}");
            self.broker.start();
        }
        let lost = self.lost();
        if lost.is_empty() && !is_reported {
            return Outcome::Harmless;
        }
        assert!(is_reported, "{lost:?} are lost, and check said: {report}");
        assert!(is_refused || self.broker.log().contains(&naming), "{lost:?} are lost, and the log does not say so");
        let copies = files_under(&self.broker.data_dir.join("damaged"));
        // The journal's current file goes on growing.
        let used = &harmed[path][..harmed[path].iter().rposition(|byte| *byte != 0).unwrap_or(0)];
        assert!(copies.iter().any(|copy| fs::read(copy).unwrap().starts_with(used)), "no copy was kept");

        // Of the messages whose bodies are whole, only one can have shared a record or batch with the harm.
        // A record of references is the exception.
        let is_whole = |number: &&u64| find(&harmed[path], &body_of(**number)).is_some();
        let was_there = |number: &u64| find(&self.intact[path], &body_of(*number)).is_some();
        let has_references = path.parent().unwrap().ends_with("segments") && !was_there(&COPIED.start);
        let is_as_little_as_can_be = lost.iter().all(was_there) && lost.iter().filter(is_whole).count() <= 1;
        assert!(
            is_as_little_as_can_be || has_references && lost.iter().all(|number| *number >= COPIED.end),
            "{lost:?} are lost"
        );
        if is_refused { Outcome::Salvaged { lost } } else { Outcome::Logged { lost } }
    }
}

#[derive(Debug, PartialEq)]
enum Outcome {
    Harmless,
    Refused,
    Salvaged { lost: Vec<u64> },
    Logged { lost: Vec<u64> },
}

fn harm_every_file(end: fn(&mut Broker)) {
    let mut subject = Subject::new(end);
    let mut rng = seeded();
    let mut outcomes = BTreeMap::<_, u32>::new();
    for (path, bytes) in subject.intact.clone() {
        // Much of each file is padding, where harm proves little. The reserve is nothing else.
        let used: Vec<_> = (0..bytes.len()).filter(|&offset| bytes[offset] != 0).collect();
        for trial in 0..setting("LEVERET_DAMAGE_TRIALS", 4) {
            let offset = rng.choice(&used).copied().unwrap_or(bytes.len() / 2);
            let harm = match trial % 4 {
                0 => Harm::Truncate { len: offset },
                1 => Harm::Truncate { len: offset - offset % BLOCK_BYTES },
                _ => Harm::Flip { offset, bit: rng.u8(..8) },
            };
            let outcome = format!("{:?}", subject.trial(&path, harm));
            *outcomes.entry(outcome.split(' ').next().unwrap().to_owned()).or_default() += 1;
        }
    }
    println!("outcomes: {outcomes:?}");
}

#[test]
fn random_damage_after_a_kill() {
    harm_every_file(Broker::kill);
}

#[test]
fn random_damage_after_a_clean_stop() {
    harm_every_file(Broker::stop);
}

#[test]
fn damaged_journal_is_refused_until_salvaged_and_then_gives_the_rest() {
    let mut subject = Subject::new(Broker::kill);
    let (path, offset) = subject.place_of(57, "journal");
    assert_eq!(subject.trial(&path, Harm::Flip { offset, bit: 0 }), Outcome::Salvaged { lost: vec![57] });
}

#[test]
fn journal_cut_between_any_two_batches_is_refused() {
    let mut subject = Subject::new(Broker::kill);
    for number in JOURNALLED {
        let (path, offset) = subject.place_of(number, "journal");
        let outcome = subject.trial(&path, Harm::Truncate { len: offset - offset % BLOCK_BYTES });
        assert_eq!(outcome, Outcome::Salvaged { lost: (number..MESSAGES).collect() });
    }
}

#[test]
fn damaged_body_costs_one_message_which_is_back_with_the_intact_file() {
    let mut subject = Subject::new(Broker::stop);
    for (number, folder) in [(5, "segments"), (45, "journal")] {
        let (path, offset) = subject.place_of(number, folder);
        assert_eq!(subject.trial(&path, Harm::Flip { offset, bit: 0 }), Outcome::Logged { lost: vec![number] });
        subject.broker.start().drain(QUEUE).unwrap();
        subject.broker.stop();

        // The journal has grown since, so only the damaged byte is put back there.
        let mut bytes = fs::read(&path).unwrap();
        bytes[offset] = subject.intact[&path][offset];
        fs::write(&path, bytes).unwrap();
        assert_eq!(numbers(&subject.broker.start().drain(QUEUE).unwrap()), [number]);
        subject.broker.stop();
    }
}

#[test]
fn each_damaged_segment_gets_a_copy_of_its_own() {
    let mut broker = broker();
    for incident in 1..=2 {
        let mut client = broker.start();
        client.declare(QUEUE).unwrap();
        client.fill(QUEUE, &PERSISTENT, COPIED, BODY_BYTES).unwrap();
        drop(client);
        broker.stop();
        let [segment] = &files_under(&broker.data_dir.join("segments"))[..] else { panic!("expected one segment") };
        fs::File::options().write(true).open(segment).unwrap().set_len(BODY_BYTES as u64 * 2).unwrap();

        assert_eq!(numbers(&broker.start().drain(QUEUE).unwrap()), [0]);
        broker.stop();
        assert_eq!(broker.check(&[]).0, Some(1));
        assert_eq!(broker.check(&["--salvage"]).0, Some(0));
        assert_eq!(files_under(&broker.data_dir.join("damaged")).len(), incident);
    }
}

#[test]
fn newer_format_is_refused_untouched() {
    let Subject { mut broker, .. } = Subject::new(Broker::kill);
    fs::write(broker.data_dir.join("format"), "Leveret data format 99\n").unwrap();
    let before = read_files(&broker);
    assert_eq!(broker.try_start().map_err(|status| status.code()), Err(Some(1)));
    assert!(broker.log().contains("has format 99"));
    for flags in [&[][..], &["--salvage"]] {
        let (code, report) = broker.check(flags);
        assert!(code == Some(1) && report.contains("has format 99"), "{report}");
    }
    assert!(read_files(&broker) == before);
}
