//! Every type of each database into every type of each, by insert and by upsert, and out to a file
//! and back. A value must arrive as the same value, or its row be rejected; and a pair must be
//! refused at planning just where the manual's table has no entry.

mod in_step;
mod oracle;
mod types;

use partwise_data::{Conversion, Family};
use serde_json::Value;

use self::oracle::{Claims, Reading};
use self::types::{POSTGRES_SETUP, Type, types_of};
use crate::support::*;

const DATABASES: &str = "[databases]\nold = \"${APP_URL}\"\nnew = \"${NEW_URL}\"\n";
const STEPS_IN_A_JOB: usize = 60;

fn database(kind: Kind) -> Db {
    let db = Db::new(kind);
    if kind == Kind::Postgres {
        db.run(POSTGRES_SETUP);
    }
    db
}

/// A table `from_N` for each type: its values by id, from 1, and then NULL.
fn fill_sources(db: &Db, types: &[&Type]) {
    let mut sql = String::new();
    for (at, column) in types.iter().enumerate() {
        let values = column.values.iter().chain(&["NULL"]).zip(1..);
        let rows: Vec<String> = values
            .map(|(value, id)| format!("({id}, {value})"))
            .collect();
        sql += &format!(
            "CREATE TABLE from_{at} (id INTEGER PRIMARY KEY, v {});",
            column.sql
        );
        sql += &format!("INSERT INTO from_{at} VALUES {};", rows.join(", "));
    }
    db.run(&sql);
}

/// Each row's id, with its value as text. The text of NULL is empty, and any other begins with `=`.
fn values(
    session: &mut Session,
    db: &Db,
    from: &str,
    column: &Type,
    reading: Reading,
) -> Vec<(usize, String)> {
    let printed = oracle::printed(db, "v", column, reading);
    let marked = db
        .pick("'=' || {}", "concat('=', {})", "'=' || {}")
        .replace("{}", &printed);
    let rows = session
        .try_rows(&format!(
            "SELECT id, coalesce({marked}, '') FROM {from} ORDER BY id"
        ))
        .unwrap();
    let split = |row: &String| {
        row.split_once('|')
            .map(|(id, text)| (id.parse().unwrap(), text.to_owned()))
    };
    rows.iter().map(|row| split(row).unwrap()).collect()
}

/// One type into another, by their places in the lists of types.
#[derive(Clone, Copy)]
struct Pair {
    source: usize,
    target: usize,
    from: &'static Type,
    to: &'static Type,
}

impl Pair {
    fn first_id(&self) -> usize {
        self.target * 100
    }

    fn label(&self) -> String {
        format!("{} into {}", self.from.sql, self.to.sql)
    }

    fn conversion(&self) -> Conversion {
        Conversion::of(self.from.family, self.to.family)
    }

    /// Whether the families alone say what planning does with it.
    fn is_told_by_families(&self) -> bool {
        use Family::{Array, Decimal, Float, Integer, Interval, Other};
        !matches!(
            (self.from.family, self.to.family),
            (Array, Array) | (Other, Other) | (Integer | Decimal | Float, Interval)
        )
    }

    fn is_plausible(&self) -> bool {
        self.is_told_by_families()
            && matches!(self.conversion(), Conversion::Whole | Conversion::ByRow)
    }

    /// Whether the column is too small or too particular even for an ordinary value.
    fn lacks_room(&self) -> bool {
        const SMALL: &[&str] = &[
            "short_code",
            "char(5)",
            "\"char\"",
            "VARCHAR(3)",
            "CHAR(5)",
            "BINARY(16)",
            "YEAR",
            "bit(1)",
            "bit(8)",
            "days",
            "macaddr",
            "macaddr8",
            "INET4",
            "INET6",
        ];
        // SQLite would take these for numbers, and keep neither zeros nor spaces.
        let is_respelled =
            self.to.family == Family::Any && ["bit(8)", "char(5)"].contains(&self.from.sql);
        SMALL.contains(&self.to.sql) || is_respelled || ["YEAR", "prices"].contains(&self.from.sql)
    }
}

fn planned_as(step: &Value) -> Conversion {
    match (step["error"].as_str(), step["warnings"].to_string()) {
        (Some(error), _) if error.contains("convert them in `select`") => Conversion::Refused,
        (Some(error), _) => panic!("{error}"),
        (None, warnings) if warnings.contains("leaves reading that") => Conversion::ByDatabase,
        (None, _) => Conversion::Whole,
    }
}

fn copy_between(from: &str, to: &str, mode: &str) -> String {
    format!(
        "[[step]]\nname = '{from} {to}'\nafter = []\nskip_limit = 9999\npartition = {{ count = 1 }}\n\
         read = {{ database = 'old', table = '{from}' }}\n\
         write = {{ database = 'new', table = '{to}', mode = '{mode}' }}\n"
    )
}

