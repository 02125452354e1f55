//! `where`, `select`, `if` and `set`, and expressions in aggregates.

use serde_json::json;

use crate::support::*;

const SALES: &str =
    "status,merchant,qty,price\nOK,a,2,10.50\nNO,a,1,1\nOK,b,-1,3.25\nOK,b,0,9\nOK,a,30,4\n";
const READ_SALES: &str = "[step.read]\nfiles = 'in/*.csv'
    columns = { status = {}, merchant = {}, qty = { type = 'integer' }, price = { type = 'decimal' } }";

fn over_sales(db: &Db, keys: &str, more: &str) -> Site {
    let site = Site::new(db, &step(&format!("{keys}\n{READ_SALES}\n{more}")));
    site.write("in/may.csv", SALES);
    site
}

fn a_file_is_filtered_and_computed_on(db: &Db) {
    db.run("CREATE TABLE line (merchant TEXT, cents BIGINT, each_one BIGINT, source TEXT)");
    let site = over_sales(
        db,
        "skip_limit = 1\nwrite = { table = 'line' }",
        r#"where = "status = 'OK'"
           select = ["merchant", "qty * price * 100 AS cents", "60 / qty AS each_one",
                     "file() || ':' || line() AS source"]"#,
    );
    assert_eq!(counts(&site.run()), [5, 1, 1, 3]);
    assert_eq!(
        db.rows("SELECT * FROM line ORDER BY source"),
        [
            "a|2100|30|may.csv:2",
            "b|-325|-60|may.csv:4",
            "a|12000|2|may.csv:6"
        ]
    );
    let reject = &site.list("rejects 1")[0];
    assert_eq!(reject["place"], "may.csv, line 5");
    assert_eq!(
        reject["cause"],
        "division by zero, in: 60 / qty AS each_one"
    );

    site.write("in/may.csv", SALES.replace("b,0,", "b,6,"));
    site.partwise("rejects 1 --replay").exits(0);
    assert_eq!(db.one("SELECT count(*), sum(cents) FROM line"), "4|19175");
}
on_each_database!(a_file_is_filtered_and_computed_on);

#[test]
fn a_files_where_cannot_change_once_rows_have_committed() {
    let db = Db::new(Kind::Sqlite);
    db.run("CREATE TABLE line (status, merchant, qty, price)");
    let site = over_sales(
        &db,
        "chunk = 1\nwrite = { table = 'line' }",
        "where = 'qty > 0'",
    );
    site.start_failing("run job.toml", "after-commit=return(kill)")
        .wait();
    site.edit("qty > 0", "qty < 0");
    site.refuses(2, "its `where`");
}

#[test]
fn a_mistake_is_refused_before_any_work_and_pointed_to() {
    let db = Db::new(Kind::Sqlite);
    for (more, words) in [
        (
            "where = 'qty > 0 AND status > 5'",
            "job.toml:9: this is integer, which does not go with text",
        ),
        (
            "where = 'qty + 1'",
            "where boolean is needed\n    qty + 1\n    ^^^^^^^",
        ),
        (
            "select = ['*', 'qty * prize AS total']",
            "did you mean `price`?",
        ),
        ("select = ['qty * price']", "needs a name"),
        (
            "select = ['qty AS a', 'price AS A']",
            "two columns are named A",
        ),
        ("where = 'qty > :least'", ":least is no parameter"),
    ] {
        let site = over_sales(&db, "write = { file = 'out.csv' }", more);
        site.partwise("plan job.toml --offline")
            .exits(2)
            .says(words);
        site.refuses(2, words);
    }
    let deep = format!("where = '{}true{}'", "(".repeat(101), ")".repeat(101));
    over_sales(&db, "write = { file = 'out.csv' }", &deep).refuses(2, "more than 100 deep");
}

fn types_that_only_the_database_knows_are_checked_at_planning(db: &Db) {
    db.with_source(3);
    let site = Site::new(db, &copy_step("process = { where = \"upper(n) = 'A'\" }"));
    site.partwise("plan job.toml --offline").exits(0);
    site.partwise("plan job.toml")
        .exits(1)
        .says("upper takes (text), and is given (integer)");
    site.edit(
        "where = \"upper(n) = 'A'\"",
        "select = ['*', 'id * 2 AS nn']",
    );
    site.refuses(1, "the column `nn` is made, but nothing uses it");
    assert_eq!(db.count("copy"), 0);
}
on_each_database!(types_that_only_the_database_knows_are_checked_at_planning);

