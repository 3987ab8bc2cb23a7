//! Damage costs what it has hit, for as long as it lasts.

use super::*;

/// Overwrites a part of each of these entries' payloads in the first file of a folder. Returns that file as it was.
fn damage(fixture: &Fixture, folder: &str, numbers: &[u64]) -> (Box<dyn File>, Vec<u8>) {
    let name = &fixture.disk.list(folder).unwrap()[0];
    let file = fixture.disk.open(&format!("{folder}/{name}"), false).unwrap();
    let mut intact = vec![0; file.size().unwrap() as usize];
    file.read_exact_at(&mut intact, 0).unwrap();
    for number in numbers {
        let payload = payload(*number);
        let offset = intact.windows(payload.stored().len()).position(|bytes| bytes == payload.stored()).unwrap();
        file.write_all_at(b"damage", offset as u64 + 100).unwrap();
    }
    file.sync().unwrap();
    (file, intact)
}

/// With entry 0 unacked, and entries 0 and 10 damaged on disk.
fn damaged(config: Config, folder: &str) -> (Fixture, Box<dyn File>, Vec<u8>) {
    let fixture = Fixture::with_config(config);
    fixture.push(200, true);
    fixture.take(true);
    fixture.spill();
    fixture.store.checkpoint().unwrap();
    let (file, intact) = damage(&fixture, folder, &[0, 10]);
    fixture.log().put_back(seq(0));
    assert_eq!(fixture.drain(), [numbers(1..10), numbers(11..200)].concat());
    assert_eq!(fixture.log().ready(), tally(0));
    (fixture, file, intact)
}

#[test]
fn the_entries_are_back_with_the_intact_file() {
    for (config, folder) in [(COPYING, SEGMENTS), (Config { generation_bytes: 16 << 10, ..REFERRING }, JOURNAL)] {
        let (fixture, file, intact) = damaged(config, folder);
        let disk = fixture.disk.clone();
        let fixture = fixture.restart_cleanly();
        assert_eq!(fixture.drain(), []);
        fixture.store.checkpoint().unwrap();
        fixture.store.checkpoint().unwrap();
        fixture.store.close().unwrap();
        drop((fixture, file));

        let name = format!("{folder}/{}", disk.list(folder).unwrap()[0]);
        disk.open(&name, false).unwrap().write_all_at(&intact, 0).unwrap();
        assert_eq!(Fixture::open(disk, true, config).drain(), [0, 10]);
    }
}

#[test]
fn a_file_with_damaged_bodies_is_not_rewritten() {
    let (fixture, ..) = damaged(REFERRING, JOURNAL);
    fixture.come_to_rest();
    assert_eq!(fixture.bytes_in(BODIES), 0);
}

#[test]
fn the_original_of_a_file_mends_its_rewrite() {
    let fixture = Fixture::with_config(REFERRING);
    fixture.push(200, true);
    fixture.spill();
    fixture.store.checkpoint().unwrap();
    let original = format!("{JOURNAL}/{}", fixture.disk.list(JOURNAL).unwrap()[0]);
    let (_, intact) = damage(&fixture, JOURNAL, &[]);
    fixture.take_many(198, false);
    fixture.come_to_rest();
    damage(&fixture, BODIES, &[198]);
    let fixture = fixture.kill();
    assert_eq!(fixture.scan_from(0), [199]);
    fixture.disk.open(&original, true).unwrap().write_all_at(&intact, 0).unwrap();
    assert_eq!(fixture.kill().drain(), [198, 199]);
}

#[test]
fn a_store_that_follows_keeps_its_own_good_copies() {
    let fixture = Fixture::new();
    let mut follower = Follower::of(&fixture);
    fixture.push(100, true);
    fixture.spill();
    damage(&fixture, SEGMENTS, &[10]);
    assert_eq!(fixture.drain().len(), 99);
    fixture.store.checkpoint().unwrap();
    assert_eq!(follower.catch_up(&fixture).drain(), [10]);
}

#[test]
fn a_salvage_gives_the_entries_up_for_good() {
    for (config, folder) in [(COPYING, SEGMENTS), (REFERRING, JOURNAL)] {
        let (fixture, ..) = damaged(config, folder);
        fixture.push(1, true);
        fixture.store.close().unwrap();
        let disk = Arc::new(fixture.disk.duplicate());
        assert!(!check(disk.clone()).unwrap().entry_damage.is_empty());
        assert!(!salvage(disk.clone()).unwrap().is_empty());
        let report = check(disk.clone()).unwrap();
        assert_eq!((report.entry_damage, report.entries), (vec![], vec![(ID, 1)]));
        assert_eq!(Fixture::open(disk.duplicate(), true, config).drain(), [200]);
    }
}
