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
pub(crate) use hyper::{Method, StatusCode};
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rustls::pki_types::ServerName;
use serde_json::Value;
use tokio::net::{TcpStream, UnixStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsConnector;

use crate::connection::Socket;
use crate::settings::Location;
use crate::{Failure, operator_socket, tls};

const USUAL_TIMEOUT: Duration = Duration::from_secs(60);

/// The flags with which a command chooses its broker.
#[derive(clap::Args)]
pub(crate) struct Remote {
    /// Use the HTTP API at http[s]://USER:PASSWORD@HOST:PORT, not the socket in the data directory
    #[arg(long, global = true, env = "LEVERET_URL", hide_env_values = true)]
    url: Option<String>,
    /// The authorities to trust for an https URL [default: the system's]
    #[arg(long, global = true, env = "LEVERET_CA_FILE", value_name = "FILE")]
    pub(crate) ca_file: Option<PathBuf>,
}

impl Remote {
    pub(crate) fn client(&self, location: &Location) -> Result<Client, Failure> {
        match &self.url {
            Some(url) => Client::remote(url, self.ca_file.as_deref()),
            None => Client::local(location.data_dir()?),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot reach a broker {target}: {cause}")]
    Unreachable { target: String, cause: Failure },
    #[error("the broker did not answer within {0:?}")]
    TimedOut(Duration),
    #[error("{reason}")]
    Refused { status: StatusCode, reason: String },
    #[error("the answer is not what an HTTP API would give: {0}")]
    Garbled(#[from] serde_json::Error),
}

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

pub(crate) struct Client {
    /// For each request.
    pub(crate) timeout: Duration,
    target: Target,
    runtime: Runtime,
}

/// A name as one segment of a path.
pub(crate) fn encode(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

/// The login of a URL's authority, still percent-encoded, and the address after it.
pub(crate) fn split_login(authority: &str) -> (&str, &str) {
    authority.rsplit_once('@').unwrap_or(("guest:guest", authority))
}

/// The body at any URL. It is asked for without a login, unless the URL has one.
pub(crate) fn download(url: &str, ca_file: Option<&Path>) -> Result<Bytes, Failure> {
    let url: Uri = url.parse().map_err(|_| "the URL is not like https://HOST/PATH")?;
    let (scheme, authority) = url.scheme().zip(url.authority()).ok_or("the URL names no scheme and host")?;
    let mut client = Client::remote(&format!("{scheme}://{authority}"), ca_file)?;
    if let Target::Remote { authorization, .. } = &mut client.target {
        authorization.take_if(|_| !authority.as_str().contains('@'));
    }
    let path = url.path_and_query().map_or("/", |path| path.as_str());
    Ok(client.send(Method::GET, path, &[], Bytes::new())?)
}

impl Client {
    fn new(target: Target) -> Result<Self, Failure> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
        Ok(Self { timeout: USUAL_TIMEOUT, target, runtime })
    }

    pub(crate) fn local(data_dir: PathBuf) -> Result<Self, Failure> {
        Self::new(Target::Local(data_dir))
    }

    /// A URL that names no user logs in as `guest`. No error repeats the URL, which holds a password.
    pub(crate) fn remote(url: &str, ca_file: Option<&Path>) -> Result<Self, Failure> {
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
        Self::new(Target::Remote {
            port: url.port_u16().or((address == authority.host()).then_some(usual_port)).ok_or(malformed)?,
            host: authority.host().into(),
            prefix: url.path().trim_end_matches('/').trim_end_matches("/api").into(),
            authorization: Some(format!("Basic {}", BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(login))))),
            tls,
        })
    }

    /// `None` for a local broker.
    pub(crate) fn host(&self) -> Option<&str> {
        match &self.target {
            Target::Local(_) => None,
            Target::Remote { host, .. } => Some(host.trim_matches(['[', ']'])),
        }
    }

    /// `None` for a local broker.
    pub(crate) fn port(&self) -> Option<u16> {
        match &self.target {
            Target::Local(_) => None,
            Target::Remote { port, .. } => Some(*port),
        }
    }

    /// `None` for a broker at a URL.
    pub(crate) fn data_dir(&self) -> Option<&Path> {
        match &self.target {
            Target::Local(data_dir) => Some(data_dir),
            Target::Remote { .. } => None,
        }
    }

    /// `path` begins with `/api`, and its names are [`encode`]d. An empty answer is `Null`.
    pub(crate) fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, Error> {
        let answer = self.send(method, path, &[], body.map(Value::to_string).unwrap_or_default().into())?;
        Ok(if answer.is_empty() { Value::Null } else { serde_json::from_slice(&answer)? })
    }

    /// Like [`Self::call`], with more headers and with bodies as they are.
    pub(crate) fn send(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: Bytes,
    ) -> Result<Bytes, Error> {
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
                let stream = operator_socket::connect(data_dir)?;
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
