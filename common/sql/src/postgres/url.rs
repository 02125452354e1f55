//! A PostgreSQL URL, as libpq or the JDBC driver would read it.

use std::net::IpAddr;
use std::time::Duration;

use partwise_base::{Result, bail, error};

use crate::server::{Host, Options, Server, Tls, TlsMode, Wanted};

/// Partwise reads and writes values by these, so a URL has no say in them.
const OUR_SETTINGS: &[&str] = &[
    "array_nulls",
    "client_encoding",
    "datestyle",
    "default_transaction_isolation",
    "extra_float_digits",
    "gin_fuzzy_search_limit",
    "intervalstyle",
    "standard_conforming_strings",
    "timezone",
];
const WANTED: &[(&str, Wanted)] = &[
    ("any", Wanted::PreferPrimary),
    ("primary", Wanted::Primary),
    ("master", Wanted::Primary),
    ("read-write", Wanted::Writable),
    ("read-only", Wanted::ReadOnly),
    ("standby", Wanted::Standby),
    ("secondary", Wanted::Standby),
    ("slave", Wanted::Standby),
    ("prefer-primary", Wanted::PreferPrimary),
    ("prefer-standby", Wanted::PreferStandby),
    ("prefer-secondary", Wanted::PreferStandby),
    ("prefer-slave", Wanted::PreferStandby),
];
const WANTED_NAMES: &[&str] = &["target_session_attrs", "targetServerType"];

/// Whether a server process is ours from one transaction to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolMode {
    Session,
    Transaction,
}

/// It holds a secret, so it is never printed.
#[derive(Clone)]
pub struct PostgresUrl {
    pub server: Server,
    /// Where to connect, if the host only names the server.
    pub(super) address: Option<IpAddr>,
    pub(super) application: Option<String>,
    /// Names and values. We set them ourselves, since a pooler refuses or drops them in a login.
    pub(crate) settings: Vec<(String, String)>,
    /// What `options` has besides, such as a cloud's name for the server. Only a login can carry it.
    pub(super) login_options: Vec<String>,
    /// If the URL says so.
    pub(super) pool_mode: Option<PoolMode>,
}

