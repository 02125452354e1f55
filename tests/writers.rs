//! Row writers, SQL steps and checks, the same on every database.

use crate::support::*;

fn upsert_and_update(db: &Db) {
    db.run(
        "CREATE TABLE source (seq INTEGER NOT NULL PRIMARY KEY, id INTEGER, name VARCHAR(9));
            INSERT INTO source VALUES (1, 1, 'new'), (2, 2, 'first'), (3, 2, 'second'), (4, 3, \
            'it''s');
            CREATE TABLE target (id INTEGER NOT NULL PRIMARY KEY, name VARCHAR(9), kept INTEGER);
            CREATE TABLE unknown (id INTEGER NOT NULL PRIMARY KEY, name VARCHAR(9))",
    );
    let write = |keys: &str| {
        db.run("DELETE FROM target; INSERT INTO target VALUES (1, 'old', 7)");
        let job = format!(
            "read = {{ table = \"source\" }}\npartition = {{ count = 1 }}\nskip_limit = 9\n\
             write = {{ table = \"target\", {keys} }}"
        );
        let done = Site::new(db, &step(&job)).run();
        (
            ["written", "filtered", "rejected"].map(|count| done[count].as_i64().unwrap()),
            db.rows("SELECT * FROM target ORDER BY id"),
        )
    };
    assert_eq!(
        write("mode = \"upsert\""),
        (
            [4, 0, 0],
            ["1|new|7", "2|second|NULL", "3|it's|NULL"]
                .map(String::from)
                .into()
        )
    );
    assert_eq!(
        write("mode = \"update\""),
        ([1, 0, 3], vec!["1|new|7".into()])
    );
    assert_eq!(
        write("mode = \"update\", on_missing = \"ignore\"").0,
        [1, 3, 0]
    );
    assert_eq!(
        write("mode = \"update\", on_missing = { table = \"unknown\" }").0,
        [4, 0, 0]
    );
    assert_eq!(
        db.rows("SELECT * FROM unknown ORDER BY id"),
        ["2|second", "3|it's"]
    );
    assert_eq!(
        write("mode = \"upsert\", key = \"name\", columns = [\"id\"]").0,
        [2, 0, 2]
    );
}
on_each_database!(upsert_and_update);

fn a_json_key_finds_its_row(db: &Db) {
    let json = db.pick("jsonb", "JSON", "TEXT");
    db.run(&format!(
        r#"CREATE TABLE source (id INTEGER PRIMARY KEY, doc {json}); CREATE TABLE copy (id INTEGER, doc {json});
           INSERT INTO source VALUES (1, '{{"a": [true]}}'), (2, '"b"'), (3, '3');
           INSERT INTO copy SELECT 0, doc FROM source"#
    ));
    Site::new(db, &(copy_step("") + "\nmode = 'update'\nkey = 'doc'")).run();
    assert_eq!(db.rows("SELECT id FROM copy ORDER BY id"), ["1", "2", "3"]);
}
on_each_database!(a_json_key_finds_its_row);

fn values_never_become_sql(db: &Db) {
    let nasty = "'); DROP TABLE copy; -- \\' \\ :id $$ \"";
    db.with_source(2)
        .run("CREATE TABLE notes (id BIGINT, note VARCHAR(99))");
    let job = step(
        "read = { table = \"source\", select = [\"id\", \":text AS note\"], where = \"id > \
         0-:low\" }\n\
                    write = [{ table = \"notes\" }, { sql = \"INSERT INTO notes VALUES (:id, \
                    :note)\" }]",
    );
    let site = Site::new(
        db,
        &format!("[params]\ntext = {{}}\nlow = {{ type = \"integer\", default = -1 }}\n{job}"),
    );
    Process::start(site.command(&site.program).args([
        "run",
        "job.toml",
        "-p",
        &format!("text={nasty}"),
    ]))
    .wait()
    .exits(0);
    assert_eq!(db.rows("SELECT note FROM notes"), [nasty, nasty]);
    assert_eq!(db.count("copy"), 0);
}
on_each_database!(values_never_become_sql);