#[test]
fn an_offline_plan_needs_no_database_variable_or_parameter() {
    let site = Site::empty();
    site.write(
        "job.toml",
        format!("params.day = {{ type = 'date' }}\n{}", copy_step("")),
    );
    assert_eq!(site.list("plan job.toml --offline")[0]["name"], "work");
    site.partwise("plan job.toml --offline -p day=soon")
        .exits(2);
    assert_eq!(site.path("").read_dir().unwrap().count(), 1);
}

fn each_databases_values_are_computed_with_alike(db: &Db) {
    let stamp = db.pick("TIMESTAMP", "DATETIME", "DATETIME");
    db.run(&format!(
        "CREATE TABLE item (id INTEGER PRIMARY KEY, code CHAR(4), price DECIMAL(8, 2), paid BOOLEAN,
                            day DATE, at {stamp});
         INSERT INTO item VALUES (1, 'ab', 0.10, true, '2024-01-31', '2024-02-01 10:30:00'),
                                 (2, 'cd', 1, false, NULL, NULL)"
    ));
    let site = Site::new(
        db,
        &step(
            r#"read = { table = "item" }
               process = [{ where = "paid AND day < '2024-02-01'" }, { select = ["code || '!' AS code",
                   "round(price * 3, 2) AS price", "day + 1 AS next", "at - day AS lag"] }]
               write = { file = "out.csv" }"#,
        ),
    );
    site.run();
    assert_eq!(
        site.read("out.csv"),
        "code,price,next,lag\nab!,0.30,2024-02-01,1 day 10:30:00\n"
    );
}
on_each_database!(each_databases_values_are_computed_with_alike);

fn a_column_after_the_star_replaces_the_one_of_its_name(db: &Db) {
    db.with_source(3);
    for select in [
        "['*', 'id * 10 AS id', 'id + 4 AS n']",
        "'*, id * 10 AS id, id + 4 AS n'",
    ] {
        let job = format!(
            "read = {{ table = 'source', select = {select} }}\nwrite = {{ file = 'out.csv' }}"
        );
        let site = Site::new(db, &step(&job));
        site.run();
        assert_eq!(site.read("out.csv"), "id,n\n10,5\n20,6\n30,7\n");
    }
}
on_each_database!(a_column_after_the_star_replaces_the_one_of_its_name);

fn a_key_that_is_computed_anew_meets_each_row_once(db: &Db) {
    for (read, process) in [
        (", select = ['*', 'id + 7 AS id']", ""),
        ("", "process = { select = ['*', 'id + 7 AS id'] }"),
    ] {
        db.run(
            "DROP TABLE IF EXISTS source; CREATE TABLE source (id BIGINT PRIMARY KEY, n INTEGER)",
        );
        db.insert("source", (1..=20).map(|id| format!("{}, 0", id * 10)));
        let job = format!(
            "read = {{ table = 'source'{read} }}\n{process}\nchunk = 2
             write = {{ table = 'source', mode = 'upsert' }}"
        );
        Site::new(db, &step(&job))
            .partwise("run job.toml")
            .exits(0)
            .says("one chunk");
        assert_eq!(db.count("source"), 40);
    }
}
on_each_database!(a_key_that_is_computed_anew_meets_each_row_once);

#[test]
fn a_files_column_is_not_typed_by_the_target_of_what_replaces_it() {
    let db = Db::new(Kind::Sqlite);
    db.run("CREATE TABLE line (merchant TEXT, price INTEGER)");
    let job = "read = { files = 'in.csv', select = ['*', 'price * 100 AS price'] }\nwrite = { table = 'line' }";
    let site = Site::new(&db, &step(job));
    site.write("in.csv", SALES);
    site.refuses(1, "give a file's column its `type`");
    site.edit("price * 100", "CAST(price AS decimal) * 100");
    assert_eq!(site.run()["warnings"], json!([]));
    assert_eq!(db.one("SELECT sum(price) FROM line"), "2775");
}

fn an_if_affects_only_its_own_writer(db: &Db) {
    db.run(
        "CREATE TABLE refund (merchant TEXT, qty INTEGER, status TEXT, price DECIMAL(6, 2));
         CREATE TABLE big (qty INTEGER)",
    );
    let writers = "[[step.write]]\ntable = 'refund'\nif = 'qty < 0'
                   [[step.write]]\nsql = 'INSERT INTO big VALUES (:qty)'\nif = 'abs(qty) = 1 OR qty > 9'";
    assert_eq!(counts(&over_sales(db, "", writers).run()), [5, 2, 0, 3]);
    assert_eq!(db.rows("SELECT qty FROM refund"), ["-1"]);
    assert_eq!(db.rows("SELECT qty FROM big ORDER BY 1"), ["-1", "1", "30"]);
}
on_each_database!(an_if_affects_only_its_own_writer);