/// The words of `options`, in which a backslash escapes a space.
fn words(text: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        let last = words.len() - 1;
        match letter {
            '\\' => words[last].extend(letters.next()),
            _ if letter.is_whitespace() => words.push(String::new()),
            _ => words[last].push(letter),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

/// libpq's other way to list hosts: `?host=one,two&port=5432,5433`.
fn read_hosts(server: &mut Server, options: &mut Options) -> Result<()> {
    if let Some(names) = options.text(&["host"]) {
        let port = server.hosts[0].port;
        let host = |name: &str| Host {
            name: Some(name.to_owned()),
            port,
        };
        server.hosts = names.split(',').map(host).collect();
    }
    if let Some(ports) = options.text(&["port"]) {
        let ports: Result<Vec<u16>, _> = ports.split(',').map(str::parse).collect();
        let ports = ports.map_err(|_| error!(Usage, "port must be a number"))?;
        if ports.len() != 1 && ports.len() != server.hosts.len() {
            bail!(Usage, "port must be one number, or one for each host");
        }
        for (host, &port) in server.hosts.iter_mut().zip(ports.iter().cycle()) {
            host.port = Some(port);
        }
    }
    Ok(())
}

fn read_tls(options: &mut Options) -> Result<Tls> {
    let weak = [("disable", ()), ("prefer", ())];
    if options.choice(&["channel_binding"], &weak).is_err() {
        bail!(
            Usage,
            "Partwise cannot honour channel_binding=require; put sslmode=verify-full in its \
             place, which also keeps a man in the middle out"
        );
    }
    options.choice(&["gssencmode"], &weak)?;
    // No older version is ever used.
    let versions = [("TLSv1", ()), ("TLSv1.1", ()), ("TLSv1.2", ())];
    options.choice(&["ssl_min_protocol_version"], &versions)?;
    let factories = [("org.postgresql.ssl.NonValidatingFactory", ())];
    let trusts_any = options.choice(&["sslfactory"], &factories)?.is_some();
    let implied = match options.flag(&["ssl"])? {
        Some(true) if options.is_jdbc && !trusts_any => Some(TlsMode::VerifyFull),
        Some(true) => Some(TlsMode::Require),
        _ => None,
    };
    if implied.is_none() {
        options.default_from("PGSSLMODE", &["sslmode"]);
    }
    // libpq's way from before sslmode.
    let is_required = std::env::var("PGREQUIRESSL").is_ok_and(|it| it == "1");
    let implied =
        implied.or((is_required && !options.has(&["sslmode"])).then_some(TlsMode::Require));
    let names_roots = options.has(Tls::ROOTS);
    let mut tls = Tls::read(options, implied)?;
    if let Ok(roots) = std::env::var("PGSSLROOTCERT")
        && tls.mode != TlsMode::Disable
        && !names_roots
        && !roots.is_empty()
    {
        // A file is for all servers, so it forces no TLS on one whose URL asks for none.
        match tls.mode >= TlsMode::Require || roots == "system" {
            true => tls.trust(roots),
            false => options.ignore("PGSSLROOTCERT, since sslmode does not require TLS".into()),
        }
    }
    Ok(tls)
}

impl PostgresUrl {
    pub fn parse(text: &str) -> Result<Self> {
        let (mut server, mut options) = Server::parse(text)?;
        // The driver knows libpq's other variables by itself.
        options.default_from("PGSSLCERT", &["sslcert"]);
        options.default_from("PGSSLKEY", &["sslkey"]);
        options.default_from("PGCHANNELBINDING", &["channel_binding"]);
        options.default_from("PGTARGETSESSIONATTRS", WANTED_NAMES);

        read_hosts(&mut server, &mut options)?;
        server.tls = read_tls(&mut options)?;
        server.wanted = options.choice(WANTED_NAMES, WANTED)?;
        let second = Duration::from_secs(1);
        if let Some(timeout) = options.timeout(&["connect_timeout"], second)? {
            server.connect_timeout = timeout;
        }
        let address = match options.text(&["hostaddr"]).map(|it| it.parse()) {
            Some(Ok(address)) if server.hosts.len() == 1 => Some(address),
            Some(_) => bail!(Usage, "hostaddr must be one IP address, for one host"),
            None => None,
        };
        let modes = [
            ("session", PoolMode::Session),
            ("transaction", PoolMode::Transaction),
        ];
        let is_pooled = options.flag(&["pgbouncer"])? == Some(true);
        let pool_mode = options.choice(&["pool_mode"], &modes)?;
        let mut url = Self {
            server,
            address,
            application: options.text(&["application_name"]),
            settings: Vec::new(),
            login_options: Vec::new(),
            pool_mode: pool_mode.or(is_pooled.then_some(PoolMode::Transaction)),
        };
        url.read_settings(&mut options)?;
        url.server.warning = options.finish()?;
        Ok(url)
    }

    fn read_settings(&mut self, options: &mut Options) -> Result<()> {
        let mut settings = Vec::new();
        for (name, value) in options.take_where(|it| it == "options" || it.starts_with("options["))
        {
            if let Some(name) = name.strip_prefix("options[") {
                settings.push((name.trim_end_matches(']').to_owned(), value));
                continue;
            }
            let mut words = words(&value).into_iter();
            while let Some(mut word) = words.next() {
                if word == "-c" {
                    word += &words.next().unwrap_or_default();
                }
                let setting = word.strip_prefix("-c").or(word.strip_prefix("--"));
                match setting.and_then(|it| it.split_once('=')) {
                    Some((name, value)) => settings.push((name.replace('-', "_"), value.into())),
                    None => self.login_options.push(word),
                }
            }
        }
        if let Some(schemas) = options.text(&["currentSchema", "search_path", "schema"]) {
            settings.push(("search_path".into(), schemas));
        }
        if options.flag(&["readOnly"])? == Some(true) {
            settings.push(("default_transaction_read_only".into(), "on".into()));
        }
        for (name, value) in settings {
            let name = name.to_lowercase();
            match OUR_SETTINGS.contains(&&*name) {
                true => options.ignore(format!("the setting {name}")),
                false => self.settings.push((name, value)),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(options: &str) -> Result<PostgresUrl> {
        PostgresUrl::parse(&format!("jdbc:postgresql://db/app?{options}"))
    }

    #[test]
    fn no_way_to_ask_for_tls_is_weakened() {
        for (options, mode) in [
            ("sslMode=VERIFY_FULL", TlsMode::VerifyFull),
            ("ssl=true", TlsMode::VerifyFull),
            ("ssl", TlsMode::VerifyFull),
            ("ssl=true&sslmode=require", TlsMode::Require),
            ("sslmode=require&sslrootcert=ca.crt", TlsMode::VerifyCa),
            ("sslrootcert=system", TlsMode::VerifyFull),
            ("sslmode=allow", TlsMode::Prefer),
        ] {
            assert_eq!(parse(options).unwrap().server.tls.mode, mode, "{options}");
        }
        for options in [
            "ssl=true&sslmode=disable",
            "sslmode=verify",
            "sslmod=require",
            "sslcrl=revoked.pem",
            "channel_binding=require",
            "gssencmode=require",
            "require_auth=scram-sha-256",
            "ssl_min_protocol_version=TLSv1.3",
            "curentSchema=tenant",
        ] {
            assert!(parse(options).is_err(), "{options}");
        }
        for options in ["password=ab&Secret9", "Password=ab&Secret9"] {
            let refusal = parse(options).err().unwrap();
            assert!(refusal.message.contains("a part of its password"));
            assert!(!refusal.message.contains("Secret9"));
        }
    }

    #[test]
    fn settings_are_found_in_each_spelling_and_the_rest_is_warned_of() {
        let url = parse(
            "options=-c%20a=1%20-cb=x\\%20y%20--c-d=3%20endpoint=e%20-c%20TimeZone=UTC\
             &options[f]=4&currentSchema=g,h&reWriteBatchedInserts=true",
        )
        .unwrap();
        let settings = url.settings.iter().map(|it| format!("{}={}", it.0, it.1));
        assert_eq!(
            settings.collect::<Vec<_>>(),
            ["a=1", "b=x y", "c_d=3", "f=4", "search_path=g,h"]
        );
        assert_eq!(url.login_options, ["endpoint=e"]);
        let warning = url.server.warning.unwrap();
        assert!(warning.ends_with("the setting timezone, reWriteBatchedInserts"));
    }

    #[test]
    fn hosts_are_listed_in_either_way() {
        for url in [
            "postgres://one:1,two:2/app",
            "postgres:///app?host=one,two&port=1,2",
        ] {
            let hosts = PostgresUrl::parse(url).unwrap().server.hosts;
            let hosts: Vec<String> = hosts.iter().map(Host::to_string).collect();
            assert_eq!(hosts, ["one:1", "two:2"]);
        }
    }
}
