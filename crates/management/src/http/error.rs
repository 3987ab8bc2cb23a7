//! Refusals, in the shapes that RabbitMQ's tools expect.

use axum::http::StatusCode;
use leveret_codec::{Exception, ReplyCode};
use leveret_store::OutOfMemory;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub(crate) struct Error {
    pub(super) status: StatusCode,
    pub(super) error: String,
    pub(crate) reason: String,
}

impl Error {
    pub(crate) fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        let error = status.canonical_reason().unwrap_or_default().to_ascii_lowercase().replace(' ', "_");
        Self { status, error, reason: reason.into() }
    }

    pub(crate) fn bad_request(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub(crate) fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Not Found").called("Object Not Found")
    }

    /// The caller is unknown.
    pub(crate) fn not_logged_in() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "Not_Authorized").called("not_authorized")
    }

    /// The caller is known, and may not. RabbitMQ answers this with 401 too, and tells the two apart by their spelling.
    pub(crate) fn not_allowed(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, reason).called("not_authorised")
    }

    pub(crate) fn foreign_vhost() -> Self {
        Self::not_allowed("User not authorised to access virtual host")
    }

    pub(crate) fn called(self, error: &str) -> Self {
        Self { error: error.into(), ..self }
    }
}

impl From<Exception> for Error {
    fn from(Exception { code, detail, .. }: Exception) -> Self {
        match code {
            ReplyCode::AccessRefused | ReplyCode::NotAllowed => Self::not_allowed(detail),
            ReplyCode::NotFound => Self::new(StatusCode::NOT_FOUND, detail),
            _ => Self::bad_request(detail),
        }
    }
}

impl From<OutOfMemory> for Error {
    fn from(cause: OutOfMemory) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("{cause}; try again"))
    }
}
