//! Every example, started as its header says.

use crate::support::*;

/// Writes an example, runs it beside its script, and returns the run's last step.
fn example(name: &str, script: Option<&str>) -> (Site, serde_json::Value) {
    let mut site = Site::empty();
    site.partwise(&format!("init {name}"))
        .exits(0)
        .says("next: partwise run");
    let mut server = None;
    match script.map(|script| {
        (
            script,
            Process::start(site.command("python3").args([script, "0"])),
        )
    }) {
        Some((script, process)) if script.ends_with("server.py") => {
            let port = server
                .insert(process.once_it_says("\n"))
                .output()
                .split_whitespace()
                .last()
                .unwrap()
                .to_owned();
            site = site.with("NOTIFY_URL", &format!("http://127.0.0.1:{port}"));
        }
        Some((_, process)) => _ = process.wait().exits(0),
        None => {}
    }
    site.partwise(&format!("plan {name}.toml")).exits(0);
    let run = site
        .partwise(&format!("run {name}.toml --json"))
        .exits(0)
        .json();
    (
        site,
        run["steps"].as_array().unwrap().last().unwrap().clone(),
    )
}

#[test]
fn init_writes_one_file_and_lists_all_the_examples() {
    let site = Site::empty();
    site.partwise("init").exits(0);
    assert_eq!(site.path("").read_dir().unwrap().count(), 1);
    site.partwise("init").exits(2).says("here already");
    let listed = site.partwise("init --list").exits(0).stdout;
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples"))
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap());
    files
        .filter_map(|file| file.strip_suffix(".toml").map(String::from))
        .for_each(|name| assert!(listed.contains(&name), "{name}"));
}

fn access_log_and_backfill(db: &Db) {
    let site = Site::empty().with("APP_DATABASE_URL", &db.url);
    for name in ["access-log", "backfill"] {
        site.partwise(&format!("init {name}")).exits(0);
        site.partwise(&format!("run {name}.toml")).exits(0);
    }
    assert_eq!(
        db.rows("SELECT * FROM device_type_stat ORDER BY 1, 2"),
        db.rows(
            "SELECT user_id, \
        device_type, count(*), sum(duration_ms) FROM access_log GROUP BY 1, 2 ORDER BY 1, 2"
        )
    );
    assert_eq!(
        db.rows("SELECT week_start, sum(visits) FROM weekly_access_stat GROUP BY 1 ORDER BY 1"),
        ["2024-12-30|47000", "2025-01-06|15500"]
    );
    assert_eq!(db.count("account WHERE email_key = lower(email)"), 40_000);
}
on_each_database!(access_log_and_backfill);

#[test]
fn monthly_load() {
    let (site, last) = example("monthly-load", Some("library_server.py"));
    assert_eq!(
        (counts(&site.status()["steps"][1]), counts(&last)),
        ([12_000, 120, 0, 990], [12, 0, 0, 12])
    );
    assert_eq!(site.path("downloads").read_dir().unwrap().count(), 0);
    let sums = "import sqlite3; print(*sqlite3.connect('library.db').execute('SELECT \
        sum(loan_cnt) FROM book UNION ALL SELECT sum(loan_cnt) FROM required_update'))";
    let loans = |rows: std::ops::Range<i64>| {
        rows.filter(|row| row % 100 != 99)
            .flat_map(|row| (0..12).map(move |library| (row + library) % 10))
            .sum::<i64>()
    };
    Process::start(site.command("python3").args(["-c", sums]))
        .wait()
        .says(&format!("({},) ({},)", loans(0..900), loans(900..1000)));
}

#[test]
fn nightly_cleanup() {
    let (site, last) = example("nightly-cleanup", Some("make_nas.py"));
    let found = |kind| {
        Process::start(
            site.command("find").args(
                ["nas", "-type", kind]
                    .into_iter()
                    .chain((kind == "d").then_some("-empty")),
            ),
        )
        .wait()
        .stdout
        .lines()
        .count() as i64
    };
    assert!((740..=820).contains(&counts(&last)[3]));
    assert_eq!([found("f"), found("d")], [2000 - counts(&last)[3], 0]);
}

#[test]
fn the_smaller_examples() {
    assert_eq!(
        counts(&example("second-database", None).1),
        [40_000, 0, 0, 40_000]
    );
    assert_eq!(
        counts(&example("notifications", Some("notify_server.py")).1),
        [1000, 0, 100, 900]
    );
    assert_eq!(counts(&example("python-enrich", None).1), [4, 1, 1, 2]);
    let (site, last) = example("export", None);
    assert_eq!(
        (counts(&last), site.path("out").read_dir().unwrap().count()),
        ([40_000, 0, 0, 40_000], 1)
    );
}

