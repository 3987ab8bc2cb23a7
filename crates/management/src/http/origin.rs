//! Keeping other sites' pages from acting through a browser, which would add its cookie or its cached password.

use std::net::IpAddr;

use axum::http::{HeaderMap, StatusCode, Uri, header};

use super::{Error, Result};

fn origin(headers: &HeaderMap) -> Option<Uri> {
    Some(Uri::try_from(headers.get(header::ORIGIN)?.as_bytes()).unwrap_or_default())
}

/// Browsers send `Origin` with every request that can change something, and to secure origins `Sec-Fetch-Site` too,
/// which holds even when a proxy rewrites `Host`. A request with neither does not come from a page.
pub(super) fn require_same_site(headers: &HeaderMap) -> Result<()> {
    let is_own = match (headers.get("sec-fetch-site"), origin(headers)) {
        (Some(site), _) => site == "same-origin" || site == "none",
        (None, Some(origin)) => origin
            .authority()
            .zip(headers.get(header::HOST))
            .is_some_and(|(origin, host)| host.as_bytes().eq_ignore_ascii_case(origin.as_str().as_bytes())),
        (None, None) => true,
    };
    is_own.then_some(()).ok_or_else(|| Error::new(StatusCode::FORBIDDEN, "a page of another origin cannot change this"))
}

/// A site can point its own name at 127.0.0.1, which makes its page same-origin and its requests come over loopback.
/// That must not earn it the `guest` account.
pub(super) fn is_remote_page(headers: &HeaderMap) -> bool {
    let is_local = |host: &str| {
        host == "localhost"
            || host.ends_with(".localhost")
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    };
    // A same-origin GET has no `Origin`, but its `Host` is the site's name. An address is no such name.
    let host = headers.get(header::HOST).and_then(|host| Uri::try_from(host.as_bytes()).ok());
    let is_name = |host: &str| !is_local(host) && host.trim_matches(['[', ']']).parse::<IpAddr>().is_err();
    origin(headers).is_some_and(|origin| !origin.host().is_some_and(is_local))
        || host.is_some_and(|host| host.host().is_some_and(is_name))
}

/// A proxy on this machine connects over loopback, wherever its client is. The headers are not trusted to say where
/// that is: they only show that there is a proxy.
pub(super) fn is_proxied(headers: &HeaderMap) -> bool {
    let is_a_proxys =
        |name: &str| name.starts_with("x-forwarded-") || ["forwarded", "x-real-ip", "via"].contains(&name);
    headers.keys().any(|name| is_a_proxys(name.as_str()))
}
