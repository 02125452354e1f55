//! Programs that take batches: through the Python SDK, and by hand where they must misbehave.

use crate::support::*;

const SDK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/sdk/python");
const EXEC: &str = "{ exec = { command = ['python3', 'program.py'], batch = 5, timeout = '20s' } }";

fn with_program(site: Site, program: &str) -> Site {
    site.write(
        "program.py",
        format!("import json, os, sys, time, partwise\n{program}"),
    );
    site.with("PYTHONPATH", SDK)
}

fn through(db: &Db, program: &str, keys: &str) -> Site {
    with_program(
        Site::new(db, &copy_step(&format!("{keys}\nprocess = [{EXEC}]"))),
        program,
    )
}

/// Row `id` becomes `id % 4` rows, numbered in `n`.
const FAN_OUT: &str = "def fan(row):\n print('a print', flush=True)\n \
                       return [{'id': row['id'], 'n': n + 1} for n in range(row['id'] % 4)]\npartwise.run(fan)";

fn all_that_comes_of_a_row_is_written_or_none_of_it(db: &Db) {
    db.with_source(20).run(
        "DROP TABLE copy; CREATE TABLE copy (id BIGINT, n INTEGER);
         CREATE TABLE known (id BIGINT, n INTEGER, hits INTEGER)",
    );
    let pairs = (1..=20).flat_map(|id| (1..=3).map(move |n| format!("{id}, {n}, 0")));
    db.insert("known", pairs)
        .run("DELETE FROM known WHERE id = 7 AND n = 3 OR id = 18");
    let update = "[[step.write]]\nsql = 'UPDATE known SET hits = hits + 1 WHERE id = :id AND n = :n'\non_missing = 'reject'";
    let site = through(db, FAN_OUT, "skip_limit = 3");
    site.write("job.toml", site.read("job.toml") + update);
    // It fails for the second row of 11, and leaves 13 with none and 14 with one.
    let condition = "10 / (id * 10 + n - 112) < 99 AND NOT (id IN (13, 14) AND n = 1)";
    site.edit("} }]", &format!("}} }}, {{ where = '{condition}' }}]"));
    assert_eq!(counts(&site.run()), [20, 6, 3, 11]);
    assert_eq!(db.count("copy WHERE id IN (7, 11, 18)"), 0);
    assert_eq!(db.one("SELECT count(*) FROM copy"), "20");
    assert_eq!(db.one("SELECT sum(hits) FROM known"), "20");

    db.run("INSERT INTO known VALUES (7, 3, 0), (18, 1, 0), (18, 2, 0)");
    site.partwise("rejects 1 --replay").exits(0);
    assert_eq!(counts(&site.status()["steps"][0]), [20, 6, 1, 13]);
    assert_eq!(db.one("SELECT sum(hits), max(hits) FROM known"), "25|1");
}
on_each_database!(all_that_comes_of_a_row_is_written_or_none_of_it);

fn rows_with_different_columns_stand_or_fall_together(db: &Db) {
    db.with_source(9).run(
        "CREATE TABLE line (id BIGINT, part INTEGER NOT NULL, note VARCHAR(9) DEFAULT 'none', CHECK (id <> 5));
         CREATE TABLE total (parts BIGINT)",
    );
    let program =
        "partwise.run(lambda row: [{'id': row['id'], 'n': 1}, {'id': row['id'], 'part': 1},
                   {'id': row['id'], 'part': 2, 'note': 'x'}])";
    let site = through(db, program, "skip_limit = 1");
    let writers = "if = 'part IS NULL'\n[[step.write]]\ntable = 'line'\nif = 'part > 0'
                   [[step.write]]\ntable = 'total'\naggregate = { parts = 'sum(part)' }";
    site.write("job.toml", site.read("job.toml") + writers);
    site.run();
    assert_eq!(
        [
            db.count("copy"),
            db.count("line"),
            db.count("line WHERE note = 'none'")
        ],
        [8, 16, 8]
    );
    assert_eq!(db.one("SELECT parts FROM total"), "24");
}
on_each_database!(rows_with_different_columns_stand_or_fall_together);

#[test]
fn each_row_that_comes_of_one_has_its_own_idempotency_key() {
    let db = Db::new(Kind::Sqlite);
    let service = Service::start(|_, _| Reply::status(200));
    let site = through(db.with_source(7), FAN_OUT, "");
    site.edit(
        "} }]",
        &format!("}} }}, {{ http = {{ url = '{}' }} }}]", service.url),
    );
    site.run();
    let keys: std::collections::BTreeSet<_> = service
        .requests()
        .iter()
        .map(|it| it.headers["idempotency-key"].clone())
        .collect();
    assert_eq!(keys.len(), 12);
}

