//! Bodies that say what they should be: a stamp of series, number and length, repeated.

const STAMP_BYTES: usize = 16;
/// The shortest body. With two stamps, no flipped bit leaves a valid one.
pub const MIN_BYTES: usize = 2 * STAMP_BYTES;

/// The body of `len` bytes that has this number in this series.
pub fn make(series: u32, number: u64, len: usize) -> Vec<u8> {
    assert!(len >= MIN_BYTES);
    let stamp = [&series.to_be_bytes()[..], &number.to_be_bytes(), &(len as u32).to_be_bytes()].concat();
    let mut body = stamp.repeat(len.div_ceil(STAMP_BYTES));
    body.truncate(len);
    body
}

/// The body's number. Panics unless it is, byte for byte, one of this series.
#[track_caller]
pub fn verify(series: u32, body: &[u8]) -> u64 {
    assert!(body.len() >= MIN_BYTES, "a wrong body was delivered: {body:02x?}");
    let number = u64::from_be_bytes(body[4..12].try_into().expect("eight bytes"));
    assert!(body == make(series, number, body.len()), "a wrong body was delivered: {:02x?}", &body[..MIN_BYTES]);
    number
}