#[test]
fn aggregates_take_expressions_filters_and_an_if() {
    let db = Db::new(Kind::Sqlite);
    let writers = r#"
        [[step.write]]
        file = "totals.csv"
        group_by = ["upper(merchant) AS who"]
        aggregate.total = "sum(qty * price)"
        aggregate.big = "count(*) FILTER (WHERE qty * price > 20)"
        aggregate.per = "max(60 / qty) FILTER (WHERE qty <> 0)"
        aggregate.none = "sum(price) FILTER (WHERE qty > 99)"
        aggregate.states = "count(DISTINCT status) FILTER (WHERE qty > 0)"
        [[step.write]]
        file = "refused.csv"
        if = "status = 'NO'"
        group_by = "merchant"
        aggregate = { per = "sum(10 / qty)" }
        [[step.write]]
        file = "refunds.csv"
        if = "qty < 0"
        columns = ["merchant", "qty"]"#;
    let site = over_sales(&db, "", writers);
    site.run();
    assert_eq!(
        site.read("totals.csv"),
        "who,total,big,per,none,states\nA,142.00,2,60,,2\nB,-3.25,0,-60,,0\n"
    );
    assert_eq!(site.read("refused.csv"), "merchant,per\na,10\n");
    assert_eq!(site.read("refunds.csv"), "merchant,qty\nb,-1\n");
}

const WITH_SET: &str = r#"
[databases]
app = "${APP_URL}"

[[step]]
name = "mark"
set = { last_id = "SELECT max(id) FROM source", label = "SELECT 'it''s'" }

[[step]]
name = "grow"
sql = "INSERT INTO source SELECT id + :last_id, n FROM source"

[[step]]
name = "gate"
assert = "SELECT count(*) = 0 FROM copy"

[[step]]
name = "export"
read = { table = "source", where = "id > :last_id" }
process = { select = ["id - :last_id AS id", ":label AS label"] }
write = { file = "after-{last_id}.csv" }
"#;

fn a_value_is_set_once_for_the_run(db: &Db) {
    db.with_source(2).run("INSERT INTO copy VALUES (1, 1)");
    let site = Site::new(db, WITH_SET);
    site.partwise("plan job.toml").exits(0);
    site.refuses(1, "the assertion does not hold");
    db.run("DELETE FROM copy");
    site.edit("max(id)", "min(id)");
    site.refuses(2, "a `set` that it follows");
    site.edit("min(id)", "max(id)");
    assert_eq!(site.run()["set"], json!({ "label": "it's", "last_id": 2 }));
    assert_eq!(site.read("after-2.csv"), "id,label\n1,it's\n2,it's\n");
}
on_each_database!(a_value_is_set_once_for_the_run);

#[test]
fn a_clusters_workers_get_the_values_of_a_set() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(db.with_source(2), WITH_SET).clustered();
    let _worker = site.worker();
    site.run();
    site.run();
    assert_eq!(db.one("SELECT count(*), max(id) FROM source"), "8|8");
    assert_eq!(site.read("after-4.csv").lines().count(), 5);
}

#[test]
fn a_set_gives_one_value_to_the_steps_that_follow_it() {
    let db = Db::new(Kind::Postgres);
    db.with_source(2).run("CREATE SEQUENCE numbers");
    let changed = |from: &str, to: &str| Site::new(&db, &WITH_SET.replace(from, to));
    changed("max(id)", "id").refuses(1, "gave several rows");
    changed("max(id) FROM source", "id FROM copy").refuses(1, "gave no row");
    changed("max(id)", "1, 2").refuses(1, "must give one column");
    changed(
        "SELECT max(id) FROM source",
        "DELETE FROM source RETURNING id",
    )
    .refuses(2, "only reads");
    changed("name = \"grow\"", "name = \"grow\"\nafter = []")
        .refuses(2, ":last_id is no parameter");
    changed("set = {", "pause_while = 'SELECT true'\nset = {").refuses(2, "no chunks to hold back");
    changed("[databases]", "params.label = {}\n[databases]").refuses(2, "`label` is taken");
    let skipping = Site::new(&db, WITH_SET).partwise("run job.toml --skip mark");
    skipping.exits(1).says("step mark has not set its values");

    let numbering = changed("max(id) FROM source", "nextval('numbers')");
    numbering
        .partwise("plan job.toml")
        .exits(0)
        .says("cannot be read without running");
    assert_eq!(db.one("SELECT is_called FROM numbers"), "f");
    let of_nothing = changed("FROM source\", label", "FROM copy\", label");
    of_nothing
        .partwise("run job.toml")
        .exits(1)
        .says("last_id is NULL");
}

