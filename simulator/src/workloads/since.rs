//! Events that keep coming, and are each taken once.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::*;

pub struct Since {
    name: &'static str,
    output: Output,
    /// `id` rises with each row. `batch` and `at` are shared by rows that come at different times.
    column: &'static str,
    chunk: i64,
    /// The highest id that had committed when each day began.
    due: RefCell<BTreeMap<String, i64>>,
}

impl Since {
    pub fn new(name: &'static str, output: Output) -> Self {
        Self {
            name,
            output,
            column: pick(&["id", "batch", "at"]),
            chunk: number(2..=5),
            due: RefCell::default(),
        }
    }

    fn insertion(&self) -> String {
        let name = self.name;
        let now = world().clock.latest().strftime("%Y-%m-%d %H:%M:%S");
        let step = pick(&[0, 0, 1]);
        format!(
            "INSERT INTO {name}_in (n, batch, at)
             SELECT 1, coalesce(max(batch), 0) + {step}, max(coalesce(max(at), ''), '{now}')
             FROM {name}_in"
        )
    }

    fn events(&self) -> Vec<i64> {
        let rows = Place::App.rows(&format!("SELECT id FROM {}_in ORDER BY id", self.name));
        rows.iter().flat_map(|row| numbers(row)).collect()
    }
}

impl Workload for Since {
    fn name(&self) -> &'static str {
        self.name
    }

    fn keys(&self) -> String {
        let Self {
            name,
            column,
            chunk,
            ..
        } = self;
        format!(
            "read = {{ database = 'app', table = '{name}_in', select = ['id', 'n'], since = '{column}' }}
             {}
             chunk = {chunk}",
            self.output.key(name)
        )
    }

    fn prepare(&self) {
        let name = self.name;
        Place::App.run(&format!(
            "CREATE TABLE {name}_in (id INTEGER PRIMARY KEY, n INT, batch INT NOT NULL,
                                     at TIMESTAMP NOT NULL);
             CREATE INDEX {name}_by_batch ON {name}_in (batch);
             CREATE INDEX {name}_by_time ON {name}_in (at)"
        ));
        self.output.prepare(name);
    }

    fn daily_write(&self) -> Option<String> {
        let rows = (0..number(1..=10)).map(|_| self.insertion());
        Some(rows.collect::<Vec<_>>().join(";"))
    }

    fn begin_day(&self, day: &str) {
        let highest = self.events().pop().unwrap_or_default();
        self.due.borrow_mut().insert(day.into(), highest);
    }

    fn application_write(&self) -> Option<(Place, String)> {
        Some((Place::App, self.insertion()))
    }

    fn check_always(&self) -> Finding {
        expect_no_repeat(&self.output.ids(self.name))
    }

    fn check_end(&self, end: &StepEnd<'_>) -> Finding {
        // A row is left until its time has passed, and the clock may be anywhere.
        if !end.is_completed || self.column == "at" {
            return Ok(());
        }
        let due = self.due.borrow().get(end.day).copied().unwrap_or_default();
        let mut taken = self.output.ids(self.name);
        taken.retain(|id| *id <= due);
        expect("the events that were due", taken, (1..=due).collect())
    }

    fn check_last(&self, written: Option<i64>) -> Finding {
        let events = self.events();
        if let (Some(written), Output::Table(_) | Output::Totals(_)) = (written, self.output) {
            expect("the runs' counts", written, events.len() as i64)?;
        }
        expect("the events", self.output.ids(self.name), events)
    }

    fn may_lose_store(&self) -> bool {
        self.output != Output::Files
    }
}
