//! TLS for a PostgreSQL URL that names its own roots.
//!
//! sqlx adds those to the system's roots, and takes neither a socket nor a TLS configuration from
//! us. With `verify-ca`, which checks no name, any certificate that can be bought would then pass.
//! So we make the TLS connection ourselves, and sqlx reaches it through a private Unix socket.

use partwise_base::{Context, Error, Result, bail};
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgConnection, PgSslMode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixListener};
use tokio_rustls::client::TlsStream;

use super::PostgresUrl;
use super::errors::classify_login;
use crate::server::{dial, lacks_tls};

/// The message's length, and the number that asks for TLS.
const TLS_REQUEST: [u32; 2] = [8, 80_877_103];
/// A socket's file is named after a port.
const PORT: u16 = 1;
const BUFFER_BYTES: usize = 64 << 10;

async fn dial_with_tls(url: &PostgresUrl, name: &str, port: u16) -> Result<TlsStream<TcpStream>> {
    let address = url.address.map_or(name.to_owned(), |it| it.to_string());
    let mut server = dial(&address, port).await?;
    let request = TLS_REQUEST.map(u32::to_be_bytes).concat();
    let asked = server.write_all(&request).await;
    asked.map_err(Error::from_socket)?;
    match server.read_u8().await.map_err(Error::from_socket)? {
        b'S' => url.server.tls.secure(server, name).await,
        b'N' => Err(lacks_tls()),
        _ => bail!(Outage, "the server takes no connection now"),
    }
}

pub async fn log_in(url: &PostgresUrl, options: PgConnectOptions) -> Result<PgConnection> {
    let place = || "a URL with a root certificate needs a temporary folder; set TMPDIR";
    // Only this account can enter it, and it is gone once the connection stands.
    let folder = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir()
        .at(place)?;
    let listener = UnixListener::bind(folder.path().join(format!(".s.PGSQL.{PORT}"))).at(place)?;
    let mut server = dial_with_tls(url, options.get_host(), options.get_port()).await?;

    let relaying = async {
        let (mut driver, _) = listener.accept().await?;
        // It passes bytes both ways until either side hangs up, and then hangs up on the other.
        tokio::spawn(async move {
            tokio::io::copy_bidirectional_with_sizes(
                &mut driver,
                &mut server,
                BUFFER_BYTES,
                BUFFER_BYTES,
            )
            .await
        });
        Ok(())
    };
    let options = options
        .socket(folder.path())
        .port(PORT)
        .ssl_mode(PgSslMode::Disable);
    let logging_in = async { options.connect().await.map_err(classify_login) };
    let (connection, ()) = tokio::try_join!(logging_in, relaying)?;
    Ok(connection)
}
