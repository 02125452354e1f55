//! What a whole server does to a run: its global settings, its time zones, and its crash.

use rustix::process::Signal;

use crate::support::*;

#[test]
fn own_server_crash_fails_a_run_with_an_unlogged_table() {
    let server = OwnServer::start(Kind::Postgres);
    for table in ["copy", "source"] {
        let db = server.database();
        db.with_source(100)
            .run(&format!("ALTER TABLE {table} SET UNLOGGED"));
        let site = Site::new(&db, &copy_step("chunk = 5")).with("PARTWISE_SLOTS", "1");
        let run = site
            .start_failing("run job.toml", "after-commit=3*off->1*return(freeze)")
            .once_frozen();
        server.crash();
        run.signal(Signal::CONT);
        run.wait()
            .exits(1)
            .says(&format!("empties the unlogged table {table}"));
        let failed = site.refuses(1, "has crashed").json();
        db.run("TRUNCATE source, copy")
            .insert("source", (1..=9).map(|id| format!("{id}, 0")));
        let again = site.follow(&failed["advice"][0]).exits(0);
        assert_eq!(again.stderr.contains("is unlogged"), table == "copy");
        db.assert_copied_once();
    }
}

#[test]
fn own_server_globals_hide_and_change_nothing() {
    let server = OwnServer::start(Kind::MySql);
    let db = server.database();
    db.with_source(50)
        .run("ALTER TABLE source ADD t TEXT; ALTER TABLE copy ADD t TEXT; UPDATE source SET t = ''")
        .run("SET GLOBAL sql_select_limit = 3, completion_type = 2 /*M! , sql_mode = 'EMPTY_STRING_IS_NULL' */");
    Site::new(&db, &copy_step("chunk = 10")).run();
    db.assert_copied_once();
    assert_eq!(db.count("copy WHERE t IS NULL"), 0);
}

/// The server's own tables, with Berlin's summer of 2024.
const BERLIN: &str = "
    INSERT INTO mysql.time_zone VALUES (1, 'N'); INSERT INTO mysql.time_zone_name VALUES ('Europe/Berlin', 1);
    INSERT INTO mysql.time_zone_transition_type VALUES (1, 0, 3600, 0, 'CET'), (1, 1, 7200, 1, 'CEST');
    INSERT INTO mysql.time_zone_transition VALUES (1, 1711846800, 1), (1, 1729990800, 0)";

#[test]
fn own_server_zone_is_followed_or_warned_of() {
    let server = OwnServer::start(Kind::MySql);
    let db = server.database();
    let columns = "(id INT, at TIMESTAMP NULL, KEY (at))";
    db.run(&format!("CREATE TABLE source {columns}; CREATE TABLE copy {columns}; ALTER TABLE source ADD PRIMARY KEY (id)"));
    // Each lies within an hour of a midnight in Berlin: in July, and in January.
    let edges = ["07-09 22:30", "07-10 22:30", "01-09 22:30", "01-09 23:30"];
    db.insert(
        "source",
        edges
            .iter()
            .zip(1..)
            .map(|(time, id)| format!("{id}, '2024-{time}'")),
    );
    let read = "table = 'source', where = \"DATE(at) IN ('2024-07-10', '2024-01-10')\"";
    let site = between(&db, &db, read, "table = 'copy'");
    site.partwise("run job.toml")
        .exits(0)
        .says("does not know the time zone Europe/Berlin");

    db.run("DELETE FROM copy").run(BERLIN);
    site.partwise("run job.toml").exits(0).hides("warning");
    assert_eq!(db.rows("SELECT id FROM copy ORDER BY id"), ["1", "4"]);

    // Every ten minutes through the hour that the clocks repeat, as the key and as a value.
    db.run("DELETE FROM source").insert(
        "source",
        (0..36).map(|id| format!("{id}, FROM_UNIXTIME(1729980000 + {id} * 600)")),
    );
    for write in [
        "table = 'copy'",
        "sql = 'INSERT INTO copy VALUES (:id, :at)'",
    ] {
        let site = between(db.run("DELETE FROM copy"), &db, "table = 'source'", write);
        site.edit("skip_limit = 9", "chunk = 2\npartition = { by = 'at' }");
        site.run();
        assert_eq!(
            db.rows("SELECT * FROM copy ORDER BY id"),
            db.rows("SELECT * FROM source ORDER BY id")
        );
    }
}

#[test]
fn a_databases_own_settings_change_no_value() {
    let db = Db::new(Kind::Postgres);
    db.run(&format!(
        "ALTER DATABASE {0} SET array_nulls = off; ALTER DATABASE {0} SET DateStyle = 'SQL, DMY';
         ALTER DATABASE {0} SET IntervalStyle = sql_standard; ALTER DATABASE {0} SET extra_float_digits = -5;
         CREATE TABLE source (id int PRIMARY KEY, t text, i interval, days date[], floats float8[]);
         CREATE TABLE copy (LIKE source INCLUDING ALL);
         INSERT INTO source VALUES (1, NULL, '-1 day +2 hours', '{{2024-03-04}}', '{{0.1234567890123456}}')",
        db.name
    ));
    Site::new(&db, &(copy_step("") + "mode = 'upsert'")).run();
    assert_eq!(db.count("(TABLE source INTERSECT TABLE copy) AS same"), 1);
}