fn a_batch_never_parts_the_rows_that_share_a_key(db: &Db) {
    let program = "from collections import Counter\ndef count(batch):\n \
                   sizes = Counter(row['n'] for row in batch.rows)\n \
                   return [{'id': row['id'], 'n': sizes[row['n']]} for row in batch.rows]\n\
                   partwise.run_batches(count)";
    db.with_source(20_000)
        .run("UPDATE source SET n = CASE WHEN id > 11000 THEN 500 ELSE id % 1000 END");
    for (index, chunk) in [
        ("SELECT 1", 30_000),
        ("CREATE INDEX by_n ON source (n, id)", 700),
    ] {
        db.run(index).run("DELETE FROM copy");
        through(
            db,
            program,
            &format!("partition = {{ by = 'n', count = 2 }}\nchunk = {chunk}"),
        )
        .run();
        let sizes = db.rows("SELECT n, count(*) FROM copy GROUP BY n ORDER BY n");
        assert_eq!(sizes, ["11|10989", "9011|9011"]);
    }
}
on_each_database!(a_batch_never_parts_the_rows_that_share_a_key);

fn values_come_back_from_a_program_as_they_were(db: &Db) {
    let columns = db.pick(
        "a NUMERIC, b FLOAT8, c BYTEA, d DATE, e TIMESTAMPTZ, f TEXT, g BOOLEAN, h JSONB",
        "a DECIMAL(40, 20), b DOUBLE, c BLOB, d DATE, e TIMESTAMP(6) NULL, f TEXT, g BOOLEAN, h JSON",
        "a DECIMAL, b REAL, c BLOB, d DATE, e DATETIME, f TEXT, g BOOLEAN, h TEXT",
    );
    let number = db.pick(
        "1234567890.12345678901234567890",
        "1234567890.1234567890123456789",
        "0.1",
    );
    db.run(&format!(
        "CREATE TABLE source (id INTEGER PRIMARY KEY, {columns}); CREATE TABLE copy (id INTEGER, {columns});
         INSERT INTO source VALUES (1, {number}, 1e-300, {}, '2024-02-29', '2024-10-27 01:30:00.000001',
                                    '한 \"q\"\n', true, '{{\"a\": [1]}}'), (2, {})",
        db.pick("'\\x0041'", "x'0041'", "x'0041'"),
        ["NULL"; 8].join(", ")
    ));
    through(db, "partwise.run(lambda row: row)", "").run();
    assert_eq!(
        db.rows("SELECT * FROM copy ORDER BY id"),
        db.rows("SELECT * FROM source ORDER BY id")
    );
}
on_each_database!(values_come_back_from_a_program_as_they_were);

/// Answers each batch backwards, and does `fault` in the place of its answer to row 8.
fn by_hand(fault: &str) -> String {
    format!(
        "def send(answer): os.write(3, (answer if isinstance(answer, str) else json.dumps(answer)).encode() + b'\\n')
while line := sys.stdin.readline():
    header = json.loads(line)
    for row in reversed([json.loads(sys.stdin.readline()) for _ in range(header['rows'])]):
        answer = {{'id': row['id'], 'rows': [{{**row['row'], 'n': row['row']['id']}}]}}
        if row['row']['id'] == 8:
            print('my last words', flush=True); {fault}
        else:
            send(answer)
    send({{'done': header['batch']}})"
    )
}

