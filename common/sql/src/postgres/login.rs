//! From one host of a URL to a connection that is logged in.

use partwise_base::Result;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgConnection, PgSslMode};
use url::Url;

use super::errors::classify_login;
use super::{PostgresUrl, tunnel};
use crate::server::{Host, TlsMode};

/// Through a URL of our own, since only then does the driver look for a password in `.pgpass`.
fn driver_options(url: &PostgresUrl, host: &Host) -> Result<PgConnectOptions> {
    let server = &url.server;
    let escaped = |word: &String| word.replace('\\', "\\\\").replace(' ', "\\ ");
    let words: Vec<String> = url.login_options.iter().map(escaped).collect();
    let parts = [
        ("host", host.name.clone()),
        ("port", host.port.map(|port| port.to_string())),
        ("hostaddr", url.address.map(|address| address.to_string())),
        ("user", server.user.clone()),
        ("password", server.password.clone()),
        ("dbname", server.database.clone()),
        ("sslcert", server.tls.certificate.clone()),
        ("sslkey", server.tls.key.clone()),
        ("options", (!words.is_empty()).then(|| words.join(" "))),
    ];
    let given = parts
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)));
    let own = Url::parse_with_params("postgres://", given).expect("a fixed URL");
    let options = PgConnectOptions::from_url(&own).map_err(classify_login)?;
    // Or the driver would read PGSSLROOTCERT by itself. Named roots are the tunnel's business.
    let options = options.ssl_root_cert_from_pem(Vec::new());
    Ok(options.ssl_mode(match server.tls.mode {
        TlsMode::Disable => PgSslMode::Disable,
        TlsMode::Prefer => PgSslMode::Prefer,
        TlsMode::Require => PgSslMode::Require,
        TlsMode::VerifyCa => PgSslMode::VerifyCa,
        TlsMode::VerifyFull => PgSslMode::VerifyFull,
    }))
}

/// The login names only what every pooler lets through.
pub async fn log_in(
    url: &PostgresUrl,
    host: &Host,
    application: &str,
    cached_statements: usize,
) -> Result<PgConnection> {
    let options = driver_options(url, host)?
        .application_name(application)
        .extra_float_digits(None)
        .statement_cache_capacity(cached_statements)
        .disable_statement_logging();
    // As in libpq, a Unix socket has no TLS.
    if options.get_socket().is_some() || options.get_host().starts_with('/') {
        let options = options.ssl_mode(PgSslMode::Disable);
        return options.connect().await.map_err(classify_login);
    }
    if url.server.tls.roots.is_some() {
        return tunnel::log_in(url, options).await;
    }
    options.connect().await.map_err(classify_login)
}