/// The pairs that planning lets through, and its faults. A run shows that a plausible pair is not
/// refused. Of the others it is asked: about one pair for each two families, where those decide.
fn sift(site: &Site, pairs: Vec<Pair>, asks_by_family: bool) -> (Vec<Pair>, Vec<String>) {
    let (mut allowed, mut asked): (Vec<_>, Vec<_>) =
        pairs.into_iter().partition(Pair::is_plausible);
    let mut families = Vec::new();
    asked.retain(|pair| {
        let both = (pair.from.family, pair.to.family);
        let is_first = !families.contains(&both);
        families.push(both);
        is_first && asks_by_family || !pair.is_told_by_families()
    });
    let mut faults = Vec::new();
    for some in asked.chunks(STEPS_IN_A_JOB) {
        let step = |Pair { source, target, .. }: &Pair| {
            copy_between(&format!("from_{source}"), &format!("to_{target}"), "insert")
        };
        let steps: String = some.iter().map(step).collect();
        site.write("job.toml", format!("{DATABASES}{steps}"));
        let planned = site.partwise("plan job.toml --json").json();
        for (pair, step) in some.iter().zip(planned.as_array().unwrap()) {
            let found = planned_as(step);
            let is_foreseen = pair.is_told_by_families() || pair.from.sql == pair.to.sql;
            if is_foreseen && found != pair.conversion() {
                faults.push(format!("{}: planned as {found:?}", pair.label()));
            }
            // What the database makes of text is its own affair, and the warning says so.
            if found == Conversion::Whole {
                allowed.push(*pair);
            }
        }
    }
    allowed.sort_by_key(|pair| (pair.source, pair.target));
    (allowed, faults)
}

/// Makes `wide_N` on both sides, for the pairs of one source type, so that they take one step.
/// Each pair has a column and rows of its own, so a rejected value costs no other pair anything.
fn make_wide_tables(old: &Db, new: &Db, pairs: &[Pair]) {
    let source = pairs[0].source;
    let create = |type_of: fn(&Pair) -> &'static str| {
        let column = |pair: &Pair| format!(", v{} {}", pair.target, type_of(pair));
        let columns: String = pairs.iter().map(column).collect();
        format!("CREATE TABLE wide_{source} (id INTEGER PRIMARY KEY{columns});")
    };
    new.run(&create(|pair| pair.to.sql));
    let mut sql = create(|pair| pair.from.sql);
    for pair in pairs {
        sql += &format!(
            "INSERT INTO wide_{source} (id, v{}) SELECT id + {}, v FROM from_{source};",
            pair.target,
            pair.first_id()
        );
    }
    old.run(&sql);
}

