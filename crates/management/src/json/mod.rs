//! Reading and writing the API's JSON.

mod lenient;
mod listing;
mod row;
mod tables;

pub(crate) use leveret_core::definitions::shown::Shown;
use serde::Deserialize;

pub(crate) use self::lenient::{Flag, GivenPriority, Integer, Tags};
pub(crate) use self::row::Row;
pub(crate) use self::tables::{Entries, GivenTable};
use crate::http::{Error, Result};

pub(crate) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    // Serde would also fill a struct from an array, field by field.
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(Error::bad_request("invalid JSON: expected an object"));
    }
    serde_json::from_slice(json).map_err(|error| Error::bad_request(format!("invalid JSON: {error}")))
}
