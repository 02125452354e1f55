//! TLS for a URL that names its own roots.
//!
//! sqlx adds those to the system's roots, and takes neither a socket nor a TLS configuration from
//! us. With `verify-ca`, which checks no name, any certificate that can be bought would then pass.
//! So we make the TLS connection ourselves, and sqlx reaches it through a private Unix socket.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use partwise_base::{Context, Error, Result, error};
use rustls::pki_types::ServerName;
use tempfile::TempDir;
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::Tls;

const BUFFER_BYTES: usize = 64 << 10;

pub struct Tunnel {
    /// Only this account can enter it, and it is gone once the connection stands.
    folder: TempDir,
    listener: UnixListener,
    socket: PathBuf,
    connector: TlsConnector,
}

pub fn lacks_tls() -> Error {
    error!(Permanent, "the server does not support TLS")
}

fn without_brackets(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

pub async fn dial(host: &str, port: u16) -> Result<TcpStream> {
    let server = TcpStream::connect((without_brackets(host), port)).await;
    let server = server.map_err(Error::from_socket)?;
    server.set_nodelay(true).map_err(Error::from_socket)?;
    Ok(server)
}

/// Passes bytes both ways until either side hangs up, and then hangs up on the other.
pub fn relay(mut driver: UnixStream, mut server: TlsStream<TcpStream>) {
    tokio::spawn(async move {
        tokio::io::copy_bidirectional_with_sizes(
            &mut driver,
            &mut server,
            BUFFER_BYTES,
            BUFFER_BYTES,
        )
        .await
    });
}

impl Tunnel {
    /// `None` if the driver's own TLS will do. `name` is that of the socket's file.
    pub fn if_needed(tls: &Tls, name: &str) -> Result<Option<Self>> {
        let Some(roots) = &tls.roots else {
            return Ok(None);
        };
        let connector = Arc::new(tls.client_config(roots)?).into();
        let place = || "a URL with a root certificate needs a temporary folder; set TMPDIR";
        let folder = tempfile::Builder::new()
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir()
            .at(place)?;
        let socket = folder.path().join(name);
        Ok(Some(Self {
            listener: UnixListener::bind(&socket).at(place)?,
            folder,
            socket,
            connector,
        }))
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }

    pub async fn accept_driver(&self) -> Result<UnixStream> {
        let (driver, _) = self.listener.accept().await?;
        Ok(driver)
    }

    /// For a server that has agreed to TLS. `name` is the one that its certificate may need.
    pub async fn secure(&self, server: TcpStream, name: &str) -> Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(without_brackets(name).to_owned())
            .map_err(|_| error!(Permanent, "its host is no name that a certificate can have"))?;
        let secured = self.connector.connect(name, server).await;
        secured.map_err(Error::from_socket)
    }
}
