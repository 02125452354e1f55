//! From one host of a URL to a connection that is logged in.

use std::io;

use partwise_base::{Error, Result};
use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection, MySqlSslMode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::MySqlUrl;
use super::errors::{Flavour, classify};
use crate::server::tunnel::{self, Tunnel};
use crate::server::{Host, TlsMode};

/// The bit for TLS, in the second byte of either side's capabilities.
const HAS_TLS: u8 = 0x08;
/// The start of a client's first packet is also its request for TLS.
const TLS_REQUEST_BYTES: usize = 32;
/// How a reply to a login begins.
const OK: u8 = 0x00;
const ERROR: u8 = 0xff;
/// What `caching_sha2_password` may answer. After the first, OK follows by itself.
const PASSWORD_IS_KNOWN: [u8; 2] = [1, 3];
const SEND_THE_PASSWORD: [u8; 2] = [1, 4];

struct Packet {
    number: u8,
    body: Vec<u8>,
}

impl Packet {
    async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let header = from.read_u32_le().await?;
        let mut body = vec![0; (header & 0xff_ffff) as usize];
        from.read_exact(&mut body).await?;
        let number = (header >> 24) as u8;
        Ok(Self { number, body })
    }

    async fn write(&self, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let header = self.body.len() as u32 | u32::from(self.number) << 24;
        let bytes = [&header.to_le_bytes()[..], &self.body].concat();
        to.write_all(&bytes).await?;
        to.flush().await
    }

    /// For a server's greeting. Its version, a text, is followed by 13 bytes and the capabilities.
    fn offers_tls(&self) -> bool {
        let version_end = self.body.iter().position(|byte| *byte == 0);
        let capabilities = version_end.and_then(|end| self.body.get(end + 15));
        capabilities.is_some_and(|byte| byte & HAS_TLS != 0)
    }
}

/// MySQL turns to TLS in the middle of a login, so the tunnel takes part in that.
async fn relay_login(tunnel: &Tunnel, url: &MySqlUrl, host: &str, port: u16) -> io::Result<()> {
    let mut server = tunnel::dial(host, port).await?;
    let mut driver = tunnel.accept_driver().await?;
    let greeting = Packet::read(&mut server).await?;
    if greeting.body.first() == Some(&ERROR) {
        return greeting.write(&mut driver).await;
    }
    if !greeting.offers_tls() {
        return Err(tunnel::lacks_tls().into());
    }
    greeting.write(&mut driver).await?;

    let mut login = Packet::read(&mut driver).await?;
    login.body[1] |= HAS_TLS;
    let request = Packet {
        number: login.number,
        body: login.body[..TLS_REQUEST_BYTES].to_vec(),
    };
    request.write(&mut server).await?;
    let name = url.certificate_name.as_deref().unwrap_or(host);
    let mut server = tunnel.secure(server, name).await?;
    login.number += 1;
    login.write(&mut server).await?;

    loop {
        let reply = Packet::read(&mut server).await?;
        if reply.body == SEND_THE_PASSWORD {
            // The driver, which knows of no TLS, would ask for a key, and the server has none for that.
            let password = url.server.password.as_deref().unwrap_or_default();
            let answer = Packet {
                number: reply.number.wrapping_add(1),
                body: [password.as_bytes(), &[0]].concat(),
            };
            answer.write(&mut server).await?;
            continue;
        }
        reply.write(&mut driver).await?;
        match reply.body.first() {
            Some(&OK | &ERROR) => break,
            _ if reply.body == PASSWORD_IS_KNOWN => {}
            _ => Packet::read(&mut driver).await?.write(&mut server).await?,
        }
    }
    tunnel::relay(driver, server);
    Ok(())
}

fn driver_options(url: &MySqlUrl, host: &Host) -> MySqlConnectOptions {
    let server = &url.server;
    let mut options = MySqlConnectOptions::new().ssl_mode(match server.tls.mode {
        TlsMode::Disable => MySqlSslMode::Disabled,
        TlsMode::Prefer => MySqlSslMode::Preferred,
        TlsMode::Require => MySqlSslMode::Required,
        TlsMode::VerifyCa => MySqlSslMode::VerifyCa,
        TlsMode::VerifyFull => MySqlSslMode::VerifyIdentity,
    });
    match &host.name {
        Some(path) if path.starts_with('/') => options = options.socket(path),
        Some(name) => options = options.host(name),
        None => {}
    }
    if let Some(port) = host.port {
        options = options.port(port);
    }
    type Setter = fn(MySqlConnectOptions, &str) -> MySqlConnectOptions;
    let parts: [(&Option<String>, Setter); 7] = [
        (&server.user, MySqlConnectOptions::username),
        (&server.password, MySqlConnectOptions::password),
        (&server.database, MySqlConnectOptions::database),
        (&url.collation, MySqlConnectOptions::collation),
        (
            &url.certificate_name,
            MySqlConnectOptions::tls_sni_servername,
        ),
        (&server.tls.certificate, |it, path| it.ssl_client_cert(path)),
        (&server.tls.key, |it, path| it.ssl_client_key(path)),
    ];
    for (value, set) in parts {
        if let Some(value) = value {
            options = set(options, value);
        }
    }
    options
}

/// `offset` is the session's time zone.
pub async fn log_in(url: &MySqlUrl, host: &Host, offset: String) -> Result<MySqlConnection> {
    let options = driver_options(url, host)
        .pipes_as_concat(false)
        .charset("utf8mb4")
        .timezone(offset)
        .disable_statement_logging();
    let connect = async |options: MySqlConnectOptions| {
        let connected = options.connect().await;
        connected.map_err(|cause| classify(cause, Flavour::Unknown))
    };
    // Nobody can be in the middle of a Unix socket.
    if options.get_socket().is_some() {
        return connect(options).await;
    }
    let Some(tunnel) = Tunnel::if_needed(&url.server.tls, "mysql")? else {
        return connect(options).await;
    };
    let relaying = async {
        let relayed = relay_login(&tunnel, url, options.get_host(), options.get_port()).await;
        relayed.map_err(|cause| cause.downcast().unwrap_or_else(Error::from_socket))
    };
    let inner = options
        .clone()
        .socket(tunnel.socket())
        .ssl_mode(MySqlSslMode::Disabled);
    let ((), connection) = tokio::try_join!(relaying, connect(inner))?;
    Ok(connection)
}