fn a_list_of_statements_stands_or_falls_together_for_each_row(db: &Db) {
    db.with_source(3)
        .run("CREATE TABLE notes (id BIGINT CHECK (id <> 2))");
    let job = step(
        "skip_limit = 1
         read = { table = 'source', select = ['id'] }
         write.sql = [
             'UPDATE source SET n = n + 1 WHERE id = :id -- a comment ends no list',
             'INSERT INTO notes VALUES (:id)',
         ]",
    );
    Site::new(db, &job).run();
    assert_eq!(db.rows("SELECT id FROM notes ORDER BY id"), ["1", "3"]);
    assert_eq!(db.rows("SELECT n FROM source ORDER BY id"), ["1", "0", "1"]);
}
on_each_database!(a_list_of_statements_stands_or_falls_together_for_each_row);

fn a_list_of_statements_is_one_transaction(db: &Db) {
    let site = Site::new(
        db.with_source(3),
        &step(
            "sql = [\"INSERT INTO copy SELECT * FROM source\", \"INSERT INTO source VALUES (1, \
             0)\"]",
        ),
    );
    site.refuses(1, "statement 2");
    assert_eq!(db.count("copy"), 0);
    site.edit("(1, 0)", "(4, 0)");
    assert_eq!(site.run()["written"], 4);
}
on_each_database!(a_list_of_statements_is_one_transaction);

fn an_assertion_must_hold(db: &Db) {
    let site = Site::new(
        db.with_source(3),
        &step("assert = \"SELECT count(*) = 4 FROM source\""),
    );
    site.refuses(1, "does not hold");
    db.run("INSERT INTO source VALUES (4, 0)");
    site.run();
}
on_each_database!(an_assertion_must_hold);

fn what_cannot_work_fails_before_any_row(db: &Db) {
    db.with_source(3)
        .run("CREATE TABLE strict (id BIGINT, needed INTEGER NOT NULL)");
    for (job, words) in [
        (
            "read = { table = \"sorce\" }\nwrite = { table = \"copy\" }",
            "did you mean `source`",
        ),
        (
            "read = { table = \"source\", select = [\"id\", \"n AS m\"] }\n\
             write = { table = \"copy\" }",
            "`m` is read, but nothing uses it",
        ),
        (
            "read = { table = \"source\" }\nwrite = { table = \"strict\" }",
            "needed is NOT NULL",
        ),
        (
            "partition = { table = \"source\" }\nsql = [\"INSERT INTO copy SELECT * FROM source \
             WHERE :range\", \"DELETE FROM source WHERE n = 0\"]",
            "statement 2 has no :range",
        ),
        (
            "read = { table = \"copy\" }\nwrite = { table = \"source\" }",
            "has no primary key",
        ),
        (
            "read = { table = \"source\", where = \"nope = 1\" }\nwrite = { table = \"copy\" }",
            "nope",
        ),
        (
            "read = { table = \"source\" }\nwrite = { sql = \"DELETE FROM nowhere WHERE id = \
             :id\" }",
            "nowhere",
        ),
    ] {
        let site = Site::new(db, &step(&format!("skip_limit = 100\n{job}")));
        site.partwise("plan job.toml").exits(1).says(words);
        assert_eq!(site.refuses(1, words).json()["steps"][0]["rejected"], 0);
    }
    let clash = step(
        "read = { table = \"source\" }\nwrite = { sql = \"DELETE FROM copy WHERE id = :id\" }",
    );
    Site::new(
        db,
        &format!("[params]\nid = {{ default = \"1\" }}\n{clash}"),
    )
    .refuses(1, "both a parameter and a column");
}
on_each_database!(what_cannot_work_fails_before_any_row);

fn one_slot_finishes_a_thousand_partitions(db: &Db) {
    let site = Site::new(db.with_source(1000), &copy_step("partition = { size = 1 }"))
        .with("PARTWISE_SLOTS", "1");
    assert_eq!(site.run()["partitions"]["completed"], 1000);
    db.assert_copied_once();
    assert_eq!(db.count("partwise_checkpoint WHERE part >= 0"), 0);
}
on_each_database!(one_slot_finishes_a_thousand_partitions);

