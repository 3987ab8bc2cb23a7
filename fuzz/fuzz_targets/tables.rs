//! Any bytes can be read as a table, and a valid table stays valid when it is copied or converted.
#![no_main]

use leveret_codec::{MAX_NESTING, Table, TableWriter, Value, decode_field_table, encode_field_table};

fn count_values(value: Value<'_>, depth: usize) -> usize {
    let count = |inner| count_values(inner, depth + 1);
    1 + match value {
        _ if depth > MAX_NESTING => 0,
        Value::Table(table) => table.iter().map(|(_, inner)| count(inner)).sum::<usize>(),
        other => other.elements().map(count).sum(),
    }
}

libfuzzer_sys::fuzz_target!(|entries: &[u8]| {
    let table = Table::new(entries);
    let values = count_values(Value::Table(table), 0);
    let converted = decode_field_table(table);
    if !table.is_valid() {
        return;
    }
    assert_eq!(TableWriter::keeping(table, |_| true).as_table().as_bytes(), entries);

    let mut copy = TableWriter::default();
    for (key, value) in table.iter() {
        copy.put(key, value);
    }
    assert!(copy.as_table().is_valid());
    assert_eq!(count_values(Value::Table(copy.as_table()), 0), values);

    if let Some(encoded) = converted.as_ref().and_then(encode_field_table) {
        assert!(Table::new(&encoded).is_valid());
    }
});
