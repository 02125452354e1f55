//! URLs as people have them. No option is dropped in silence.

use std::process::Command;

use crate::support::*;

/// The database's URL as Spring has it, with more options.
fn jdbc(db: &Db, options: &str) -> String {
    let (user, password) = db
        .direct_url
        .split(['/', '@'])
        .nth(2)
        .unwrap()
        .split_once(':')
        .unwrap();
    let scheme = db.pick("postgresql", "mysql", "");
    let place = format!("{}/{}", db.host(), db.name);
    format!("jdbc:{scheme}://{place}?user={user}&password={password}&{options}")
}

/// A job that holds only if its session has TLS.
fn needing_tls(db: &Db) -> Site {
    let query = db.pick(
        "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
        "SELECT count(*) FROM information_schema.session_status \
         WHERE variable_name = 'Ssl_cipher' AND variable_value <> ''",
        "",
    );
    let query = match db.kind == Kind::MySql && !db.is_mariadb() {
        true => query.replace("information_schema", "performance_schema"),
        false => query.into(),
    };
    Site::new(db, &step(&format!("assert = \"{query}\"")))
}

fn a_jdbc_url_works(db: &Db) {
    db.with_source(5);
    let url = match db.kind {
        Kind::Sqlite => db.url.replace("sqlite://", "jdbc:sqlite:"),
        _ => jdbc(db, "sslMode=disable&rewriteBatchedStatements=true"),
    };
    let site = Site::new(db, &copy_step("").replace("${APP_URL}", &url));
    let outcome = site
        .partwise("run job.toml")
        .exits(0)
        .hides("test-password");
    db.assert_copied_once();
    if db.kind != Kind::Sqlite {
        outcome.says("have no effect in Partwise: rewriteBatchedStatements");
        let store = std::fs::read(site.path(".partwise/state.db")).unwrap();
        assert!(!String::from_utf8_lossy(&store).contains("test-password"));
    }
}
on_each_database!(a_jdbc_url_works);

#[test]
fn a_store_takes_a_jdbc_url_with_a_schema() {
    let db = Db::new(Kind::Postgres);
    db.with_source(5).run("CREATE SCHEMA batch");
    let url = jdbc(&db, "sslmode=disable&currentSchema=batch&tcpKeepAlive=true");
    let site = Site::new(&db, &copy_step("")).with("PARTWISE_STATE", &url);
    site.partwise("run job.toml").exits(0).says("tcpKeepAlive");
    assert_eq!(db.one("SELECT state FROM batch.partwise_run"), "completed");
}

#[test]
fn what_cannot_be_honoured_is_refused_before_any_connection() {
    let db = Db::new(Kind::Postgres);
    let site = || Site::new(&db, &step("assert = 'SELECT 1'")).with_postgres_store();
    for (variable, url, words) in [
        (
            "APP_URL",
            jdbc(&db, "channel_binding=require"),
            "verify-full",
        ),
        (
            "APP_URL",
            jdbc(&db, "sslmod=require"),
            "did you mean sslmode",
        ),
        ("PARTWISE_STATE", jdbc(&db, "sslcrl=a"), "cannot honour"),
        (
            "PARTWISE_BROKER",
            server("PARTWISE_TEST_RABBITMQ") + "?cacertfile=a",
            "cannot honour the option cacertfile",
        ),
    ] {
        let site = site().with(variable, &url);
        site.refuses(2, words).hides("test-password");
    }
}

#[test]
fn tls_trusts_the_named_root_alone() {
    let ours = format!("{}/ca.crt", server("PARTWISE_TEST_SERVERS"));
    let folder = Site::empty();
    let other = folder.path("other.crt").display().to_string();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=other";
    let mut openssl = Command::new("openssl");
    openssl
        .args(request.split(' '))
        .args(["-keyout", "/dev/null", "-out", &other]);
    Process::start(&mut openssl).wait().exits(0);

    for db in [Kind::Postgres, Kind::MySql].map(Db::new) {
        let root = db.pick("sslrootcert", "ssl-ca", "");
        let strictest = db.pick("ssl=true", "sslMode=VERIFY_IDENTITY", "");
        let site = |options: &str| needing_tls(&db).with("APP_URL", &jdbc(&db, options));
        site("sslMode=disable").refuses(1, "does not hold");
        site(strictest).refuses(1, "certificate");
        site(strictest).with("SSL_CERT_FILE", &ours).run();
        site(&format!("{strictest}&{root}={ours}")).run();
        for mode in ["verify-ca", "require"] {
            // The system's roots have signed the server's certificate.
            site(&format!("sslMode={mode}&{root}={other}"))
                .with("SSL_CERT_FILE", &ours)
                .refuses(1, "certificate");
        }
        let misnamed = |mode: &str| {
            let url = jdbc(&db, &format!("sslMode={mode}&{root}={ours}"));
            let url = match db.kind {
                Kind::Postgres => url.replace("127.0.0.1", "db.invalid") + "&hostaddr=127.0.0.1",
                _ => url + "&tls-sni-servername=db.invalid",
            };
            needing_tls(&db).with("APP_URL", &url)
        };
        misnamed("verify-ca").run();
        misnamed("verify-full").refuses(1, "certificate");
    }
}

/// A new account's password is in no cache, so MySQL asks for it in full.
#[test]
fn tls_with_a_named_root_carries_a_first_login_and_a_large_copy() {
    let ours = format!("{}/ca.crt", server("PARTWISE_TEST_SERVERS"));
    for db in [Kind::Postgres, Kind::MySql].map(Db::new) {
        db.with_source(20_000);
        let all = db.pick("SCHEMA public", &db.name, "").to_owned() + db.pick("", ".*", "");
        let url = db.account("ALL", &[&all, "source", "copy"]);
        let (start, _) = url.split_once('?').unwrap();
        let start = format!(
            "{}@{}/{}",
            start.split_once('@').unwrap().0,
            db.host(),
            db.name
        );
        let url = format!("{start}?sslmode=verify-ca&sslrootcert={ours}");
        let site = Site::new(&db, &copy_step("")).with("APP_URL", &url);
        site.run();
        db.assert_copied_once();
        site.with("APP_URL", &url.replace("limited", "wrong"))
            .refuses(1, db.pick("authentication failed", "Access denied", ""));
    }
}

#[test]
fn tls_root_in_a_variable_is_honoured_or_warned_of() {
    let db = Db::new(Kind::Postgres);
    let url = jdbc(&db, "");
    let with_root = |root| {
        needing_tls(&db)
            .with("APP_URL", &url)
            .with("PGSSLROOTCERT", root)
    };
    with_root("system").refuses(1, "certificate");
    with_root("other.pem")
        .partwise("run job.toml")
        .exits(0)
        .says("PGSSLROOTCERT");
}