fn convert(from: Kind, to: Kind) {
    let [old, new, judge] = [from, to, Kind::Postgres].map(database);
    let [sources, targets] = [&old, &new].map(types_of);
    fill_sources(&old, &sources);
    let mut pairs = Vec::new();
    let mut tables = String::new();
    for (target, to) in targets.into_iter().enumerate() {
        tables += &format!(
            "CREATE TABLE to_{target} (id INTEGER PRIMARY KEY, v {});",
            to.sql
        );
        let pair = |(source, from): (usize, &&'static Type)| Pair {
            source,
            target,
            from,
            to,
        };
        pairs.extend(sources.iter().enumerate().map(pair));
    }
    new.run(&tables);
    let site = Site::new(&old, "").with("NEW_URL", &new.url);
    let (allowed, mut faults) = sift(&site, pairs, from == to || from == Kind::Sqlite);
    let by_source: Vec<&[Pair]> = allowed.chunk_by(|a, b| a.source == b.source).collect();
    for pairs in &by_source {
        make_wide_tables(&old, &new, pairs);
    }

    for mode in ["insert", "upsert"] {
        let table = |pairs: &[Pair]| format!("wide_{}", pairs[0].source);
        let step = |pairs: &&[Pair]| copy_between(&table(pairs), &table(pairs), mode);
        let steps: String = by_source.iter().map(step).collect();
        site.write("job.toml", format!("{DATABASES}{steps}"));
        let run = site.partwise("run job.toml --json").exits(0).json();
        if mode == "upsert" {
            faults.extend(in_step::false_alarms(&site, &run));
        }
        let mut checker = Checker::new(&old, &new);
        for (pairs, step) in by_source.iter().zip(run["steps"].as_array().unwrap()) {
            let table = table(pairs);
            let [given, found] = [&old, &new].map(|db| db.count(&table));
            if step["written"] != found || step["rejected"] != given - found {
                faults.push(format!("{mode}: {found} rows are there after {step}"));
            }
            pairs.iter().for_each(|pair| checker.compare(pair));
            // The upsert then changes half the rows, and inserts the others.
            let emptied: Vec<String> = pairs
                .iter()
                .map(|pair| format!("v{} = NULL", pair.target))
                .collect();
            new.run(&format!(
                "UPDATE {table} SET {}; DELETE FROM {table} WHERE id % 2 = 0",
                emptied.join(", ")
            ));
        }
        let found = checker
            .faults
            .into_iter()
            .chain(checker.claims.faults(&judge));
        faults.extend(found.map(|fault| format!("{mode}, {fault}")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Compares what arrived with what was given.
struct Checker<'a> {
    old: (&'a Db, Session),
    new: (&'a Db, Session),
    claims: Claims,
    faults: Vec<String>,
}

impl<'a> Checker<'a> {
    fn new(old: &'a Db, new: &'a Db) -> Self {
        Self {
            old: (old, old.session()),
            new: (new, new.session()),
            claims: Claims::default(),
            faults: Vec::new(),
        }
    }

    fn compare(&mut self, pair: &Pair) {
        let Self {
            old: (old, old_session),
            new: (new, new_session),
            claims,
            faults,
        } = self;
        let Pair { source, target, .. } = pair;
        let label = pair.label();
        let reading = oracle::reading(pair.from, pair.to);
        let given = values(
            old_session,
            old,
            &format!("from_{source}"),
            pair.from,
            reading,
        );
        // The padding that a column adds by itself is no part of the value.
        let unpadded = if pair.to.sql == "char(5)" && pair.from.sql != "char(5)" {
            "::text"
        } else {
            ""
        };
        let own_rows = format!(
            "(SELECT id, v{target}{unpadded} AS v FROM wide_{source} WHERE id - {} BETWEEN 1 AND 99) AS own",
            pair.first_id()
        );
        let found = values(new_session, new, &own_rows, pair.to, reading);
        let has_first = found
            .first()
            .is_some_and(|(id, _)| *id == pair.first_id() + 1);
        let is_same_type = old.kind == new.kind && pair.from.sql == pair.to.sql;
        let is_whole = pair.conversion() == Conversion::Whole && !pair.lacks_room();
        if is_same_type && found.len() < given.len() || is_whole && !has_first {
            faults.push(format!("{label}: only {found:?} arrived of {given:?}"));
        }
        for (id, found) in &found {
            let (id, given) = &given[id - pair.first_id() - 1];
            match given.strip_prefix('=').zip(found.strip_prefix('=')) {
                Some((given, found)) if is_same_type => {
                    claims.add(format!("{label}, row {id}"), given, found, Reading::Exactly)
                }
                Some((given, found)) => {
                    claims.add(format!("{label}, row {id}"), given, found, reading)
                }
                None if given != found => {
                    faults.push(format!("{label}: {given:?} became {found:?}"))
                }
                None => {}
            }
        }
    }
}

fn postgres_into(to: &Db) {
    convert(Kind::Postgres, to.kind);
}
on_each_database!(postgres_into);

fn mysql_into(to: &Db) {
    convert(Kind::MySql, to.kind);
}
on_each_database!(mysql_into);

fn sqlite_into(to: &Db) {
    convert(Kind::Sqlite, to.kind);
}
on_each_database!(sqlite_into);

fn out_to_a_file_and_back(db: &Db) {
    let db = database(db.kind);
    let types = types_of(&db);
    fill_sources(&db, &types);
    for mode in ["insert", "upsert"] {
        let mut job = String::from("[databases]\napp = \"${APP_URL}\"\n");
        for (at, column) in types.iter().enumerate() {
            db.run(&format!(
                "CREATE TABLE {mode}_{at} (id INTEGER PRIMARY KEY, v {})",
                column.sql
            ));
            job += &format!(
                "[[step]]\nname = 'out {at}'\nafter = []\npartition = {{ count = 1 }}\nread = {{ table = 'from_{at}' }}\n\
                 write = {{ file = '{at}.csv', null = '\\N', escape_formulas = false }}\n\
                 [[step]]\nname = 'back {at}'\nread = {{ files = '{at}.csv', null = '\\N', trim = false }}\n\
                 write = {{ table = '{mode}_{at}', mode = '{mode}' }}\n"
            );
        }
        Site::new(&db, &job).run();
        let session = &mut db.session();
        for (at, column) in types.iter().enumerate() {
            let [before, after] = ["from", mode].map(|name| {
                values(
                    session,
                    &db,
                    &format!("{name}_{at}"),
                    column,
                    Reading::Exactly,
                )
            });
            assert_eq!(before, after, "{} by {mode}", column.sql);
        }
    }
}
on_each_database!(out_to_a_file_and_back);

#[test]
fn the_manual_has_the_table_of_conversions() {
    let table = Conversion::markdown();
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/types.md"));
    assert!(
        manual.unwrap_or_default().contains(&table),
        "docs/types.md should have:\n{table}"
    );
}
