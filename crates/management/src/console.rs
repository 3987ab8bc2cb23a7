//! The web console's files, which are part of the binary in every profile. They hold no data, so they need no login.

use axum::http::{StatusCode, header};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rust_embed::Embed;

use crate::http::{Call, Error, Reply, Result};

/// Nothing inline and nothing from another host. With Trusted Types, a string cannot be assigned as markup either.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types default";

/// A file with any other ending is for the linters, and is not served.
const CONTENT_TYPES: [(&str, &str); 5] = [
    (".html", "text/html; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".svg", "image/svg+xml"),
    (".txt", "text/plain; charset=utf-8"),
];

#[derive(Embed)]
#[folder = "console"]
struct Files;

pub(crate) fn page(call: &Call) -> Result<Reply> {
    if call.path().ends_with('/') {
        return serve(call, "index.html");
    }
    // The page's addresses are relative, so a path prefix needs its slash.
    let location = format!("{}/", call.path());
    Ok(Reply::default().with_status(StatusCode::TEMPORARY_REDIRECT).with_header(header::LOCATION, &location))
}

pub(crate) fn file(call: &Call) -> Result<Reply> {
    match call.optional("folder") {
        Some(folder) => serve(call, &format!("{folder}/{}", call.parameter("file"))),
        None => serve(call, call.parameter("file")),
    }
}

fn serve(call: &Call, name: &str) -> Result<Reply> {
    let (_, content_type) =
        CONTENT_TYPES.into_iter().find(|(ending, _)| name.ends_with(ending)).ok_or_else(Error::not_found)?;
    let file = Files::get(name).ok_or_else(Error::not_found)?;
    let tag = format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(file.metadata.sha256_hash()));
    let reply = match call.headers().get(header::IF_NONE_MATCH) {
        Some(cached) if *cached == tag => Reply::default().with_status(StatusCode::NOT_MODIFIED),
        _ => Reply::new(content_type, file.data.into_owned()),
    };
    // The browser asks each time, so it never mixes the files of two versions.
    Ok(reply
        .with_header(header::CACHE_CONTROL, "no-cache")
        .with_header(header::ETAG, &tag)
        .with_header(header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY)
        .with_header(header::REFERRER_POLICY, "no-referrer"))
}
