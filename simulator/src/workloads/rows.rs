//! Steps that commit their rows chunk by chunk.

use super::*;

/// Inserts with no unique key. A trigger refuses some rows, until the application lifts the ban.
pub struct Inserts {
    name: &'static str,
    target: Place,
    chunking: String,
}

impl Inserts {
    pub fn new(name: &'static str) -> Self {
        let chunking = match name {
            "split" => "partition.count = 1\nchunk = 2".into(),
            _ => chunking(),
        };
        Self {
            name,
            target: target(),
            chunking,
        }
    }
}

impl Workload for Inserts {
    fn name(&self) -> &'static str {
        self.name
    }

    fn keys(&self) -> String {
        let Self {
            name,
            target,
            chunking,
        } = self;
        format!(
            "read = {{ database = 'app', table = 'source', select = ['id', ':day AS day'] }}
             write = {{ database = '{target}', table = '{name}_out' }}
             skip_limit = 100
             {chunking}"
        )
    }

    fn prepare(&self) {
        let name = self.name;
        self.target.run(&format!(
            "CREATE TABLE {name}_out (id INT, day TEXT);
             CREATE TABLE {name}_ban AS SELECT id FROM source WHERE id % 5 = 1;
             CREATE TRIGGER {name}_check BEFORE INSERT ON {name}_out
             WHEN new.id IN {name}_ban BEGIN SELECT RAISE(ABORT, 'banned'); END"
        ));
    }

    fn application_write(&self) -> Option<(Place, String)> {
        let sql = format!(
            "DELETE FROM {}_ban WHERE id % 4 = {}",
            self.name,
            number(0..=9)
        );
        Some((self.target, sql))
    }

    fn check_always(&self) -> Finding {
        let name = self.name;
        let sql = format!("SELECT day, id FROM {name}_out GROUP BY day, id HAVING count(*) > 1");
        expect_none("rows written twice", self.target, &sql)
    }

    fn check_end(&self, end: &StepEnd<'_>) -> Finding {
        let of_day = format!("SELECT id FROM {}_out WHERE day = '{}'", self.name, end.day);
        let written = self.target.rows(&of_day).len() as i64;
        let Some(counts) = end.counts else {
            return Ok(());
        };
        expect("the count of rows written", counts.written, written)?;
        if !end.is_completed {
            return Ok(());
        }
        let good = format!("SELECT id FROM source WHERE id % 5 <> 1 EXCEPT {of_day}");
        expect_none("good rows that are missing", self.target, &good)?;
        let missing =
            format!("SELECT 'id = ' || id FROM source WHERE id NOT IN ({of_day}) ORDER BY 1");
        let missing = self.target.rows(&missing);
        expect(
            "the count of rejects",
            counts.rejected,
            missing.len() as i64,
        )?;
        expect("the count of rows read", counts.read, source_rows())?;
        let rejects = format!(
            "SELECT place FROM partwise_reject WHERE step = {} ORDER BY 1",
            end.id
        );
        expect("the rejects", Place::Store.rows(&rejects), missing)
    }

    fn may_lose_target(&self) -> bool {
        self.target == Place::Other
    }

    fn wants_splits(&self) -> bool {
        self.name == "split"
    }
}

/// `n = n + 1`, on each day's own rows.
pub struct Backfill {
    target: Place,
    chunking: String,
}

impl Backfill {
    pub fn new() -> Self {
        Self {
            target: target(),
            chunking: chunking(),
        }
    }
}

impl Workload for Backfill {
    fn name(&self) -> &'static str {
        "backfill"
    }

    fn keys(&self) -> String {
        format!(
            "database = '{}'
             sql = 'UPDATE backfill SET n = n + 1 WHERE :range AND day = :day'
             partition.table = 'backfill'
             partition.where = 'day = :day'
             {}",
            self.target, self.chunking
        )
    }

    fn prepare(&self) {
        self.target.run(
            "CREATE TABLE backfill (id INTEGER PRIMARY KEY, day TEXT, n INT);
             INSERT INTO backfill SELECT days.rowid * 10000 + id, day, 0 FROM days, source",
        );
    }

    fn check_always(&self) -> Finding {
        let sql = "SELECT day, id FROM backfill WHERE n > 1";
        expect_none("rows changed twice", self.target, sql)
    }

    fn check_end(&self, end: &StepEnd<'_>) -> Finding {
        let sql = format!("SELECT sum(n) FROM backfill WHERE day = '{}'", end.day);
        let changed = self.target.number(&sql);
        if end.is_completed {
            expect("the rows changed", changed, source_rows())?;
        }
        let check = |counts: Counts| expect("the count of rows written", counts.written, changed);
        end.counts.map_or(Ok(()), check)
    }

    fn may_lose_target(&self) -> bool {
        self.target == Place::Other
    }
}
