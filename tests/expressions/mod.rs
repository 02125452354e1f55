//! Partwise's SQL means what PostgreSQL means: random expressions on random rows give the same
//! text in both, or fail in both.

mod grammar;

use grammar::Grammar;
use jiff::tz::TimeZone;
use partwise_data::{Batch, Cell, Field, Kind, Schema};
use partwise_expr::{Expression, Failures, Names, Place};

use crate::support::{self, Db};

const ROWS: usize = 40;
const ZONE: &str = "Europe/Berlin";

/// Each type's letter, its names here and in PostgreSQL, and its values, which lie near its edges.
#[rustfmt::skip]
const COLUMNS: &[(char, Kind, &str, &[&str])] = &[
    ('b', Kind::Bool, "boolean", &["true", "false"]),
    ('i', Kind::BIGINT, "bigint", &["0", "1", "2", "-3", "7", "10000", "3000000000", "9223372036854775807", "-9223372036854775808"]),
    ('k', Kind::BIGINT, "integer", &["0", "1", "2", "3", "5", "-1", "-2"]),
    ('n', Kind::Decimal(None), "numeric", &["0", "0.00", "1.00", "2.5", "-2.50", "0.125", "9999.995", "0.00007", "-31415.9265",
        "123456789012345678901234567890.123456789012", "10000"]),
    ('f', Kind::Float64, "float8", &["0", "0.1", "2.5", "-3.5", "1e-5", "123456.789", "1e15", "1.5e160"]),
    ('t', Kind::Text(None), "text", &["", "a", "ab", "Abba", " a b ", "a%", "12", " -7.50 ", "1e3", "yes", "한글a", "b_a,b,", "a\nb"]),
    ('d', Kind::Date, "date", &["2024-01-31", "2024-02-29", "2024-03-31", "2024-12-30", "2021-01-03", "1999-12-31"]),
    ('s', Kind::Timestamp(6), "timestamp", &["2024-01-31 23:59:59.5", "2024-03-31 02:30:00", "2024-10-27 02:30:00", "2024-03-31 00:00:00",
        "1995-06-15 12:00:00.000123"]),
    ('z', Kind::Instant(6), "timestamptz", &["2024-10-27 00:30:00+00:00", "2024-10-27 01:30:00+00:00", "2024-03-30 23:00:00+00:00",
        "2024-04-01 00:30:00.25+00:00", "2023-12-31 23:30:00+00:00"]),
    ('v', Kind::Interval, "interval", &["00:00:00", "1 day", "1 mon", "-1 days +02:00:00", "1 year 2 mons 3 days 04:05:06.5", "-25:00:00", "30 days"]),
];

/// The same random rows, in a table `sample` and in a batch.
fn sample(db: &Db, random: &mut fastrand::Rng, zone: &TimeZone) -> Batch {
    let columns = || {
        COLUMNS
            .iter()
            .flat_map(|it| [1, 2].map(|n| (format!("{}{n}", it.0), it)))
    };
    let declared: Vec<String> = columns()
        .map(|(name, it)| format!("{name} {}", it.2))
        .collect();
    db.run(&format!(
        "CREATE TABLE sample (id integer, {})",
        declared.join(", ")
    ));
    let mut batch = Batch::new(Schema::new(
        columns().map(|(name, it)| Field::new(name, it.1)),
    ));
    let mut rows = Vec::new();
    for id in 0..ROWS {
        let mut literals = vec![id.to_string()];
        for ((_, (_, kind, _, values)), column) in columns().zip(&mut batch.columns) {
            let value = values.get(random.usize(..=values.len()));
            literals.push(value.map_or("NULL".into(), |text| format!("'{text}'")));
            let cell = match (value, kind) {
                (None, _) => Cell::Null,
                (Some(text), Kind::Float64) => Cell::Float(text.parse().unwrap()),
                (Some(text), _) => Cell::Text(text),
            };
            kind.coerce(cell, Kind::Any, zone, column).unwrap();
        }
        batch.end_row();
        rows.push(literals.join(", "));
    }
    db.insert("sample", rows);
    batch
}

