//! Every type of each database into every type of each, by insert and by upsert, and out to a file
//! and back. A value must arrive as the same value, or its row be rejected; and a pair must be
//! refused at planning just where the manual's table has no entry.

mod oracle;
mod types;

use partwise_data::{Conversion, Family};
use serde_json::Value;

use self::oracle::{Claims, Reading};
use self::types::{POSTGRES_SETUP, Type, types_of};
use crate::support::*;

const DATABASES: &str = "[databases]\nold = \"${APP_URL}\"\nnew = \"${NEW_URL}\"\n";
const STEPS_IN_A_JOB: usize = 60;
/// Lets MySQL 8 take the zero dates that MariaDB takes as it comes.
const ZERO_DATES: &str = "SET sql_mode = '';";

fn database(kind: Kind) -> Db {
    let db = Db::new(kind);
    if kind == Kind::Postgres {
        db.run(POSTGRES_SETUP);
    }
    db
}

/// A table `from_N` for each type: its values by id, from 1, and then NULL.
fn fill_sources(db: &Db, types: &[&Type]) {
    let mut sql = String::from(db.pick("", ZERO_DATES, ""));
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

/// One type into another. All that go to one type share its table, each with ids of its own.
#[derive(Clone, Copy)]
struct Pair<'a> {
    source: usize,
    target: usize,
    from: &'a Type,
    to: &'a Type,
}

impl Pair<'_> {
    fn first_id(&self) -> usize {
        self.source * 100
    }

    fn step(&self, mode: &str) -> String {
        let Self { source, target, .. } = self;
        format!(
            "[[step]]\nname = '{source}-{target}'\nafter = []\nskip_limit = 99\npartition = {{ count = 1 }}\n\
             read = {{ database = 'old', table = 'from_{source}', select = ['id + {} AS id', 'v'] }}\n\
             write = {{ database = 'new', table = 'to_{target}', mode = '{mode}' }}\n",
            self.first_id()
        )
    }

    fn label(&self) -> String {
        format!("{} into {}", self.from.sql, self.to.sql)
    }

    fn conversion(&self) -> Conversion {
        Conversion::of(self.from.family, self.to.family)
    }

    /// Whether the families alone say what planning does with it.
    fn is_told_by_families(&self) -> bool {
        self.from.family != self.to.family
            || !matches!(self.to.family, Family::Array | Family::Other)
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
        SMALL.contains(&self.to.sql) || self.from.sql == "YEAR"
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

fn convert(from: Kind, to: Kind) {
    let [old, new, judge] = [from, to, Kind::Postgres].map(database);
    let [sources, targets] = [&old, &new].map(types_of);
    fill_sources(&old, &sources);
    let table = |(at, column): (usize, &&Type)| {
        format!(
            "CREATE TABLE to_{at} (id INTEGER PRIMARY KEY, v {});",
            column.sql
        )
    };
    new.run(&targets.iter().enumerate().map(table).collect::<String>());
    let mut pairs = Vec::new();
    for (source, from) in sources.iter().enumerate() {
        let pair = |(target, to): (usize, &&'static Type)| Pair {
            source,
            target,
            from,
            to,
        };
        pairs.extend(targets.iter().enumerate().map(pair));
    }
    let site = Site::new(&old, "")
        .with("NEW_URL", &new.url)
        .with("PARTWISE_SLOTS", "4");
    let write_job = |pairs: &[Pair<'_>], mode: &str| {
        let steps: String = pairs.iter().map(|pair| pair.step(mode)).collect();
        site.write("job.toml", format!("{DATABASES}{steps}"));
    };

    // A run shows that a plausible pair is not refused. For the others planning is asked: of one
    // pair for each two families, where those decide.
    let (mut tried, mut asked): (Vec<_>, Vec<_>) = pairs.into_iter().partition(Pair::is_plausible);
    let mut families = Vec::new();
    asked.retain(|pair| {
        let both = (pair.from.family, pair.to.family);
        let is_first = !families.contains(&both);
        families.push(both);
        is_first || !pair.is_told_by_families()
    });
    let mut faults = Vec::new();
    for some in asked.chunks(STEPS_IN_A_JOB) {
        write_job(some, "insert");
        let planned = site.partwise("plan job.toml --json").json();
        for (pair, step) in some.iter().zip(planned.as_array().unwrap()) {
            let found = planned_as(step);
            let is_foreseen = pair.is_told_by_families() || pair.from.sql == pair.to.sql;
            if is_foreseen && found != pair.conversion() {
                faults.push(format!("{}: planned as {found:?}", pair.label()));
            }
            // What the database makes of text is its own affair, and the warning says so.
            if found == Conversion::Whole {
                tried.push(*pair);
            }
        }
    }

    for mode in ["insert", "upsert"] {
        let mut steps = Vec::new();
        for some in tried.chunks(STEPS_IN_A_JOB) {
            write_job(some, mode);
            let run = site.partwise("run job.toml --json").exits(0).json();
            steps.extend_from_slice(run["steps"].as_array().unwrap());
        }
        let found = check(&old, &new, &judge, &tried, &steps);
        faults.extend(found.iter().map(|fault| format!("{mode}, {fault}")));
        // The upsert then changes half the rows, and inserts the others.
        let reset =
            |at| format!("UPDATE to_{at} SET v = NULL; DELETE FROM to_{at} WHERE id % 2 = 0;");
        new.run(&(0..targets.len()).map(reset).collect::<String>());
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn check(old: &Db, new: &Db, judge: &Db, pairs: &[Pair<'_>], steps: &[Value]) -> Vec<String> {
    let [mut old_session, mut new_session] = [old, new].map(Db::session);
    let mut claims = Claims::default();
    let mut faults = Vec::new();
    for (pair, step) in pairs.iter().zip(steps) {
        let label = pair.label();
        let reading = oracle::reading(pair.from, pair.to);
        let given = values(
            &mut old_session,
            old,
            &format!("from_{}", pair.source),
            pair.from,
            reading,
        );
        let own_rows = format!(
            "to_{} WHERE id - {} BETWEEN 1 AND 99",
            pair.target,
            pair.first_id()
        );
        let found = values(&mut new_session, new, &own_rows, pair.to, reading);
        if step["written"] != found.len() || step["rejected"] != given.len() - found.len() {
            faults.push(format!(
                "{label}: {} rows are there after {step}",
                found.len()
            ));
        }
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
    faults.extend(claims.faults(judge));
    faults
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
