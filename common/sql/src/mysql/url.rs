//! A MySQL or MariaDB URL, as their clients and JDBC drivers would read it.

use std::time::Duration;

use partwise_base::{Result, bail};

use crate::server::{Host, Options, Server, Tls, TlsMode};

/// It holds a secret, so it is never printed.
#[derive(Clone)]
pub struct MySqlUrl {
    pub server: Server,
    pub(super) collation: Option<String>,
    /// What the server's certificate is for, if not its host.
    pub(super) certificate_name: Option<String>,
}

/// Whatever way a JDBC driver is told to use its hosts, Partwise takes the first that is writable.
fn without_mode(url: &str) -> String {
    const MODES: [&str; 5] = [
        "aurora",
        "failover",
        "loadbalance",
        "replication",
        "sequential",
    ];
    let bare = url.split_once("://").and_then(|(scheme, rest)| {
        let (scheme, mode) = scheme.rsplit_once(':')?;
        MODES.contains(&mode).then(|| format!("{scheme}://{rest}"))
    });
    bare.unwrap_or_else(|| url.to_owned())
}

/// The JDBC drivers' ways from before `sslMode`.
fn implied_mode(options: &mut Options, is_mariadb: bool) -> Result<Option<TlsMode>> {
    // Go's driver has this one, and checks everything.
    match options.flag(&["tls"])? {
        Some(true) => return Ok(Some(TlsMode::VerifyFull)),
        Some(false) => return Ok(Some(TlsMode::Disable)),
        None => {}
    }
    let uses = options.flag(&["useSSL", "ssl"])?;
    let requires = options.flag(&["requireSSL"])? == Some(true);
    let verifies = options.flag(&["verifyServerCertificate"])? == Some(true);
    let trusts_any = options.flag(&["trustServerCertificate"])?;
    let is_on = uses == Some(true);
    Ok(match uses {
        Some(false) if requires => bail!(Usage, "requireSSL asks for TLS, and useSSL turns it off"),
        Some(false) => Some(TlsMode::Disable),
        _ if is_on && trusts_any == Some(false) => Some(TlsMode::VerifyFull),
        _ if is_on && trusts_any.is_none() && options.is_jdbc && is_mariadb => {
            Some(TlsMode::VerifyFull)
        }
        _ if verifies => Some(TlsMode::VerifyCa),
        _ => (is_on || requires).then_some(TlsMode::Require),
    })
}

impl MySqlUrl {
    pub fn parse(text: &str) -> Result<Self> {
        let (mut server, mut options) = Server::parse(&without_mode(text))?;
        let is_mariadb = text.to_lowercase().starts_with("jdbc:mariadb:");
        let implied = implied_mode(&mut options, is_mariadb)?;
        server.tls = Tls::read(&mut options, implied)?;
        // No older version is ever used, and a newer one is no weaker.
        let versions = [
            ("TLSv1.2", ()),
            ("TLSv1.2,TLSv1.3", ()),
            ("TLSv1,TLSv1.1,TLSv1.2", ()),
        ];
        let names = [
            "tlsVersions",
            "enabledTLSProtocols",
            "enabledSslProtocolSuites",
        ];
        if options.choice(&names, &versions)?.is_some() {
            options.ignore("its TLS versions, since 1.2 or 1.3 is used".into());
        }
        // Without TLS, the driver asks the server for a key to send the password under.
        if options.flag(&["allowPublicKeyRetrieval"])? == Some(false)
            && server.tls.mode < TlsMode::Require
        {
            bail!(
                Usage,
                "Partwise can honour allowPublicKeyRetrieval=false only with sslMode=REQUIRED"
            );
        }
        if let Some(path) = options.text(&["socket"]) {
            server.hosts = vec![Host {
                name: Some(std::path::absolute(path)?.display().to_string()),
                port: None,
            }];
        }
        let millisecond = Duration::from_millis(1);
        let unit = match options.is_jdbc {
            true => millisecond,
            false => millisecond * 1000,
        };
        if let Some(timeout) = options.timeout(&["connectTimeout"], unit)? {
            server.connect_timeout = timeout;
        }
        if options.flag(&["useUnicode"])? == Some(false) {
            options.ignore("useUnicode".into());
        }
        // Text travels as UTF-8, and the server converts it for each column.
        let charset = options.text(&["charset", "characterEncoding"]);
        if charset.is_some_and(|name| !name.to_lowercase().replace('-', "").starts_with("utf8")) {
            options.ignore("its character set".into());
        }
        let collation = options.text(&["collation", "connectionCollation"]);
        let certificate_name = options.text(&["tls-sni-servername"]);
        server.warning = options.finish()?;
        Ok(Self {
            server,
            collation,
            certificate_name,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_way_to_ask_for_tls_is_weakened() {
        let parse = |url: &str| MySqlUrl::parse(&url.replace('?', "://db/app?"));
        for (url, mode) in [
            ("mysql?sslMode=VERIFY_IDENTITY", TlsMode::VerifyFull),
            ("mysql?ssl-mode=required", TlsMode::Require),
            ("mysql?ssl-ca=ca.crt", TlsMode::VerifyCa),
            ("jdbc:mysql?useSSL=false", TlsMode::Disable),
            ("jdbc:mysql:replication?requireSSL=true", TlsMode::Require),
            (
                "jdbc:mysql?useSSL=true&verifyServerCertificate=true",
                TlsMode::VerifyCa,
            ),
            ("jdbc:mariadb?useSsl=true", TlsMode::VerifyFull),
            (
                "jdbc:mariadb?useSsl=true&trustServerCertificate=true",
                TlsMode::Require,
            ),
            ("jdbc:mariadb?sslMode=trust", TlsMode::Require),
        ] {
            assert_eq!(parse(url).unwrap().server.tls.mode, mode, "{url}");
        }
        for url in [
            "jdbc:mysql?useSSL=true&sslMode=PREFERRED",
            "jdbc:mysql?trustCertificateKeyStoreUrl=file:roots.jks",
            "jdbc:mysql?enabledTLSProtocols=TLSv1.3",
            "jdbc:mysql?allowPublicKeyRetrieval=false",
            "jdbc:mysql:fabric?",
        ] {
            assert!(parse(url).is_err(), "{url}");
        }
    }
}