fn ours(text: &str, batch: &Batch, zone: &TimeZone) -> Vec<String> {
    let names = Names {
        columns: &batch.schema.fields,
        may_have_more: false,
        parameters: &Default::default(),
        untyped_parameters: &[],
        place: Place::Nothing,
        zone,
    };
    let program = Expression::parse(text).and_then(|it| it.check(&names));
    let program = program.unwrap_or_else(|why| panic!("{why}"));
    let mut failures = Failures::new();
    let rows: Vec<usize> = (0..batch.len()).collect();
    let column = program.evaluate(batch, &rows, &mut failures).unwrap();
    let shown = |row: usize| match column.get(row) {
        _ if failures.contains_key(&row) => "fails".into(),
        Cell::Null => "NULL".into(),
        cell => format!("<{cell}>"),
    };
    rows.into_iter().map(shown).collect()
}

/// It tries all rows at once, and then one by one if any fails.
const EVALUATE: &str = "
    CREATE FUNCTION evaluate(expression text) RETURNS SETOF text LANGUAGE plpgsql AS $$
    DECLARE
        query text := 'SELECT ''<'' || ' || expression || ' || ''>'' FROM sample ';
        result text;
        results text[];
    BEGIN
        EXECUTE 'SELECT ARRAY(' || query || 'ORDER BY id)' INTO results;
        RETURN QUERY SELECT unnest(results);
    EXCEPTION WHEN data_exception THEN
        FOR number IN 0 .. (SELECT max(id) FROM sample) LOOP
            BEGIN
                EXECUTE query || 'WHERE id = ' || number INTO result;
                RETURN NEXT result;
            EXCEPTION WHEN data_exception THEN
                RETURN NEXT 'fails';
            END;
        END LOOP;
    END $$";

/// `EXPRESSIONS` and `SEED` make a longer or another run of it.
#[test]
fn random_expressions_agree_with_postgresql() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |it| it.parse().unwrap());
    let db = Db::new(support::Kind::Postgres);
    let zone = TimeZone::get(ZONE).unwrap();
    let mut grammar = Grammar::new(setting("SEED", 1));
    let batch = sample(&db, &mut grammar.random, &zone);
    let mut session = db.run(EVALUATE).session();
    session
        .try_rows(&format!("SET timezone = '{ZONE}'; SET jit = off"))
        .unwrap();

    let mut differences = Vec::new();
    let mut failing_rows = 0;
    for _ in 0..setting("EXPRESSIONS", 4000) {
        let kind = grammar.any_type();
        let depth = grammar.random.u32(1..=4);
        let text = format!("CAST({} AS text)", grammar.expression(kind, 0, depth));
        let theirs = session.try_rows(&format!("SELECT evaluate($e${text}$e$)"));
        let theirs = theirs.unwrap_or_else(|cause| panic!("{text}: {cause}"));
        let ours = ours(&text, &batch, &zone);
        failing_rows += theirs.iter().filter(|it| *it == "fails").count();
        if let Some(row) = (0..ROWS).find(|&row| ours[row] != theirs[row]) {
            let fields = batch.schema.fields.iter().zip(batch.row(row));
            let used = fields.filter(|(field, _)| text.contains(&field.name));
            let values: Vec<_> = used
                .map(|(it, cell)| format!("{}={}", it.name, cell.brief()))
                .collect();
            differences.push(format!(
                "{text}\n  {values:?}: {} here, {} there",
                ours[row], theirs[row]
            ));
        }
    }
    differences.sort_by_key(String::len);
    let shortest = differences[..differences.len().min(30)].join("\n");
    assert!(
        differences.is_empty(),
        "{} differ:\n{shortest}",
        differences.len()
    );
    assert!(grammar.has_used_every_form() && failing_rows > 0);
}