#[test]
fn a_files_text_is_guarded_under_any_name() {
    let db = Db::new(Kind::Postgres);
    db.with_source(2).run("CREATE TABLE t (n NUMERIC)");
    let over = |read: &str, process: &str, write: &str| {
        let site = Site::new(
            &db,
            &step(&format!(
                "read = {{ files = 'in.csv', decimal = ',', {read} }}
                 process = [{process}]\nwrite = {{ table = 't', {write} }}"
            )),
        );
        site.write("in.csv", "id;x\n1;9\n2;2.000\n");
        site
    };
    let sum = |of: &str| format!("group_by = [], aggregate = {{ n = 'sum({of})' }}");
    let lookup = "{ lookup = { table = 'source', on = { x = 'id' }, into = { n = 'id' }, on_missing = 'null' } }";
    for (read, process, write) in [
        ("select = 'x AS n'", "", ""),
        ("select = 'trim(x) AS y'", "{ select = 'y AS n' }", ""),
        ("select = 'x::decimal + 1 AS n'", "", ""),
        ("where = 'x::decimal > 3', select = '1 AS n'", "", ""),
        ("select = 'x AS y'", "", &sum("y")),
        ("", "", &sum("x::decimal")),
        ("", lookup, ""),
    ] {
        over(read, process, write).refuses(1, "would be read with a decimal point");
    }
    db.run("DELETE FROM t");
    over("select = \"replace(x, '.', '')::integer AS n\"", "", "").run();
    assert_eq!(db.one("SELECT sum(n) FROM t"), "2009");

    let greatest = |of: &str| format!("group_by = [], aggregate = {{ n = 'max({of})' }}");
    over("columns = { x = {} }", "", &greatest("x"))
        .partwise("plan job.toml")
        .says("x compares as text");
    for (read, of) in [("select = 'x AS y'", "y"), ("", "trim(x)")] {
        over(read, "", &greatest(of)).refuses(1, "nothing says whether x compares as text");
    }
}

#[test]
fn a_files_text_is_guarded_on_its_way_to_an_integer_or_a_key() {
    let db = Db::new(Kind::Postgres);
    db.with_source(2).run("CREATE TABLE t (n INTEGER)");
    let lookup = "{ lookup = { table = 'source', on = { x = 'id' }, into = { n = 'id' }, on_missing = 'null' } }";
    for (read, process, cell, words) in [
        ("select = 'x AS n'", "", "2.000", "has two meanings"),
        ("", lookup, "2.000", "has two meanings"),
        ("decimal = ','", lookup, "2,0", "with a decimal point"),
        (
            "decimal = ',', trim = false, select = 'x::decimal AS n'",
            "",
            " 2.000",
            "with a decimal point",
        ),
    ] {
        let job = step(&format!(
            "read = {{ files = 'in.tsv', {read} }}
             process = [{process}]\nwrite = {{ table = 't', columns = ['n'] }}"
        ));
        let site = Site::new(&db, &job);
        site.write("in.tsv", format!("id\tx\n1\t{cell}\n"));
        site.refuses(1, words);
    }
}

fn a_value_that_is_set_means_the_same_from_any_database(db: &Db) {
    db.run(
        "CREATE TABLE share (id INTEGER PRIMARY KEY, amount DECIMAL(9, 2), code CHAR(4));
         INSERT INTO share VALUES (1, 7, 'a'), (2, 3, 'b')",
    );
    let job = step(
        "set = { total = 'SELECT sum(amount) FROM share', first = 'SELECT code FROM share WHERE id = 1' }
         [[step]]
         name = 'shares'
         read = { table = 'share' }
         process = { select = ['round(id / :total, 1) AS part', 'code = :first AS is_first'] }
         write = { file = 'out.csv' }",
    );
    let site = Site::new(db, &job);
    if db.kind == Kind::Sqlite {
        site.refuses(1, "CAST");
        site.edit("/ :total", "/ CAST(:total AS decimal)");
    }
    site.run();
    assert_eq!(site.read("out.csv"), "part,is_first\n0.1,true\n0.2,false\n");
}
on_each_database!(a_value_that_is_set_means_the_same_from_any_database);
