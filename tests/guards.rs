//! A step's own changes never make it meet a row twice, and what a guard cannot see it says.

use crate::support::*;

const ONE_CHUNK: &str = "the step is one chunk";

fn walk(db: &Db, sql: &str, partition: &str) -> Site {
    Site::new(
        db,
        &step(&format!(
            "chunk = 7\nsql = \"{sql}\"\npartition = {{ table = {partition} }}"
        )),
    )
}

#[test]
fn setting_the_key_is_refused_however_it_is_spelled() {
    let [postgres, mysql, sqlite] = [Kind::Postgres, Kind::MySql, Kind::Sqlite].map(Db::new);
    postgres.run(
        "CREATE TABLE source (id int PRIMARY KEY, n int) PARTITION BY HASH (id);
         CREATE TABLE part PARTITION OF source FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
    );
    mysql.with_source(20);
    sqlite.run("CREATE TABLE source (id INTEGER PRIMARY KEY, n INTEGER)");
    for (db, sql) in [
        (
            &sqlite,
            "UPDATE OR IGNORE source SET id = id + 100 WHERE :range",
        ),
        (
            &sqlite,
            "UPDATE source SET rowid = rowid + 100 WHERE :range",
        ),
        (
            &mysql,
            "INSERT INTO source SELECT * FROM source s WHERE :range(s) ON DUPLICATE KEY UPDATE id = s.id + 100",
        ),
        (&mysql, "UPDATE source SET _rowid = id + 100 WHERE :range"),
        (&postgres, "UPDATE part SET id = id + 100 WHERE :range"),
    ] {
        walk(db, sql, "'source'").refuses(1, "may change id");
    }
}

fn rows_that_a_step_inserts_are_not_read_again(db: &Db) {
    db.with_source(100)
        .run("UPDATE source SET id = id * 2 + 1000");
    let sql = "INSERT INTO source (id, n) SELECT id + 11, n + 1 FROM source WHERE :range";
    walk(db, sql, "'source'")
        .partwise("run job.toml")
        .exits(0)
        .says(ONE_CHUNK);
    assert_eq!(db.one("SELECT count(*), max(n) FROM source"), "200|1");

    db.run("DELETE FROM source WHERE n > 0");
    let job = "chunk = 7\nread = { table = 'source' }\nwrite = { sql = 'INSERT INTO source VALUES (:id + 11, :n + 1)' }";
    let site = Site::new(db, &step(job));
    site.start_failing("run job.toml", "before-commit=return(kill)")
        .wait();
    assert_eq!(site.run()["written"], 100);
    assert_eq!(db.one("SELECT count(*), max(n) FROM source"), "200|1");
}
on_each_database!(rows_that_a_step_inserts_are_not_read_again);

#[test]
fn a_random_key_makes_one_chunk_and_a_counted_one_does_not() {
    for (key, is_one_chunk) in [("uuid DEFAULT gen_random_uuid()", true), ("serial", false)] {
        for job in [
            "sql = 'INSERT INTO t (n) SELECT n + 1 FROM t WHERE :range'\npartition = { table = 't' }",
            "read = { table = 't', select = 'n + 1 AS n' }\nwrite = { table = 't' }",
        ] {
            let db = Db::new(Kind::Postgres);
            db.run(&format!("CREATE TABLE t (id {key} PRIMARY KEY, n int); INSERT INTO t (n) SELECT 0 FROM generate_series(1, 100)"));
            let done = Site::new(&db, &step(&format!("chunk = 7\n{job}"))).run();
            assert_eq!(db.one("SELECT count(*), max(n) FROM t"), "200|1");
            assert_eq!(
                done["partitions"]["total"] == 1,
                is_one_chunk,
                "{key}: {job}"
            );
        }
    }
}

