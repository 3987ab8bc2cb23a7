//! A blocking client for the HTTP API: a local broker's through its socket, or any broker's at a URL.
//!
//! Each request has a connection of its own, and runs on the calling thread.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
pub use hyper::{Method, StatusCode};
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rustls::pki_types::ServerName;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsConnector;

use crate::{Failure, operator, tls};

const USUAL_TIMEOUT: Duration = Duration::from_secs(60);

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request could not be sent, or its answer was cut short.
    #[error("cannot reach a broker {target}: {cause}")]
    Unreachable {
        /// Where the broker was looked for.
        target: String,
        /// What the system, TLS or HTTP said.
        cause: Failure,
    },
    /// The whole answer had not come within the timeout.
    #[error("the broker did not answer within {0:?}")]
    TimedOut(Duration),
    /// The broker answered with a status other than success.
    #[error("{reason}")]
    Refused {
        /// The status of the answer.
        status: StatusCode,
        /// The reason in its body, or else a line that names the status.
        reason: String,
    },
    /// The answer was not the JSON that was expected.
    #[error("the answer is not what an HTTP API would give: {0}")]
    Garbled(#[from] serde_json::Error),
}

/// A Unix socket, or TCP with or without TLS.
trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

enum Target {
    Local(PathBuf),
    Remote { host: String, port: u16, prefix: String, authorization: Option<String>, tls: Option<TlsConnector> },
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(data_dir) => write!(formatter, "in the data directory {}", data_dir.display()),
            Self::Remote { host, port, .. } => write!(formatter, "at {host}:{port}"),
        }
    }
}

/// A client of one broker's HTTP API.
pub struct Client {
    /// How long each request may take. It starts at 60 seconds.
    pub timeout: Duration,
    target: Target,
    runtime: Runtime,
}