#[test]
fn what_cannot_roll_back_is_refused() {
    let db = Db::new(Kind::MySql);
    db.with_source(3).run("ALTER TABLE copy ENGINE = MyISAM");
    for job in [
        copy_step(""),
        step("sql = \"INSERT INTO copy SELECT * FROM source\""),
    ] {
        Site::new(&db, &job).refuses(1, "has no transactions");
    }
    Site::new(
        &db,
        &step("sql = [\"UPDATE source SET n = n + 1\", \"TRUNCATE copy\"]"),
    )
    .refuses(1, "commits by itself");
    db.assert_incremented(0);
}

#[test]
fn an_account_that_may_not_create_the_ledger_gets_the_statement() {
    for db in [Kind::Postgres, Kind::MySql].map(Db::new) {
        let url = db
            .with_source(5)
            .account("SELECT, INSERT", &["source", "copy"]);
        let site = Site::new(&db, &copy_step("")).with("APP_URL", &url);
        site.partwise("plan job.toml")
            .exits(1)
            .says("CREATE TABLE IF NOT EXISTS partwise_checkpoint");
        let error = site.refuses(1, "administrator").json()["error"]
            .as_str()
            .unwrap()
            .to_owned();
        db.run(error.lines().last().unwrap());
        site.run();
        db.assert_copied_once();
        // A missing permission is no bad row.
        site.write(
            "job.toml",
            step(
                "read = { table = \"source\" }\nskip_limit = 99\n\
            write = { table = \"copy\", mode = \"update\", key = \"id\" }",
            ),
        );
        site.partwise("plan job.toml").exits(1).says("denied");
        assert_eq!(site.refuses(1, "denied").json()["steps"][0]["rejected"], 0);
    }
}

#[test]
fn an_upsert_never_changes_a_row_with_another_key() {
    for unique in [
        "UNIQUE (email(5))",
        "low VARCHAR(9) AS (lower(email)) STORED UNIQUE",
    ] {
        let db = Db::new(Kind::MySql);
        db.run(&format!(
            "CREATE TABLE source (id INT PRIMARY KEY, email VARCHAR(9), n INT); \
            INSERT INTO source VALUES (2, 'a@x', 2);
            CREATE TABLE copy (id INT PRIMARY KEY, email VARCHAR(9), n INT, {unique}); INSERT \
            INTO copy (id, email, n) VALUES (1, 'a@x', 1)"
        ));
        assert_eq!(
            Site::new(&db, &(copy_step("skip_limit = 1") + "mode = \"upsert\"")).run()["rejected"],
            1
        );
        assert_eq!(db.one("SELECT id, n FROM copy"), "1|1");
    }
}

#[test]
fn upserts_by_a_key_with_no_unique_index_take_turns() {
    for db in [Kind::Postgres, Kind::MySql].map(Db::new) {
        db.with_source(2000)
            .run("UPDATE source SET n = id % 1000; CREATE INDEX by_n ON copy (n)");
        Site::new(
            &db,
            &(copy_step("partition = { count = 2 }") + "mode = \"upsert\"\nkey = \"n\""),
        )
        .run();
        assert_eq!(db.count("copy"), 1000);
    }
}

#[test]
fn what_a_step_sets_in_its_session_ends_with_it() {
    let db = Db::new(Kind::Postgres);
    db.with_source(9)
        .run("CREATE SCHEMA other; CREATE TABLE other.copy (LIKE copy)");
    let next = "[[step]]\nname = \"next\"\nsql = \"INSERT INTO copy TABLE source\"";
    Site::new(
        &db,
        &(step("sql = \"SET search_path = other, public\"") + next),
    )
    .with("PARTWISE_SLOTS", "1")
    .run();
    db.assert_copied_once();
}

#[test]
fn a_column_with_another_name_in_the_target_gets_a_warning() {
    let db = Db::new(Kind::Sqlite);
    db.with_source(1).run("ALTER TABLE copy RENAME n TO count");
    let site = Site::new(&db, &copy_step(""));
    site.partwise("plan job.toml")
        .exits(0)
        .says("nothing fills count in table copy, which has no column for n");
    site.edit("read =", "process = { exec = [\"cat\"] }\nread =");
    site.partwise("run job.toml")
        .exits(0)
        .says("nothing fills count");
}
