//! Rows that leave their table, while the application changes them and uses their keys anew.
//!
//! A row's `serial` is its own for ever. In the same transactions, the application keeps each row's
//! latest values in a second table, which no job touches.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use super::*;

pub struct Move {
    name: &'static str,
    output: Output,
    chunking: String,
    last_serial: Cell<i64>,
    /// The highest serial that had committed when each day began.
    due: RefCell<BTreeMap<String, i64>>,
}

impl Move {
    pub fn new(name: &'static str, output: Output) -> Self {
        Self {
            name,
            output,
            chunking: chunking(),
            last_serial: 0.into(),
            due: RefCell::default(),
        }
    }

    /// Unless the table has that key.
    fn insertion(&self, id: i64) -> String {
        let name = self.name;
        self.last_serial.update(|serial| serial + 1);
        let serial = self.last_serial.get();
        format!(
            "INSERT OR IGNORE INTO {name}_in VALUES ({id}, {serial}, 0);
             INSERT INTO {name}_latest SELECT * FROM {name}_in WHERE serial = {serial}"
        )
    }

    fn rows(&self, place: Place, table: &str) -> Vec<String> {
        place.rows(&format!(
            "SELECT id, serial, n FROM {}_{table} ORDER BY 1, 2",
            self.name
        ))
    }

    fn moved(&self) -> Vec<String> {
        match self.output {
            Output::Table(place) => self.rows(place, "out"),
            _ => files_in(self.name).iter().flat_map(lines_of).collect(),
        }
    }
}

impl Workload for Move {
    fn name(&self) -> &'static str {
        self.name
    }

    fn keys(&self) -> String {
        format!(
            "read = {{ database = 'app', table = '{}_in', delete = true }}
             {}
             skip_limit = 100
             {}",
            self.name,
            self.output.key(self.name),
            self.chunking
        )
    }

    fn prepare(&self) {
        let name = self.name;
        let columns = "(id INTEGER PRIMARY KEY, serial INT, n INT)";
        Place::App.run(&format!(
            "CREATE TABLE {name}_in {columns};
             CREATE TABLE {name}_latest (id INT, serial INT PRIMARY KEY, n INT)"
        ));
        if let Output::Table(place) = self.output {
            place.run(&format!("CREATE TABLE {name}_out {columns}"));
        }
    }

    fn daily_write(&self) -> Option<String> {
        let first = self.last_serial.get() + 1;
        let rows = (first..=first + number(2..=10)).map(|id| self.insertion(id));
        Some(rows.collect::<Vec<_>>().join(";"))
    }

    fn begin_day(&self, day: &str) {
        let highest = Place::App.number(&format!("SELECT max(serial) FROM {}_latest", self.name));
        self.due.borrow_mut().insert(day.into(), highest);
    }

    fn application_write(&self) -> Option<(Place, String)> {
        let name = self.name;
        let id = number(1..=self.last_serial.get().max(1));
        let remainder = number(0..=2);
        let update = format!(
            "UPDATE {name}_in SET n = n + 1 WHERE id % 3 = {remainder};
             REPLACE INTO {name}_latest SELECT * FROM {name}_in"
        );
        Some((Place::App, pick(&[update, self.insertion(id)])))
    }

    fn check_always(&self) -> Finding {
        let mut lost = BTreeSet::from_iter(self.rows(Place::App, "latest"));
        for row in self.rows(Place::App, "in").iter().chain(&self.moved()) {
            lost.remove(row);
        }
        expect(
            "rows whose latest values are nowhere",
            lost,
            BTreeSet::new(),
        )
    }

    fn check_end(&self, end: &StepEnd<'_>) -> Finding {
        if !end.is_completed {
            return Ok(());
        }
        let due = self.due.borrow().get(end.day).copied().unwrap_or_default();
        let moved: Vec<Vec<i64>> = self.moved().iter().map(|row| numbers(row)).collect();
        let mut left = self.rows(Place::App, "in");
        // A row stays if the target has its key, or if it has changed since it went into a file.
        left.retain(|row| {
            let [id, serial, _] = numbers(row)[..] else {
                return true;
            };
            serial <= due && moved.iter().all(|other| other[0] != id)
        });
        expect("rows that should have been moved", left, Vec::new())
    }

    fn check_last(&self, written: Option<i64>) -> Finding {
        let mut left = self.rows(Place::App, "in");
        let mut moved = self.moved();
        if self.output == Output::Files {
            // A row that has changed meanwhile is in two files, but not with the same values.
            moved.sort();
            let repeats = moved.windows(2).filter(|pair| pair[0] == pair[1]);
            expect("rows moved twice", repeats.collect(), Vec::<&[_]>::new())?;
            return expect("the rows left", left, Vec::new());
        }
        if let Some(written) = written {
            expect("the runs' counts", written, moved.len() as i64)?;
        }
        let mut all = [&left[..], &moved].concat();
        all.sort_by_key(|row| numbers(row));
        expect(
            "the rows in both tables",
            all,
            self.rows(Place::App, "latest"),
        )?;
        // The target refuses a row with the key of one that it has.
        left.retain(|row| {
            !moved
                .iter()
                .any(|other| numbers(other)[0] == numbers(row)[0])
        });
        expect("the rows left", left, Vec::new())
    }

    fn may_lose_store(&self) -> bool {
        self.output != Output::Files
    }
}