fn a_key_that_the_server_changes_brings_no_row_back(db: &Db) {
    db.run(db.pick(
        "CREATE TABLE source (id int PRIMARY KEY, n int, at timestamp); CREATE INDEX ON source (at);
         CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.at = now(); RETURN NEW; END';
         CREATE TRIGGER touch BEFORE UPDATE ON source FOR EACH ROW EXECUTE FUNCTION touch()",
        "CREATE TABLE source (id int PRIMARY KEY, n int, at DATETIME ON UPDATE CURRENT_TIMESTAMP, KEY (at))",
        "CREATE TABLE source (id INTEGER PRIMARY KEY, n int, at TEXT); CREATE INDEX by_time ON source (at);
         CREATE TRIGGER touch AFTER UPDATE OF n ON source BEGIN
             UPDATE source SET at = datetime('now') WHERE id = NEW.id; END",
    ));
    let fill = || {
        db.run("DELETE FROM source").insert(
            "source",
            (1..=200).map(|id| format!("{id}, 0, '{}-01-01'", 1900 + id)),
        )
    };
    let sql = "UPDATE source SET n = n + 1 WHERE :range";
    walk(fill(), sql, "'source', by = 'at'")
        .partwise("run job.toml")
        .exits(0)
        .says("may change at");
    db.assert_incremented(1);
    walk(fill(), sql, "'source'")
        .partwise("run job.toml")
        .exits(0)
        .hides("warning");

    let job = "chunk = 7\npartition = { by = 'at' }\nread = { table = 'source', select = ['id', 'n + 1 AS n'] }\n\
               write = { table = 'source', mode = 'update' }";
    Site::new(fill(), &step(job)).run();
    db.assert_incremented(1);
}
on_each_database!(a_key_that_the_server_changes_brings_no_row_back);

fn a_view_hides_no_change_of_the_key(db: &Db) {
    db.with_source(100)
        .run("UPDATE source SET id = id * 2 + 1000; CREATE VIEW renamed AS SELECT id AS k, n FROM source");
    let job = "chunk = 7\npartition = { by = 'k' }\nread = { table = 'renamed' }\n\
               write = { sql = 'UPDATE source SET id = id + 51, n = n + 1 WHERE id = :k' }";
    let site = Site::new(db, &step(job));
    site.partwise("run job.toml").exits(0).says(ONE_CHUNK);
    db.assert_incremented(1);
    site.edit("id = id + 51, ", "");
    site.partwise("run job.toml").exits(0).hides(ONE_CHUNK);
    db.assert_incremented(2);
}
on_each_database!(a_view_hides_no_change_of_the_key);

#[test]
fn a_second_url_for_one_database_hides_nothing() {
    let db = Db::new(Kind::Postgres);
    db.with_source(20);
    between(
        &db,
        &db,
        "table = 'source'",
        "sql = 'UPDATE source SET id = id + 5 WHERE id = :id'",
    )
    .with("NEW_URL", &db.url.replace("127.0.0.1", "localhost"))
    .refuses(1, "may change id");
}

fn work_that_the_range_does_not_narrow_is_done_once(db: &Db) {
    db.with_source(50);
    let sql = "UPDATE source SET n = n + 1 WHERE :range AND id > 10 OR id <= 10";
    walk(db, sql, "'source'")
        .partwise("run job.toml")
        .exits(0)
        .says("brackets around an OR");
    db.assert_incremented(1);
    let sql = "INSERT INTO copy SELECT * FROM source; UPDATE source SET n = n + 1 WHERE :range";
    walk(db, sql, "'source'")
        .partwise("run job.toml")
        .exits(0)
        .says("with no :range");
    db.assert_copied_once();
}
on_each_database!(work_that_the_range_does_not_narrow_is_done_once);

#[test]
fn each_part_of_a_with_needs_the_range() {
    let db = Db::new(Kind::Postgres);
    db.with_source(50);
    let sql = "WITH bump AS (UPDATE source SET n = n + 1) INSERT INTO copy SELECT * FROM source WHERE :range";
    walk(&db, sql, "'source'")
        .partwise("run job.toml")
        .exits(0)
        .says(ONE_CHUNK);
    let sql = "WITH few AS (SELECT id FROM source WHERE :range) UPDATE source SET n = n + 1 WHERE id IN (SELECT id FROM few)";
    walk(&db, sql, "'source'")
        .partwise("run job.toml")
        .exits(0)
        .hides("warning");
    db.assert_incremented(2);
}

