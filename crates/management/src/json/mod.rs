//! Reading and writing the API's JSON.

mod lenient;
mod listing;
mod row;
mod tables;

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
pub(crate) use leveret_core::definitions::shown::Shown;
use serde::{Deserialize, Serialize, Serializer};

pub(crate) use self::lenient::{Flag, GivenPriority, Integer, Tags};
pub(crate) use self::row::Row;
pub(crate) use self::tables::{Entries, GivenTable};
use crate::http::{Error, Result};

/// Bytes that are encoded as they are written, with no copy.
pub(crate) struct InBase64<'a>(pub(crate) &'a [u8]);

impl Serialize for InBase64<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_str(&Base64Display::new(self.0, &BASE64_STANDARD))
    }
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    // Serde would also fill a struct from an array, field by field.
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(Error::bad_request("invalid JSON: expected an object"));
    }
    serde_json::from_slice(json).map_err(|error| Error::bad_request(format!("invalid JSON: {error}")))
}