#[test]
fn a_program_that_misbehaves_fails_its_chunk_and_nothing_of_that_is_written() {
    let db = Db::new(Kind::Sqlite);
    db.with_source(10);
    let keys = "chunk = 5\nattempts = 1\nskip_limit = 9\npartition = { count = 1 }";
    for (fault, words) in [
        (
            "os._exit(7)",
            "ended; the first row without an answer is id = 6 (exit status: 7)",
        ),
        ("time.sleep(999)", "gave no answer on descriptor 3 for 3s"),
        (
            "send('nonsense')",
            "answered \"nonsense\", which is no answer",
        ),
        ("send([8, [], None, None, None])", "it is no JSON object"),
        ("send({'id': 8})", "it needs `id` with `rows` or `error`"),
        ("send({'id': 8, 'row': {}})", "unknown field `row`"),
        (
            "send('{\"id\": 8, \"rows\": [{\"n\": 1, \"n\": 2}]}')",
            "it has n twice for id = 8",
        ),
        (
            "send(answer); send(answer)",
            "answered the id 8 twice, which is id = 8",
        ),
        (
            "send({**answer, 'id': 3})",
            "the id 3, which is not in the batch",
        ),
        (
            "pass",
            "ended its batch too early; the first row without an answer is id = 8",
        ),
        (
            "send({'id': 8, 'fatal': 'broken'})",
            "failed on id = 8: broken",
        ),
        ("send('x' * (17 << 20))", "the limit of 16 MB"),
    ] {
        db.run("DELETE FROM copy; DROP TABLE IF EXISTS partwise_checkpoint");
        let site = through(&db, &by_hand(fault), keys).with("PARTWISE_SLOTS", "1");
        if fault.contains("sleep") {
            site.edit("20s", "3s");
        }
        site.refuses(1, words).says("my last words");
        assert_eq!(
            db.one("SELECT count(*), max(id) FROM copy"),
            "5|5",
            "{fault}"
        );

        with_program(site, &by_hand("send(answer)")).run();
        assert_eq!(db.one("SELECT count(*), sum(id = n) FROM copy"), "10|10");
    }
}

#[test]
fn answers_in_any_order_keep_a_file_in_key_order_and_a_worker_needs_leave_to_run_them() {
    let db = Db::new(Kind::Postgres);
    let site = through(db.with_source(12), &by_hand("send(answer)"), "").clustered();
    site.edit("table = \"copy\"", "file = 'out.csv'");
    let refusing = site.worker();
    let run = site.start("run job.toml");
    site.until_waiting_for("--allow-exec");
    drop(refusing);
    let _worker = site.start("worker --allow-exec");
    run.wait().exits(0);
    let rows: String = (1..=12).map(|id| format!("{id},{id}\n")).collect();
    assert_eq!(site.read("out.csv"), format!("id,n\n{rows}"));
}

#[test]
fn a_programs_numbers_and_instants_are_taken_by_their_values() {
    let db = Db::new(Kind::Sqlite);
    let program = "from decimal import Decimal
partwise.run(lambda row: {'x': [1, Decimal('1.00')][row['id'] % 2], 'at': '2024-05-31T23:30:00Z'})";
    let job = step(&format!(
        "read = {{ table = 'source' }}\nprocess = [{EXEC}]
         [step.write]
         file = 'out.csv'
         group_by = ['x', 'CAST(at AS date) AS day']
         aggregate = {{ taken = 'count(*)', kinds = 'count(distinct x)' }}"
    ));
    let job = format!("timezone = 'Europe/Berlin'\n{job}");
    let site = with_program(Site::new(db.with_source(4), &job), program);
    site.run();
    assert_eq!(
        site.read("out.csv"),
        "x,day,taken,kinds\n1,2024-06-01,4,1\n"
    );
}

#[test]
fn groups_of_a_programs_numbers_are_by_value_and_in_order() {
    let db = Db::new(Kind::Postgres);
    db.run(
        "CREATE TABLE price (id INTEGER PRIMARY KEY, known NUMERIC(9, 2));
         INSERT INTO price SELECT id, 0 FROM generate_series(0, 4) id",
    );
    let numbers = "NUMBERS = [2.5, 2, 1.5, 2.0, 10]
def priced(row): return {'known': NUMBERS[row['id']], 'added': NUMBERS[row['id']]}";
    let by_line = "for line in sys.stdin: print(json.dumps(priced(json.loads(line))), flush=True)";
    for (exec, rest) in [
        (EXEC, "partwise.run(priced)"),
        ("{ exec = ['python3', 'program.py'] }", by_line),
    ] {
        for key in ["known", "added"] {
            let job = step(&format!(
                "read = {{ table = 'price' }}\nprocess = [{exec}]
                 write = {{ file = 'out.csv', group_by = ['{key} AS x'], aggregate = {{ n = 'count(*)' }} }}"
            ));
            let site = with_program(Site::new(&db, &job), &format!("{numbers}\n{rest}"));
            site.run();
            let groups = site.read("out.csv");
            assert_eq!(groups, "x,n\n1.5,1\n2,2\n2.5,1\n10,1\n", "{exec} {key}");
        }
    }
}
