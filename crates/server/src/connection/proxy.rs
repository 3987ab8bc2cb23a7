//! The PROXY protocol, with which a load balancer says whose connection it passes on.

use std::io;
use std::net::SocketAddr;

use ppp::{v1, v2};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::listener::canonical;

const MOST_TEXT_BYTES: usize = 107;
/// Up to and with the length of the rest.
const BINARY_START_BYTES: usize = 16;

/// Reads the header and not a byte more. Gives the client's address and the one that it dialled, unless the load
/// balancer speaks for itself.
pub(super) async fn read_header(stream: &mut TcpStream) -> io::Result<Option<(SocketAddr, SocketAddr)>> {
    let malformed = || io::Error::other("it does not begin with a PROXY header");
    let mut header = vec![0; v1::PROTOCOL_PREFIX.len()];
    stream.read_exact(&mut header).await?;
    let addresses: Option<(SocketAddr, SocketAddr)> = if header == v1::PROTOCOL_PREFIX.as_bytes() {
        while !header.ends_with(b"\n") && header.len() < MOST_TEXT_BYTES {
            header.push(stream.read_u8().await?);
        }
        match v1::Header::try_from(&header[..]).map_err(|_| malformed())?.addresses {
            v1::Addresses::Tcp4(own) => Some(version_4(own)),
            v1::Addresses::Tcp6(own) => Some(version_6(own)),
            v1::Addresses::Unknown => None,
        }
    } else if v2::PROTOCOL_PREFIX.starts_with(&header) {
        read_more(stream, &mut header, BINARY_START_BYTES).await?;
        let rest = u16::from_be_bytes([header[BINARY_START_BYTES - 2], header[BINARY_START_BYTES - 1]]);
        read_more(stream, &mut header, BINARY_START_BYTES + usize::from(rest)).await?;
        let header = v2::Header::try_from(&header[..]).map_err(|_| malformed())?;
        match (header.command, header.addresses) {
            (v2::Command::Proxy, v2::Addresses::IPv4(own)) => Some(version_4(own)),
            (v2::Command::Proxy, v2::Addresses::IPv6(own)) => Some(version_6(own)),
            _ => None,
        }
    } else {
        return Err(malformed());
    };
    Ok(addresses.map(|(source, destination)| (canonical(source), canonical(destination))))
}

async fn read_more(stream: &mut TcpStream, header: &mut Vec<u8>, len: usize) -> io::Result<()> {
    let start = header.len();
    header.resize(len, 0);
    stream.read_exact(&mut header[start..]).await.map(drop)
}

fn version_4(own: v1::IPv4) -> (SocketAddr, SocketAddr) {
    ((own.source_address, own.source_port).into(), (own.destination_address, own.destination_port).into())
}

fn version_6(own: v1::IPv6) -> (SocketAddr, SocketAddr) {
    ((own.source_address, own.source_port).into(), (own.destination_address, own.destination_port).into())
}
