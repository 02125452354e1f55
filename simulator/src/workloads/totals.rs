//! Aggregates, by either merge, and beside rows.

use super::*;

pub struct Totals {
    name: &'static str,
    target: Place,
    chunking: String,
}

impl Totals {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            target: target(),
            chunking: chunking(),
        }
    }

    fn is_parallel(&self) -> bool {
        self.name == "parallel_merge"
    }

    /// A parallel merge needs many groups to have several chunks.
    fn group(&self) -> &'static str {
        if self.is_parallel() { "id / 2" } else { "n" }
    }

    fn model(&self) -> Vec<String> {
        let group = self.group();
        Place::App.rows(&format!(
            "SELECT {group}, sum(id) FROM source GROUP BY 1 ORDER BY 1"
        ))
    }

    fn of_day(&self, day: &str) -> Vec<String> {
        let name = self.name;
        let sql = format!("SELECT class, total FROM {name}_out WHERE day = '{day}' ORDER BY 1");
        self.target.rows(&sql)
    }
}

impl Workload for Totals {
    fn name(&self) -> &'static str {
        self.name
    }

    fn keys(&self) -> String {
        let Self {
            name,
            target,
            chunking,
        } = self;
        let group = self.group();
        let merge = if self.is_parallel() {
            "parallel"
        } else {
            "atomic"
        };
        format!(
            "read = {{ database = 'app', table = 'source', \
                       select = ['id', '{group} AS class', ':day AS day'] }}
             write = {{ database = '{target}', table = '{name}_out', group_by = ['day', 'class'], \
                        aggregate = {{ total = 'sum(id)' }}, mode = 'add' }}
             merge = '{merge}'
             {chunking}"
        )
    }

    fn prepare(&self) {
        let name = self.name;
        self.target.run(&format!(
            "CREATE TABLE {name}_out (day TEXT, class INT, total INT, PRIMARY KEY (day, class))"
        ));
    }

    fn check_always(&self) -> Finding {
        let model = self.model();
        for day in self
            .target
            .rows(&format!("SELECT DISTINCT day FROM {}_out", self.name))
        {
            let found = self.of_day(&day);
            let mut expected = model.clone();
            // Its groups appear chunk by chunk, and those of an atomic merge together.
            expected.retain(|group| !self.is_parallel() || found.contains(group));
            expect("the totals", found, expected)?;
        }
        Ok(())
    }

    fn check_end(&self, end: &StepEnd<'_>) -> Finding {
        let found = self.of_day(end.day);
        let Some(counts) = end.counts else {
            return Ok(());
        };
        expect(
            "the count of groups written",
            counts.written,
            found.len() as i64,
        )?;
        if !end.is_completed {
            return Ok(());
        }
        expect("the count of rows summed", counts.aggregated, source_rows())?;
        expect("the totals", found, self.model())
    }

    fn may_lose_target(&self) -> bool {
        self.target == Place::Other
    }
}

/// The totals are those of the rows that the table has taken.
pub struct RowsAndTotals {
    target: Place,
    chunking: String,
}

impl RowsAndTotals {
    pub fn new() -> Self {
        Self {
            target: target(),
            chunking: chunking(),
        }
    }
}

impl Workload for RowsAndTotals {
    fn name(&self) -> &'static str {
        "rows_and_totals"
    }

    fn keys(&self) -> String {
        let Self { target, chunking } = self;
        format!(
            "read = {{ database = 'app', table = 'source', select = ['id', ':day AS day'] }}
             write = [
                 {{ database = '{target}', table = 'line' }},
                 {{ database = '{target}', table = 'line_total', group_by = 'day', \
                    aggregate = {{ total = 'sum(id)' }}, mode = 'add' }},
             ]
             skip_limit = 100
             {chunking}"
        )
    }

    fn prepare(&self) {
        self.target.run(
            "CREATE TABLE line (id INT CHECK (id % 5 <> 3), day TEXT);
             CREATE TABLE line_total (day TEXT PRIMARY KEY, total INT)",
        );
    }

    fn check_always(&self) -> Finding {
        let sql = "SELECT day, id FROM line GROUP BY day, id HAVING count(*) > 1";
        expect_none("rows written twice", self.target, sql)?;
        let sql = "SELECT day, total FROM line_total t
                   WHERE total <> (SELECT sum(id) FROM source WHERE id % 5 <> 3)
                      OR total IS NOT (SELECT sum(id) FROM line WHERE day = t.day)";
        expect_none("wrong totals", self.target, sql)
    }

    fn check_end(&self, end: &StepEnd<'_>) -> Finding {
        let Some(counts) = end.counts.filter(|_| end.is_completed) else {
            return Ok(());
        };
        let kept = Place::App.number("SELECT count(*) FROM source WHERE id % 5 <> 3");
        let count = |table| format!("SELECT count(*) FROM {table} WHERE day = '{}'", end.day);
        expect("the rows", self.target.number(&count("line")), kept)?;
        expect(
            "the totals",
            self.target.number(&count("line_total")),
            kept.min(1),
        )?;
        expect("the count of rows summed", counts.aggregated, kept)?;
        expect(
            "the count of rejects",
            counts.rejected,
            source_rows() - kept,
        )
    }

    fn may_lose_target(&self) -> bool {
        self.target == Place::Other
    }
}
