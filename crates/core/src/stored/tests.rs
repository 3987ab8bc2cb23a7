//! The bytes of each version. The archives in `tests/fixtures` show the same of whole data directories.

use leveret_store::{Millis, Timestamp};

use super::*;
use crate::model::binding::Binding;
use crate::model::names::Kind;
use crate::model::password::{Hashing, Password};
use crate::model::policy::{Policy, PolicyKind};
use crate::model::queue_spec::{EarlierTtl, QueueRecord};
use crate::model::user_spec::UserSpec;
use crate::model::vhost_spec::VhostSpec;
use crate::stored::keys::Key;
use crate::stored::{Stored, decode};

/// Decodes a value, and checks that it is stored as the same bytes again.
#[track_caller]
fn read<T: Stored>(bytes: &[u8]) -> T {
    let value = decode(bytes).unwrap();
    assert_eq!(encode(&value), bytes);
    value
}

#[test]
fn keys_keep_their_bytes() {
    let binding = Binding {
        source: "s".into(),
        destination_kind: Kind::Exchange,
        destination: "d".into(),
        routing_key: "k".into(),
        arguments: Default::default(),
    };
    let keys: [(_, &[u8]); 2] = [
        (Key::Policy { vhost: "/".into(), kind: PolicyKind::Operator, name: "p".into() }, b"\x05\x01/\x01\x01p"),
        (Key::Binding { vhost: "/".into(), binding }, b"\x08\x01/\x01s\x01\x01d\x01k\x00"),
    ];
    for (key, bytes) in keys {
        assert_eq!(key.remove().0, bytes);
        assert_eq!(Key::decode(bytes).unwrap(), key);
    }
}

#[test]
fn additions_follow_the_bytes_of_version_1() {
    assert!(!read::<VhostSpec>(b"\x01d\0\0\0\0\0").is_protected);
    assert!(read::<VhostSpec>(b"\x01d\0\0\0\0\0\0\x01").is_protected);

    assert_eq!(read::<UserSpec>(b"\0\0\0\0").password, Password::None);
    assert_eq!(read::<UserSpec>(b"\0\0\0\0\0\x02ab").password, Password::Hashed(Hashing::Md5, b"ab".into()));

    assert_eq!(decode::<Policy>(b"\x01p\0\0\x02\0").unwrap().priority, 1.into());
    assert_eq!(read::<Policy>(b"\x01p\0\0\x02\0\0\0\0\0\0\0\0\xe0\x3f").priority, 1.5.into());

    let queue = read::<QueueRecord>(b"\x01q\x01\0\0\0\0\x01\x04\x01bt\x01\x01\x04\0\x01\x04\x01at\x01\x01\x07\x09");
    assert_eq!(queue.earlier_ttls, [EarlierTtl { until: Timestamp::from_millis(7), ttl: Millis::new(9) }]);
    let keys = queue.history.all().map(|arguments| arguments.table().iter().next().map(|(key, _)| key));
    assert_eq!(keys.collect::<Vec<_>>(), [None, Some(&b"a"[..]), Some(b"b")]);
}

#[test]
fn a_value_of_a_later_version_is_refused_and_not_cut_short() {
    assert!(decode::<VhostSpec>(b"\x01d\0\0\0\0\0\x01\x01").is_err());
    assert!(decode::<VhostSpec>(b"\x01d\0\0\0\0\0\0\x01\x01").is_err());
    assert!(decode::<String>(b"\x01x\0").is_err());
}
