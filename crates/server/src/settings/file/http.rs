//! The table `[http]`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;

use crate::settings::values::{Parsed, Size};
use crate::settings::{Settings, override_option, override_with};

#[derive(Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
struct Headers(HeaderMap);

impl TryFrom<BTreeMap<String, String>> for Headers {
    type Error = String;

    fn try_from(table: BTreeMap<String, String>) -> Result<Self, String> {
        let header = |(name, value): (String, String)| {
            let header = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok());
            header.ok_or_else(|| format!("{name:?} or its value has a character that a header cannot have"))
        };
        table.into_iter().map(header).collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Http {
    session_minutes: Option<NonZeroU32>,
    max_body_size: Option<Parsed<Size>>,
    cors_origins: Option<Vec<String>>,
    #[serde(default)]
    headers: Headers,
    pub(super) access_log_dir: Option<PathBuf>,
}

impl Http {
    pub(super) fn apply(self, settings: &mut Settings) {
        let node = &mut settings.node;
        let lifetime = self.session_minutes.map(|minutes| Duration::from_mins(minutes.get().into()));
        override_with(&mut node.session_lifetime, lifetime);
        override_option(&mut node.max_body_bytes, self.max_body_size.map(|size| size.0.0 as usize));
        override_with(&mut node.cors_origins, self.cors_origins);
        node.response_headers.extend(self.headers.0);
        override_option(&mut settings.http.access_log_dir, self.access_log_dir);
    }
}