#[test]
fn code_that_cannot_be_seen_is_warned_of() {
    let db = Db::new(Kind::MySql);
    db.with_source(3)
        .run("CREATE PROCEDURE bump(which INT) UPDATE source SET n = n + 1 WHERE id = which");
    let site = Site::new(
        &db,
        &step("read = { table = 'source' }\nwrite = { sql = 'CALL bump(:id)' }"),
    );
    let outcome = site
        .partwise("run job.toml --json")
        .exits(0)
        .says("cannot see what statement 1 runs");
    assert_eq!(outcome.json()["steps"][0]["written"], 3);
}

const WITNESSES: &str = "partwise_checkpoint WHERE run = '0'";
const ROLLED_BACK: &str = "a statement has rolled back those before it";

#[test]
fn a_procedure_that_hides_a_deadlock_fails_the_step() {
    let db = Db::new(Kind::MySql);
    db.with_source(500).run(
        "CREATE PROCEDURE quietly() BEGIN
             DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END;
             UPDATE source SET n = n WHERE id = 2;
         END",
    );
    // It has changed more rows, so the server ends the job's transaction and not this one.
    let mut rival = db.session();
    rival
        .try_rows("BEGIN; UPDATE source SET n = 9 WHERE id > 1")
        .unwrap();
    let job = step("sql = ['UPDATE source SET n = n + 1 WHERE id = 1', 'CALL quietly()']");
    let site = Site::new(&db, &job);
    let run = site.start("run job.toml");
    site.until_waiting_for("a lock");
    // What the waiting chunk holds of the ledger is in no other job's way.
    Site::new(&db, &step("sql = 'DO 1'")).run();
    rival
        .try_rows("UPDATE source SET n = 9 WHERE id = 1; ROLLBACK")
        .unwrap();
    run.wait().exits(1).says(ROLLED_BACK);
    site.run();
    assert_eq!(db.one("SELECT sum(n) FROM source"), "1");
}

#[test]
fn a_procedure_that_undoes_only_its_own_work_goes_on() {
    let db = Db::new(Kind::MySql);
    let other = Db::new(Kind::MySql);
    db.with_source(3);
    other.run("CREATE TABLE counts (changed INT)").run(
        "CREATE PROCEDURE note(changed INT) BEGIN
             INSERT INTO counts VALUES (changed);
             START TRANSACTION; INSERT INTO counts VALUES (0); ROLLBACK;
         END",
    );
    let [here, there] = [&db, &other].map(|db| db.one("SELECT DATABASE()"));
    let change = format!("'UPDATE {here}.source SET n = n + 1', 'CALL note(ROW_COUNT())'");
    let job = step(&format!("sql = ['USE {there}', {change}, {change}]"));
    Site::new(&db, &job).run();
    db.assert_incremented(2);
    assert_eq!(other.rows("SELECT changed FROM counts"), ["3", "3"]);
    assert_eq!(db.count(WITNESSES), 0);
}

#[test]
fn the_check_for_a_rollback_leaves_no_trace() {
    let db = Db::new(Kind::MySql);
    db.with_source(3)
        .run("CREATE TABLE counts (changed INT)")
        .run("CREATE PROCEDURE bump() UPDATE source SET n = n + 1")
        .run("CREATE PROCEDURE keep() COMMIT");
    let note = "'INSERT INTO counts VALUES (ROW_COUNT())'";
    let list = format!("'CALL bump()', {note}, 'CALL keep()', 'DO missing()'");
    let site = Site::new(&db, &step(&format!("sql = [{list}]")));
    site.refuses(1, "statement 4");
    assert_eq!(db.rows("SELECT changed FROM counts"), ["3"]);

    assert_eq!(db.count(WITNESSES), 1);
    site.partwise("cancel 1").exits(0);
    site.partwise("prune --older-than 0s").exits(0);
    assert_eq!(db.count(WITNESSES), 0);
}

