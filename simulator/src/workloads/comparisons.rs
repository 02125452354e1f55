//! Steps that make each day's part of a table equal to the source, or prove that it is.

use super::*;

/// Each day begins with rows that are equal, others that differ, some too many and some too few.
fn stale_table(name: &str) -> String {
    format!(
        "CREATE TABLE {name} (day TEXT NOT NULL, id INT NOT NULL, n INT, PRIMARY KEY (day, id));
         INSERT INTO {name} SELECT day, id, n + (id % 3 = 1) FROM days, source WHERE id % 3 <> 2;
         INSERT INTO {name} SELECT day, -1, 0 FROM days UNION SELECT day, -2, 0 FROM days;
         CREATE TABLE {name}_at_first AS SELECT * FROM {name}"
    )
}

pub struct Replace {
    target: Place,
    chunking: String,
}

impl Replace {
    pub fn new() -> Self {
        Self {
            target: target(),
            chunking: chunking(),
        }
    }
}

impl Workload for Replace {
    fn name(&self) -> &'static str {
        "replace"
    }

    fn keys(&self) -> String {
        let Self { target, chunking } = self;
        let each = format!("database = '{target}', mode = 'replace', where = 'day = :day'");
        format!(
            "read = {{ database = 'app', table = 'source', select = ['id', 'n', ':day AS day'] }}
             write = [
                 {{ table = 'snapshot', {each} }},
                 {{ table = 'snapshot_total', group_by = 'day', \
                    aggregate = {{ total = 'sum(id)' }}, {each} }},
             ]
             {chunking}"
        )
    }

    fn prepare(&self) {
        self.target.run(
            "CREATE TABLE snapshot (day TEXT, id INT, n INT);
             CREATE TABLE snapshot_total (day TEXT, total INT);
             INSERT INTO snapshot SELECT day, -1, 0 FROM days;
             INSERT INTO snapshot_total SELECT day, -1 FROM days",
        );
    }

    fn check_always(&self) -> Finding {
        let sql = "SELECT day, count(id), sum(id) FROM days LEFT JOIN snapshot USING (day)
                   GROUP BY day
                   HAVING sum(id) IS NOT (SELECT sum(total) FROM snapshot_total WHERE day = days.day)
                       OR (count(id), total(id)) NOT IN
                          (SELECT count(*), total(id) FROM source UNION SELECT 1, -1)";
        expect_none("days that are neither old nor new", self.target, sql)
    }

    fn check_end(&self, end: &StepEnd<'_>) -> Finding {
        let Some(counts) = end.counts.filter(|_| end.is_completed) else {
            return Ok(());
        };
        let sql = format!(
            "SELECT id, n FROM snapshot WHERE day = '{}' ORDER BY id",
            end.day
        );
        let model = Place::App.rows("SELECT id, n FROM source ORDER BY id");
        expect("the rows", self.target.rows(&sql), model)?;
        expect("the count of rows read", counts.read, source_rows())
    }

    fn may_lose_target(&self) -> bool {
        self.target == Place::Other
    }
}

/// `mirror` or `verify`, as its name says.
pub struct Mirror {
    name: &'static str,
    target: Place,
    chunking: String,
}

impl Mirror {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            target: target(),
            chunking: chunking(),
        }
    }

    fn only_verifies(&self) -> bool {
        self.name == "verify"
    }
}

impl Workload for Mirror {
    fn name(&self) -> &'static str {
        self.name
    }

    fn keys(&self) -> String {
        let Self {
            name,
            target,
            chunking,
        } = self;
        let limit = match self.only_verifies() {
            true => "skip_limit = 100",
            false => "write.max_deletes = '100%'",
        };
        format!(
            "read = {{ database = 'app', table = '{name}_in', select = ['id', 'n', ':day AS day'] }}
             write.database = '{target}'
             write.table = '{name}_out'
             write.mode = '{name}'
             write.where = 'day = :day'
             {limit}
             {chunking}"
        )
    }

    fn prepare(&self) {
        let name = self.name;
        Place::App.run(&format!(
            "CREATE TABLE {name}_in (id INTEGER PRIMARY KEY, n INT);
             INSERT INTO {name}_in SELECT * FROM source"
        ));
        self.target.run(&stale_table(&format!("{name}_out")));
    }

    /// Only to rows that `source` lacks, so that there is a model of the others.
    fn application_write(&self) -> Option<(Place, String)> {
        let [old, new] = [number(5000..=5003), number(5000..=5003)];
        let sql = format!(
            "DELETE FROM mirror_in WHERE id = {old}; REPLACE INTO mirror_in VALUES ({new}, {old})"
        );
        (!self.only_verifies()).then_some((Place::App, sql))
    }

    fn check_always(&self) -> Finding {
        let name = self.name;
        // `verify` changes nothing at all, and `mirror` nothing of a day that has had no run.
        let begun = match self.only_verifies() {
            true => Vec::new(),
            false => world().audit.days(),
        };
        let changed = self.target.rows(&format!(
            "SELECT day FROM (SELECT * FROM {name}_out EXCEPT SELECT * FROM {name}_out_at_first)
             UNION SELECT day FROM (SELECT * FROM {name}_out_at_first EXCEPT SELECT * FROM {name}_out)"
        ));
        if let Some(day) = changed.iter().find(|day| !begun.contains(day)) {
            return Err(format!("the rows of {day} have been changed"));
        }
        let sql = format!(
            "SELECT day, id FROM days, source WHERE id % 3 <> 2 EXCEPT SELECT day, id FROM {}_out",
            self.name
        );
        expect_none("rows deleted that the source has", self.target, &sql)
    }

    fn check_end(&self, end: &StepEnd<'_>) -> Finding {
        let Some(counts) = end.counts.filter(|_| end.is_completed) else {
            return Ok(());
        };
        if self.only_verifies() {
            let differing = Place::App.number("SELECT count(*) FROM source WHERE id % 3 <> 0");
            return expect("the count of differences", counts.rejected, differing + 2);
        }
        let day = end.day;
        let sql =
            format!("SELECT id, n FROM mirror_out WHERE day = '{day}' AND id < 5000 ORDER BY id");
        let model = Place::App.rows("SELECT id, n FROM source ORDER BY id");
        expect("the rows", self.target.rows(&sql), model)
    }

    fn check_last(&self, _: Option<i64>) -> Finding {
        if self.only_verifies() {
            return Ok(());
        }
        let day = crate::history::DAYS[world().setup.days];
        let sql = format!("SELECT id, n FROM mirror_out WHERE day = '{day}' ORDER BY id");
        let model = Place::App.rows("SELECT id, n FROM mirror_in ORDER BY id");
        expect("the rows", self.target.rows(&sql), model)
    }
}
