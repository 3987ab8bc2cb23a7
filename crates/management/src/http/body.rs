//! Reading a request's body, once there is memory for it and for the work that it asks for.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode, header};
use http_body_util::BodyExt;
use leveret_store::{Account, Charge, MemoryUse, OutOfMemory};
use tokio::time::Instant;

use super::{Error, Result};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// A client may take this long over a large body or answer, even if others are waiting for its memory.
pub const SLOW_CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long a request waits for memory.
const MEMORY_TIMEOUT: Duration = Duration::from_secs(20);
/// The connection's own charge covers a body of this size.
pub(super) const FREE_BYTES: usize = 8 << 10;

/// What a value, and an object that has any, take once they are parsed.
const VALUE_BYTES: usize = 64;
const OBJECT_BYTES: usize = 640;

struct Charged {
    bytes: Vec<u8>,
    _charge: Option<Charge>,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Waits for memory, but not for long.
pub(super) async fn reserve(account: &Arc<Account>, purpose: MemoryUse, bytes: usize) -> Result<Charge> {
    let too_large = |cause: OutOfMemory| Error::new(StatusCode::PAYLOAD_TOO_LARGE, cause.to_string());
    account.require_possible(purpose, bytes).map_err(too_large)?;
    match tokio::time::timeout(MEMORY_TIMEOUT, account.claim(purpose, bytes)).await {
        Ok(charge) => Ok(charge),
        Err(_) => Ok(account.try_charge(purpose, bytes)?),
    }
}

pub(super) async fn read(account: &Arc<Account>, headers: &HeaderMap, mut body: Body, limit: usize) -> Result<Bytes> {
    let too_large = || Error::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the request body is over {limit} bytes"));
    let late = || Error::new(StatusCode::REQUEST_TIMEOUT, "the request body did not arrive whole and in time");
    let announced = headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    if announced > Some(limit as u64) {
        return Err(too_large());
    }
    let most = announced.map_or(limit, |bytes| bytes as usize);
    let mut charge = None;
    if announced > Some(FREE_BYTES as u64) {
        charge = Some(reserve(account, MemoryUse::HttpRequests, most).await?);
    }
    let mut bytes = Vec::with_capacity(announced.map_or(0, |_| most));
    let mut began = Instant::now();
    loop {
        let next = tokio::time::timeout(CHECK_INTERVAL, body.frame()).await;
        if matches!(next, Ok(None)) {
            return Ok(Bytes::from_owner(Charged { bytes, _charge: charge }));
        }
        let is_in_the_way = charge.is_some() && account.is_awaited(MemoryUse::HttpRequests);
        if began.elapsed() > if is_in_the_way { SLOW_CLIENT_TIMEOUT } else { BODY_TIMEOUT } {
            return Err(late());
        }
        let Ok(Some(frame)) = next else { continue };
        let Ok(part) = frame.map_err(|_| late())?.into_data() else { continue };
        if bytes.len() + part.len() > most {
            return Err(too_large());
        }
        // One that has not said its size is taken to be as large as it may be.
        if bytes.len() + part.len() > FREE_BYTES && charge.is_none() {
            charge = Some(reserve(account, MemoryUse::HttpRequests, most.min(account.total_bytes() / 4)).await?);
            began = Instant::now();
        }
        bytes.extend_from_slice(&part);
    }
}

/// About the most that parsing and handling `json` takes. Text is copied a few times, and structure grows far more.
pub(super) fn working_bytes(json: &[u8]) -> usize {
    let mut total = json.len() / 2 * 5;
    let mut previous = b' ';
    let mut bytes = json.iter().copied().filter(|byte| !byte.is_ascii_whitespace());
    while let Some(byte) = bytes.next() {
        match byte {
            b',' | b'[' => total += VALUE_BYTES,
            b'"' => {
                total += if previous == b'{' { OBJECT_BYTES } else { 0 };
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(b'\\') {
                    bytes.next();
                }
            }
            _ => {}
        }
        previous = byte;
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_body_that_does_not_come_gives_its_memory_to_one_that_waits() {
        let account = Account::new(8 << 20);
        let headers = HeaderMap::from_iter([(header::CONTENT_LENGTH, (1 << 20).into())]);
        let stalled = Body::from_stream(futures_util::stream::pending::<std::io::Result<Bytes>>());
        let (stalled, waiting) = tokio::join!(
            biased;
            read(&account, &headers, stalled, 1 << 20),
            read(&account, &headers, vec![0; 1 << 20].into(), 1 << 20)
        );
        assert_eq!(stalled.unwrap_err().status, StatusCode::REQUEST_TIMEOUT);
        assert_eq!(waiting.unwrap().len(), 1 << 20);
    }

    #[test]
    fn structure_counts_for_more_than_text_that_looks_like_it() {
        let extra = |json: &str| working_bytes(json.as_bytes()) - json.len() / 2 * 5;
        assert_eq!(extra(r#"{ "a": [{}, {"b": 1}]}"#), 2 * OBJECT_BYTES + 2 * VALUE_BYTES);
        assert_eq!(extra(r#"{"a": "[{}, {\"b\": 1}] \\", "c": 1}"#), OBJECT_BYTES + VALUE_BYTES);
    }
}