#[test]
fn a_procedure_that_rolls_the_chunk_back_fails_the_step() {
    let db = Db::new(Kind::MySql);
    db.with_source(3)
        .run("CREATE PROCEDURE give_up(which INT) ROLLBACK");
    let statements = step("sql = ['UPDATE source SET n = n + 1', 'CALL give_up(0)']");
    Site::new(&db, &statements).refuses(1, ROLLED_BACK);
    db.run("CREATE PROCEDURE keep() COMMIT");
    for list in [
        "'UPDATE source SET n = n + 1', '/*! ROLLBACK */'",
        "'CALL keep()', 'UPDATE source SET n = n + 1', 'CALL give_up(0)', 'DO 1'",
    ] {
        Site::new(&db, &step(&format!("sql = [{list}]"))).refuses(1, ROLLED_BACK);
    }
    // The statements after the call must not commit by themselves.
    let writer = step(
        "read = { table = 'source' }
         write = { sql = ['CALL give_up(:id)', 'UPDATE source SET n = n + 1 WHERE id = :id'] }",
    );
    Site::new(&db, &writer).refuses(1, "a procedure has ended the chunk's transaction");

    db.run("DROP PROCEDURE give_up; CREATE PROCEDURE give_up(which INT) DO which");
    Site::new(&db, &statements).run();
    db.assert_incremented(1);
}

#[test]
fn what_cannot_roll_back_is_found_beneath_a_view_a_partition_or_a_trigger() {
    let db = Db::new(Kind::MySql);
    db.with_source(9).run(
        "CREATE TABLE plain (id BIGINT, n INT) ENGINE = MyISAM;
         CREATE VIEW inner_view AS SELECT * FROM plain; CREATE VIEW outer_view AS SELECT * FROM inner_view;
         ALTER TABLE copy ADD CHECK (id <> 9);
         CREATE TRIGGER audit AFTER INSERT ON copy FOR EACH ROW INSERT INTO plain VALUES (NEW.id, 0)",
    );
    Site::new(&db, &copy_step("").replace("\"copy\"", "'outer_view'"))
        .refuses(1, "has no transactions");
    Site::new(&db, &copy_step("skip_limit = 1\npartition = { count = 1 }"))
        .refuses(1, "cannot be rolled back");

    let db = Db::new(Kind::Postgres);
    db.with_source(9).run(
        "DROP TABLE copy; CREATE TABLE copy (id bigint, n int) PARTITION BY RANGE (id);
         CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER far FOREIGN DATA WRAPPER nothing;
         CREATE FOREIGN TABLE remote PARTITION OF copy DEFAULT SERVER far",
    );
    Site::new(&db, &copy_step("")).refuses(1, "remote is a foreign table");
}

#[test]
fn row_level_security_is_warned_of() {
    let db = Db::new(Kind::Postgres);
    db.with_source(9).run(
        "ALTER TABLE source ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON source USING (id < 4);
         CREATE VIEW seen WITH (security_invoker) AS TABLE source; CREATE VIEW owned AS TABLE source",
    );
    let url = db.account("SELECT", &["source", "seen", "owned"]);
    for (read, is_narrowed) in [
        ("table = 'source'", true),
        ("table = 'seen'", true),
        ("query = 'SELECT * FROM source'", true),
        ("table = 'owned'", false),
    ] {
        let job = format!(
            "partition = {{ by = 'id' }}\nread = {{ {read} }}\nwrite = {{ file = 'a.csv' }}"
        );
        let done = Site::new(&db, &step(&job)).with("APP_URL", &url).run();
        assert_eq!(done["written"] == 3, is_narrowed);
        assert_eq!(
            done["warnings"].to_string().contains("row-level security"),
            is_narrowed,
            "{read}"
        );
    }
}

#[test]
fn plan_says_what_a_run_would_trip_over() {
    let db = Db::new(Kind::Sqlite);
    let job = copy_step("process = { exec = ['no-such-program'] }");
    let site = Site::new(db.with_source(1), &format!("[params]\nday = {{}}\n{job}"));
    site.partwise("plan job.toml -p day=A -p day=B")
        .exits(2)
        .says("given twice");
    let plan = || site.partwise("plan job.toml -p day=A");
    plan().exits(1).says("no program no-such-program");
    site.edit("'no-such-program'", "'python3', 'tidy.py'");
    plan().exits(1).says("no file tidy.py");
    site.write("tidy.py", "");
    plan().exits(0);
    site.write(
        "job.toml",
        site.read("job.toml") + "[[step]]\nname = 'next'\nassert = 'SELECT 1 FROM absent'",
    );
    plan().exits(1).says("no such table");
}