/// Runs a job that is killed at several points of its last step, until it completes.
fn run_through_kills(site: &Site, name: &str, step: &str) {
    let path = format!("{name}.toml");
    let named = format!("name = \"{step}\"");
    site.write(
        &path,
        site.read(&path)
            .replace(&named, &format!("{named}\nchunk = 1000\nattempts = 9")),
    );
    let run = format!("run {path} --key once");
    site.partwise(&format!("{run} --skip {step}")).exits(0);
    for point in [
        "after-write",
        "before-checkpoint",
        "after-commit",
        "before-complete",
    ] {
        let killed = site.start_failing("resume 1", &format!("{point}=1*off->1*return(kill)"));
        assert_eq!(killed.wait().code, None, "{point}");
    }
    site.partwise(&run).exits(0);
}

fn the_settlement_comes_through_kills_with_the_sums_of_plain_sql(db: &Db) {
    let site = Site::empty().with("APP_DATABASE_URL", &db.url);
    site.partwise("init settlement").exits(0);
    site.partwise("plan settlement.toml").exits(0);
    run_through_kills(&site, "settlement", "settle");
    site.partwise("try settlement.toml --rows 5")
        .exits(0)
        .says("table merchant_total would get");

    // In whole numbers, which all three databases compute exactly: cents, and their 10,000ths.
    let whole = |sql: &str| {
        format!(
            "CAST(round({sql}) AS {})",
            db.pick("BIGINT", "SIGNED", "INTEGER")
        )
    };
    let over = db.pick("/", "DIV", "/");
    let lines = format!(
        "WITH exact AS (SELECT id, merchant, qty * {} AS total, qty * {0} * {} AS fee
                        FROM sale JOIN fee_rule ON merchant_id = merchant WHERE status = 'PAID' AND qty <> 0),
         line AS (SELECT id, merchant, total, (CASE WHEN fee < 0 THEN -1 ELSE 1 END)
                      * ((abs(fee) + 4999 + abs(fee) {over} 10000 % 2) {over} 10000) AS fee FROM exact)",
        whole("price * 100"),
        whole("rate * 10000")
    );
    assert_eq!(
        db.rows(&format!(
            "SELECT id, {} FROM settlement_line ORDER BY 1",
            whole("fee * 100")
        )),
        db.rows(&format!("{lines} SELECT id, fee FROM line ORDER BY 1"))
    );
    assert_eq!(
        db.rows(&format!(
            "SELECT merchant, orders, {}, {}, refunds FROM merchant_total ORDER BY 1",
            whole("fees * 100"),
            whole("payout * 100")
        )),
        db.rows(&format!(
            "{lines} SELECT merchant, count(*), sum(fee), sum(total - fee), count(CASE WHEN total < 0 THEN 1 END)
             FROM line GROUP BY 1 ORDER BY 1"
        ))
    );
    assert_eq!(site.list("rejects 1").len(), 3);
}
on_each_database!(the_settlement_comes_through_kills_with_the_sums_of_plain_sql);

#[test]
fn a_spring_processor_comes_through_kills_with_the_sums_of_plain_sql() {
    let site = Site::empty();
    let printed = site.partwise("init spring-processor").exits(0).stdout;
    for arguments in printed
        .lines()
        .filter_map(|it| it.strip_prefix("next: mvn "))
    {
        // With no limit on its time, since Maven may have much to download.
        let built = site
            .command("mvn")
            .args(arguments.split(' '))
            .output()
            .unwrap();
        assert!(
            built.status.success(),
            "{}",
            String::from_utf8_lossy(&built.stdout)
        );
    }
    let mut site = site;
    for kind in [Kind::Postgres, Kind::MySql, Kind::Sqlite] {
        let db = Db::new(kind);
        site = site.with("APP_DATABASE_URL", &db.url);
        site.write(
            "spring-processor.toml",
            include_str!("../examples/spring-processor.toml"),
        );
        _ = std::fs::remove_dir_all(site.path(".partwise"));
        run_through_kills(&site, "spring-processor", "invoice");
        assert_eq!(counts(&site.status()["steps"][2]), [10_000, 100, 3, 9897]);
        let in_cents = |sql: &str| {
            format!(
                "sum(CAST(round({sql}) AS {}))",
                db.pick("BIGINT", "SIGNED", "INTEGER")
            )
        };
        assert_eq!(
            db.one(&format!(
                "SELECT sum(order_id), {} FROM invoice WHERE due_on = '2026-02-14'",
                in_cents("tax * 100")
            )),
            db.one(&format!(
                "SELECT sum(id), {} FROM sale WHERE country <> 'XX' AND net_amount > 0",
                in_cents(
                    "round(net_amount * 100) * CASE country WHEN 'DE' THEN 19 ELSE 10 END / 100.0"
                )
            ))
        );
    }
}