/// Percent-encodes a name, so that it is one segment of a path.
pub fn encode(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

/// Splits a URL's authority into its login, which is still percent-encoded, and its address. The usual login is guest's.
pub fn split_login(authority: &str) -> (&str, &str) {
    authority.rsplit_once('@').unwrap_or(("guest:guest", authority))
}

/// Gets the body at any URL. No login is sent unless the URL has one.
pub fn download(url: &str, ca_file: Option<&Path>) -> Result<Bytes, Failure> {
    let url: Uri = url.parse().map_err(|_| "the URL is not like https://HOST/PATH")?;
    let (scheme, authority) = url.scheme().zip(url.authority()).ok_or("the URL names no scheme and host")?;
    let mut client = Client::remote(&format!("{scheme}://{authority}"), ca_file)?;
    let has_login = authority.as_str().contains('@');
    if !has_login && let Target::Remote { authorization, .. } = &mut client.target {
        *authorization = None;
    }
    let path = url.path_and_query().map_or("/", |path| path.as_str());
    Ok(client.send(Method::GET, path, &[], Bytes::new())?)
}

impl Client {
    fn new(target: Target) -> Result<Self, Failure> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
        Ok(Self { timeout: USUAL_TIMEOUT, target, runtime })
    }

    /// A client of the broker that runs in `data_dir`, through the operator's socket.
    pub fn local(data_dir: PathBuf) -> Result<Self, Failure> {
        Self::new(Target::Local(data_dir))
    }

    /// A client of the broker at `url`, which logs in as `guest` unless the URL names a user. With `https` it trusts
    /// `ca_file`, or else the system's authorities. No error repeats the URL, which holds a password.
    pub fn remote(url: &str, ca_file: Option<&Path>) -> Result<Self, Failure> {
        let malformed = "the URL is not like http://USER:PASSWORD@HOST:15672, with special characters percent-encoded";
        let url: Uri = url.parse().map_err(|_| malformed)?;
        let authority = url.authority().ok_or(malformed)?;
        let (login, address) = split_login(authority.as_str());
        let (tls, usual_port) = match url.scheme_str() {
            Some("http") => (None, 80),
            Some("https") => (Some(tls::client_config(ca_file)?.into()), 443),
            _ => return Err(malformed.into()),
        };
        if url.path().contains('@') {
            return Err(malformed.into());
        }
        let names_no_port = address == authority.host();
        let port = if names_no_port { usual_port } else { url.port_u16().ok_or(malformed)? };
        Self::new(Target::Remote {
            port,
            host: authority.host().into(),
            prefix: url.path().trim_end_matches('/').trim_end_matches("/api").into(),
            authorization: Some(format!("Basic {}", BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(login))))),
            tls,
        })
    }

    /// The URL's host, or `None` for a local broker.
    pub fn host(&self) -> Option<&str> {
        match &self.target {
            Target::Local(_) => None,
            Target::Remote { host, .. } => Some(host.trim_matches(['[', ']'])),
        }
    }

    /// The URL's port, or `None` for a local broker.
    pub fn port(&self) -> Option<u16> {
        match &self.target {
            Target::Local(_) => None,
            Target::Remote { port, .. } => Some(*port),
        }
    }

    /// A local broker's data directory, or `None` for a broker at a URL.
    pub fn data_dir(&self) -> Option<&Path> {
        match &self.target {
            Target::Local(data_dir) => Some(data_dir),
            Target::Remote { .. } => None,
        }
    }

    /// Sends a request with JSON both ways. `path` begins with `/api`, and its names are [`encode`]d. An empty answer
    /// is `Null`.
    pub fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, Error> {
        let answer = self.send(method, path, &[], body.map(Value::to_string).unwrap_or_default().into())?;
        Ok(if answer.is_empty() { Value::Null } else { serde_json::from_slice(&answer)? })
    }

    /// Like [`Self::call`], with more headers and with bodies as they are.
    pub fn send(&self, method: Method, path: &str, headers: &[(&str, &str)], body: Bytes) -> Result<Bytes, Error> {
        let exchange = async { tokio::time::timeout(self.timeout, self.exchange(method, path, headers, body)).await };
        let outcome = self.runtime.block_on(exchange).map_err(|_| Error::TimedOut(self.timeout))?;
        let (status, answer) =
            outcome.map_err(|cause| Error::Unreachable { target: self.target.to_string(), cause })?;
        if status.is_success() {
            return Ok(answer);
        }
        let reason =
            serde_json::from_slice(&answer).ok().and_then(|error: Value| Some(error["reason"].as_str()?.into()));
        Err(Error::Refused { status, reason: reason.unwrap_or_else(|| format!("the broker answered {status}")) })
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: Bytes,
    ) -> Result<(StatusCode, Bytes), Failure> {
        let request = Request::builder().method(method).header(CONTENT_TYPE, "application/json");
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let request = match &self.target {
            Target::Local(_) => request.uri(path).header(HOST, "localhost"),
            Target::Remote { host, port, prefix, authorization, .. } => {
                let request = request.uri(format!("{prefix}{path}")).header(HOST, format!("{host}:{port}"));
                match authorization {
                    Some(authorization) => request.header(AUTHORIZATION, authorization),
                    None => request,
                }
            }
        };
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(self.connect().await?)).await?;
        tokio::spawn(connection);
        let response = sender.send_request(request.body(Full::new(body))?).await?;
        Ok((response.status(), response.collect().await?.to_bytes()))
    }

    async fn connect(&self) -> Result<Box<dyn Socket>, Failure> {
        match &self.target {
            Target::Local(data_dir) => {
                let stream = operator::connect(data_dir)?;
                stream.set_nonblocking(true)?;
                Ok(Box::new(UnixStream::from_std(stream)?))
            }
            Target::Remote { port, tls, .. } => {
                let host = self.host().unwrap_or_default();
                let stream = TcpStream::connect((host, *port)).await?;
                stream.set_nodelay(true)?;
                Ok(match tls {
                    Some(tls) => Box::new(tls.connect(ServerName::try_from(host.to_owned())?, stream).await?),
                    None => Box::new(stream),
                })
            }
        }
    }
}