#[test]
fn a_repeat_is_foreseen_through_other_tables() {
    const TRIGGER: &str = "CREATE TRIGGER moves AFTER INSERT ON copy BEGIN
                           UPDATE source SET id = id + 1 WHERE id = NEW.id; END";
    for (setup, keys, table, rows) in [
        (
            "CREATE TABLE next (id INT, after INT); INSERT INTO next SELECT id + 1, id FROM source UNION SELECT id + 2, id + 1 FROM source",
            "sql = 'INSERT INTO source (id, n) SELECT x.id, 0 FROM source s JOIN next x ON x.after = s.id WHERE :range(s)'",
            "source",
            20,
        ),
        (
            "",
            "sql = 'INSERT INTO copy SELECT * FROM source WHERE :range UNION ALL SELECT * FROM source'",
            "copy",
            20,
        ),
        (
            "CREATE TABLE step (size INT); INSERT INTO step VALUES (1)",
            "sql = ['DELETE FROM copy WHERE :range', 'UPDATE source SET n = n + (SELECT size FROM step)']",
            "source WHERE n = 1",
            10,
        ),
        (
            "INSERT INTO copy SELECT * FROM source UNION SELECT 0, 0",
            "sql = 'DELETE FROM copy WHERE id NOT IN (SELECT id FROM source WHERE :range)'",
            "copy",
            10,
        ),
        (
            "INSERT INTO copy SELECT * FROM source",
            "sql = 'UPDATE copy SET id = id + 150, n = n + 1 WHERE :range'",
            "copy WHERE n = 1",
            10,
        ),
        (
            "CREATE TRIGGER adds AFTER INSERT ON copy WHEN NEW.n = 0 BEGIN INSERT INTO source VALUES (NEW.id + 1, 1); END",
            "read = { table = 'source' }\nwrite = { table = 'copy' }",
            "copy",
            10,
        ),
        (
            "",
            "partition = { by = 'r', count = 4 }\nwrite = { sql = 'UPDATE source SET n = n + 1 WHERE id = :id' }\n\
             read = { query = 'SELECT id, row_number() OVER (ORDER BY id) AS r FROM source WHERE n = 0' }",
            "source WHERE n = 1",
            10,
        ),
        (
            TRIGGER,
            "read = { table = 'source' }\nwrite = { table = 'copy' }",
            "copy",
            10,
        ),
        (
            "",
            "read = { table = 'source', select = ['id + 1 AS id'] }\nwrite = { sql = 'INSERT INTO source (id, n) VALUES (:id, 0)' }",
            "source",
            20,
        ),
    ] {
        let db = Db::new(Kind::Sqlite);
        db.with_source(10)
            .run("UPDATE source SET id = id * 100, n = 0")
            .run(setup);
        let partition = if keys.starts_with("sql") {
            "partition = { table = 'source' }"
        } else {
            ""
        };
        let site = Site::new(&db, &step(&format!("chunk = 1\n{partition}\n{keys}")));
        site.partwise("run job.toml").exits(0).says(ONE_CHUNK);
        assert_eq!(db.count(table), rows, "{keys}");
    }
}

#[test]
fn a_trigger_or_a_rule_on_the_target_may_move_the_key() {
    const MOVE: &str = "UPDATE source SET n = n + 7 WHERE id = NEW.id";
    for (kind, setup) in [
        (
            Kind::Postgres,
            format!("CREATE RULE moves AS ON INSERT TO copy DO ALSO {MOVE}"),
        ),
        (
            Kind::MySql,
            format!("CREATE TRIGGER moves AFTER INSERT ON copy FOR EACH ROW {MOVE}"),
        ),
    ] {
        let db = Db::new(kind);
        db.with_source(30)
            .run("UPDATE source SET n = id; CREATE INDEX by_n ON source (n)")
            .run(&setup);
        let site = Site::new(
            &db,
            &copy_step("chunk = 3\npartition = { by = 'n', count = 1 }"),
        );
        site.partwise("run job.toml").exits(0).says(ONE_CHUNK);
        assert_eq!(db.count("copy"), 30);
    }
}
