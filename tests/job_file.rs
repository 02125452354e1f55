//! A wrong job file is refused before any work, with its line.

use crate::support::*;

#[test]
fn each_mistake_names_its_line_and_its_cause() {
    let rows = "read = { table = \"t\" }\nwrite = { table = \"u\" }";
    for (keys, line, words) in [
        (
            format!("{rows}\nskip_limt = 3"),
            7,
            "unknown key `skip_limt`; did you mean \
            `skip_limit`?",
        ),
        (
            "read = { table = \"t\" }\n[[step.write]]\n\
            tabel = \"u\""
                .into(),
            7,
            "did you mean `table`?",
        ),
        (
            "read = { table = \"t\" }\nwrite = { table = \"u\", mode = \"upsrt\" }".into(),
            6,
            "did \
            you mean `upsert`?",
        ),
        (format!("{rows}\nchunk = \"many\""), 7, "invalid type"),
        (
            "read = { files = 'a.csv', columns.id = 'integer' }".into(),
            5,
            "expected a table of keys",
        ),
        (format!("{rows}\nchunk = 0"), 7, "`chunk` is 1 to"),
        (
            format!("{rows}\ntimeout = \"soon\""),
            7,
            "not a length of time",
        ),
        (
            format!("{rows}\nafter = [\"wrk\"]"),
            7,
            "did you mean `work`?",
        ),
        (format!("{rows}\nafter = \"work\""), 7, "wait for itself"),
        (
            format!("{rows}\ndatabase = \"ap\""),
            5,
            "did you mean `app`?",
        ),
        (
            format!("{rows}\npartition = {{ count = 2, size = 3 }}"),
            7,
            "only one of",
        ),
        (
            "sql = \"UPDATE t SET n = 1\"\npartition = { table = \"t\" }".into(),
            5,
            "no statement \
            uses :range",
        ),
        (
            "sql = \"BEGIN; DELETE FROM t; COMMIT\"".into(),
            5,
            "each transaction itself",
        ),
        (
            "sql = \"DELETE FROM t WHERE day = :day\"".into(),
            5,
            ":day is no parameter",
        ),
        (
            "read = { query = \"SELECT 1\" }\n\
            write = { table = \"u\" }"
                .into(),
            5,
            "needs `partition.by`",
        ),
        (
            "read = { table = \"t\" }\nwrite = { table = \"u\", aggregate = { n = \"median(x)\" } \
            }"
            .into(),
            6,
            "not an aggregate",
        ),
        (
            "read = { table = \"t\" }\nwrite = { table = \"u\", mode = \"add\", aggregate = { n = \
            \"avg(x)\" } }"
                .into(),
            6,
            "cannot be added up",
        ),
        (
            "read = { table = \"t\" }\n\
            write = [{ table = \"u\" }, { file = \"f\" }]"
                .into(),
            6,
            "one transaction",
        ),
        (
            "read = { files = \"*\", encoding = \"klingon\" }\n\
            write = { table = \"u\" }"
                .into(),
            5,
            "not an encoding",
        ),
        (
            "sql = \"SELECT 1\"\ncommand = [\"true\"]".into(),
            3,
            "exactly one of",
        ),
        ("sql = \"unclosed".into(), 5, "string"),
    ] {
        let site = Site::empty().with("APP_URL", "sqlite://never.db");
        site.write("job.toml", step(&keys));
        site.refuses(2, words).says(&format!("job.toml:{line}:"));
        assert!(!site.path(".partwise").exists());
    }
}

#[test]
fn the_environment_is_checked_before_any_work() {
    let site = Site::empty();
    site.refuses(2, "cannot read the job file");
    site.write(
        "job.toml",
        format!(
            "\u{feff}{}",
            step("sql = \"SELECT 1\"").replace('\n', "\r\n")
        ),
    );
    site.refuses(2, "APP_URL is not set");
    let site = site.with("APP_URL", "oracle://scott:tiger123@db");
    site.refuses(2, "must begin with").hides("tiger123");
    site.with("APP_URL", "sqlite://new.db").run();
}

#[test]
fn relative_paths_start_at_the_job_file() {
    let site = Site::empty().with("APP_URL", "sqlite://app.db");
    site.write(
        "jobs/job.toml",
        step("sql = \"CREATE TABLE t (n INTEGER)\""),
    );
    site.partwise("run jobs/job.toml").exits(0);
    assert!(site.path("jobs/app.db").exists());
}

#[test]
fn the_schema_knows_the_keys() {
    let schema = Site::empty().partwise("schema").exits(0).json();
    assert_eq!(schema["$defs"]["Step"]["additionalProperties"], false);
    assert!(schema["$defs"]["Step"]["properties"]["skip_limit"]["description"].is_string());
}
