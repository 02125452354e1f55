//! Our own reading and writing of MySQL's protocol, held against another driver's.

use crate::support::*;

/// Each column's type, and what makes a random literal of it.
type Column = (&'static str, fn(&mut fastrand::Rng) -> String);

const COLUMNS: &[Column] = &[
    ("TINYINT", |random| random.i8(..).to_string()),
    ("TINYINT UNSIGNED", |random| random.u8(..).to_string()),
    ("SMALLINT", |random| random.i16(..).to_string()),
    ("MEDIUMINT", |random| (random.i32(..) >> 8).to_string()),
    ("INT UNSIGNED", |random| random.u32(..).to_string()),
    ("BIGINT", |random| random.i64(..).to_string()),
    ("BIGINT UNSIGNED", |random| random.u64(..).to_string()),
    ("YEAR", |random| random.u16(1901..2155).to_string()),
    ("FLOAT", |random| format!("{:e}", random.f32())),
    ("DOUBLE", |random| format!("{:e}", random.f64() * 1e200)),
    ("DECIMAL(30, 4)", |random| {
        format!("{}.{}", random.i64(..), random.u16(..9999))
    }),
    // Beyond 250 bytes, a length takes three.
    ("TEXT", |random| {
        format!("REPEAT('é', {})", random.u8(120..130))
    }),
    ("VARBINARY(9)", |random| {
        format!("x'fb{:02x}'", random.u8(..))
    }),
    ("DATE", |random| format!("'{}'", date(random))),
    ("DATETIME", |random| format!("'{}'", moment(random, ""))),
    ("DATETIME(3)", |random| {
        let fraction = [".000", ".001", ".990"][random.usize(..3)];
        format!("'{}'", moment(random, fraction))
    }),
    ("TIMESTAMP(6) NULL", |random| {
        format!("FROM_UNIXTIME({}.{:06})", random.i32(1..), random.u32(..2))
    }),
];

/// A zero is a part that no calendar has, and the protocol leaves those at the end out.
fn date(random: &mut fastrand::Rng) -> String {
    match random.u8(..8) {
        0 => "0000-00-00".into(),
        1 => "2024-00-00".into(),
        _ => format!(
            "{:04}-{:02}-{:02}",
            random.u16(1..=9999),
            random.u8(1..=12),
            random.u8(1..=28)
        ),
    }
}

fn moment(random: &mut fastrand::Rng, fraction: &str) -> String {
    let time = ["00:00:00", "23:59:59", "00:00:01"][random.usize(..3)];
    format!("{} {time}{fraction}", date(random))
}

#[test]
fn mysql_random_rows_are_copied_as_they_are() {
    let db = Db::new(Kind::MySql);
    let names: Vec<String> = (0..COLUMNS.len()).map(|at| format!("c{at}")).collect();
    let definitions = names.iter().zip(COLUMNS);
    let definitions: Vec<String> = definitions
        .map(|(name, (kind, _))| format!("{name} {kind}"))
        .collect();
    db.run(&format!(
        "CREATE TABLE source (id INT PRIMARY KEY, {}); CREATE TABLE copy LIKE source",
        definitions.join(", ")
    ));
    let mut random = fastrand::Rng::with_seed(1);
    let mut row = |id: u32| {
        let mut values = vec![id.to_string()];
        for (_, literal) in COLUMNS {
            let is_null = random.u8(..4) == 0;
            values.push(if is_null {
                "NULL".into()
            } else {
                literal(&mut random)
            });
        }
        values.join(", ")
    };
    // So many that most go by prepared statements, and the rest as literals.
    db.insert("source", (0..700).map(&mut row));
    Site::new(&db, &copy_step("partition = { count = 1 }")).run();

    let texts: Vec<String> = names
        .iter()
        .map(|name| format!("HEX(CAST({name} AS BINARY))"))
        .collect();
    let rows = |table| {
        db.rows(&format!(
            "SELECT {} FROM {table} ORDER BY id",
            texts.join(", ")
        ))
    };
    assert_eq!(rows("copy"), rows("source"));
}

#[test]
fn mysql_own_server_carries_a_row_that_spans_packets() {
    let server = OwnServer::start_with(Kind::MySql, "--max-allowed-packet=128M");
    let db = server.database();
    // The second row begins with the byte that otherwise ends a reply.
    db.run(
        "CREATE TABLE source (id INT PRIMARY KEY, body LONGBLOB); CREATE TABLE copy LIKE source;
         INSERT INTO source VALUES (1, 'a'), (2, REPEAT('0123456', 2500000)), (3, 'c')",
    );
    let check = "[[step]]\nname = 'check'\nassert = 'SELECT body FROM copy ORDER BY id'";
    let site = Site::new(&db, &format!("{}\n{check}", copy_step("")));
    site.refuses(1, "but gave 3 rows");
    let digests = |table| db.rows(&format!("SELECT SHA2(body, 256) FROM {table} ORDER BY id"));
    assert_eq!(digests("copy"), digests("source"));
}

#[test]
fn mysql_error_in_the_middle_of_the_rows_fails_the_step() {
    let db = Db::new(Kind::MySql);
    db.with_source(3000);
    let select = "['id', '(SELECT 1 FROM source s WHERE s.id IN (2500, source.id) AND source.id >= 2500) AS n']";
    let job = step(&format!(
        "read = {{ table = 'source', select = {select} }}\nwrite = {{ file = 'out.csv' }}"
    ));
    let site = Site::new(&db, &job);
    site.refuses(1, "Subquery returns more than 1 row");
    assert!(!site.path("out.csv").exists());
}
