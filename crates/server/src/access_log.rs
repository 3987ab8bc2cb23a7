//! A line for each request to the HTTP API.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::AUTHORIZATION;
use hyper::{Request, StatusCode};

use crate::Failure;
use crate::log_file::LogFile;
use crate::log_writer::LogWriter;
use crate::settings::{Period, Rotation};

const ROTATION: Rotation = Rotation { size_bytes: Some(256 << 20), period: Some(Period::Day), count: 30 };

pub(crate) struct AccessLog(Arc<LogWriter>);

/// What is logged of a request, kept until its status is known.
pub(crate) struct RequestSummary {
    peer: SocketAddr,
    user: Option<String>,
    request: String,
}

impl RequestSummary {
    pub(crate) fn new<B>(peer: SocketAddr, request: &Request<B>) -> Self {
        let user = || {
            let (_scheme, encoded) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            let credentials = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
            Some(credentials.split_once(':')?.0.into())
        };
        Self { peer, user: user(), request: format!("{} {}", request.method(), request.uri().path()) }
    }
}

impl AccessLog {
    pub(crate) fn open(folder: &Path) -> Result<Self, Failure> {
        Ok(Self(LogWriter::start("access", LogFile::open(folder.join("access.log"), ROTATION)?)?))
    }

    pub(crate) fn record(&self, RequestSummary { peer, user, request }: RequestSummary, status: StatusCode) {
        // A name that did not get in may be a password typed in the wrong box.
        let user = user.filter(|_| status != StatusCode::UNAUTHORIZED).unwrap_or_else(|| "-".into());
        let time = humantime::format_rfc3339_millis(SystemTime::now());
        let line = format!("{time} {} {user:?} {request:?} {}\n", peer.ip(), status.as_u16());
        self.0.add(line.as_bytes());
    }
}
