//! Opens a replication connection to the server that an ordinary one has just reached, in the same
//! way. The TLS is sqlx's own.

use bytes::BytesMut;
use postgres_protocol::{
    authentication::{
        md5_hash,
        sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256},
    },
    message::frontend,
};
use rheo_core::{Error, ErrorKind, Result};
use rheo_postgres::source::{Authorities, Endpoint};
use sqlx::postgres::PgSslMode;
use sqlx_core::net::{
    self, Socket, SocketIntoBox,
    tls::{self, CertificateInput, TlsConfig},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::wire::Wire;
use crate::error;

/// The server's requests, in the frames that it tags `R`.
const ACCEPTED: u32 = 0;
const CLEAR_PASSWORD: u32 = 3;
const MD5_PASSWORD: u32 = 5;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

/// A connection that is ready for a command.
pub(super) async fn connect(to: &Endpoint, place: &str) -> Result<Wire> {
    let socket = open_socket(to).await.map_err(|why| error::lost(place, why))?;
    let mut wire = Wire::new(socket, place.to_owned());
    let mut parameters = vec![
        ("user", to.user.as_str()),
        ("database", to.database.as_str()),
        ("application_name", to.application_name.as_str()),
        ("replication", "database"),
        ("client_encoding", "UTF8"),
    ];
    parameters.extend(to.options.as_deref().map(|options| ("options", options)));
    wire.send(|out| frontend::startup_message(parameters, out)).await?;
    authenticate(&mut wire, to).await?;
    while wire.receive().await?.0 != b'Z' {}
    Ok(wire)
}

async fn open_socket(to: &Endpoint) -> sqlx::Result<Box<dyn Socket>> {
    if to.is_socket {
        return net::connect_uds(format!("{}/.s.PGSQL.{}", to.host, to.port), SocketIntoBox).await;
    }
    let host = to.address.map_or_else(|| to.host.clone(), |address| address.to_string());
    let mut socket = TcpStream::connect((host, to.port)).await?;
    socket.set_nodelay(true)?;
    if matches!(to.tls, PgSslMode::Disable | PgSslMode::Allow) {
        return Ok(Box::new(socket));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await?;
    let answer = socket.read_u8().await?;
    match (answer, to.tls) {
        (b'S', _) => start_tls(socket, to).await,
        (b'N', PgSslMode::Prefer) => Ok(Box::new(socket)),
        _ => Err(sqlx::Error::Tls("the server does not offer TLS".into())),
    }
}

async fn start_tls(socket: TcpStream, to: &Endpoint) -> sqlx::Result<Box<dyn Socket>> {
    let roots = to.authorities.as_ref().map(|authorities| match authorities {
        Authorities::File(file) => CertificateInput::File(file.clone()),
        Authorities::Pem(pem) => CertificateInput::Inline(pem.clone()),
    });
    let (certificate, key) = to.identity.clone().unzip();
    let [certificate, key] = [certificate, key].map(|file| file.map(CertificateInput::File));
    let config = TlsConfig {
        accept_invalid_certs: !matches!(to.tls, PgSslMode::VerifyCa | PgSslMode::VerifyFull),
        accept_invalid_hostnames: !matches!(to.tls, PgSslMode::VerifyFull),
        root_cert_path: roots.as_ref(),
        client_cert_path: certificate.as_ref(),
        client_key_path: key.as_ref(),
    };
    let connector = tls::connector(config).await?;
    tls::handshake(socket, &to.host, &connector, SocketIntoBox).await
}

async fn authenticate(wire: &mut Wire, to: &Endpoint) -> Result<()> {
    let password = to.password.as_bytes();
    loop {
        match request(wire).await? {
            (ACCEPTED, _) => return Ok(()),
            (CLEAR_PASSWORD, _) => {
                wire.send(|out| frontend::password_message(password, out)).await?
            }
            (MD5_PASSWORD, salt) => {
                let salt = <[u8; 4]>::try_from(salt).map_err(|_| error::unexpected("a salt"))?;
                let hash = md5_hash(to.user.as_bytes(), password, salt);
                wire.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
            }
            (SASL, _) => scram(wire, password).await?,
            (other, _) => return Err(error::unexpected(format!("way {other} of logging in"))),
        }
    }
}

/// The server must prove that it knows the password too.
async fn scram(wire: &mut Wire, password: &[u8]) -> Result<()> {
    let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
    let first = scram.message().to_vec();
    wire.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, &first, out)).await?;
    let (SASL_CONTINUE, challenge) = request(wire).await? else { return Err(unproven(wire)) };
    scram.update(&challenge).map_err(|_| unproven(wire))?;
    let second = scram.message().to_vec();
    wire.send(|out| frontend::sasl_response(&second, out)).await?;
    let (SASL_FINAL, proof) = request(wire).await? else { return Err(unproven(wire)) };
    scram.finish(&proof).map_err(|_| unproven(wire))
}

fn unproven(wire: &Wire) -> Error {
    let message = format!("{}: it did not prove that it knows the password", wire.place);
    Error::new(ErrorKind::Denied, message)
}

async fn request(wire: &mut Wire) -> Result<(u32, Vec<u8>)> {
    let (tag, body) = wire.receive().await?;
    match body.split_first_chunk::<4>() {
        Some((kind, rest)) if tag == b'R' => Ok((u32::from_be_bytes(*kind), rest.to_vec())),
        _ => Err(error::unexpected("no request to log in")),
    }
}
