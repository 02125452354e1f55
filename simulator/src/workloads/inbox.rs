//! Files that arrive each day, and are each loaded once.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::*;

pub struct Inbox {
    name: &'static str,
    output: Output,
    once: &'static str,
    moves_files: bool,
    chunking: String,
    last_id: Cell<i64>,
    /// The highest id that had been delivered when each day began.
    due: RefCell<BTreeMap<String, i64>>,
}

impl Inbox {
    pub fn new(name: &'static str, output: Output) -> Self {
        Self {
            name,
            output,
            once: pick(&["name", "content"]),
            moves_files: chance(0.5),
            chunking: chunking(),
            last_id: 0.into(),
            due: RefCell::default(),
        }
    }

    fn deliver(&self, name: &str, text: &str) {
        let folder = world().folder.join(self.name).join("in");
        std::fs::create_dir_all(&folder).unwrap();
        let path = folder.join(name);
        std::fs::write(&path, text).unwrap();
        // Long ago, since `settle` goes by the machine's own clock.
        let file = std::fs::File::open(path).unwrap();
        let modified = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000);
        file.set_modified(modified).unwrap();
    }
}

impl Workload for Inbox {
    fn name(&self) -> &'static str {
        self.name
    }

    fn keys(&self) -> String {
        let Self { name, once, .. } = self;
        let moving = match self.moves_files {
            true => format!("read.move_to = '{name}/done/'"),
            false => String::new(),
        };
        format!(
            "read.files = '{name}/in/*.csv'
             read.columns = {{ id = {{ type = 'integer' }}, n = {{ type = 'integer' }} }}
             read.once = '{once}'
             {moving}
             {}
             {}",
            self.output.key(name),
            self.chunking
        )
    }

    fn prepare(&self) {
        self.output.prepare(self.name);
    }

    fn begin_day(&self, day: &str) {
        for _ in 0..number(1..=2) {
            let first = self.last_id.get() + 1;
            self.last_id.set(first + number(0..=9));
            let rows = (first..=self.last_id.get()).map(|id| format!("{id},1\n"));
            let text = format!("id,n\n{}", rows.collect::<String>());
            self.deliver(&format!("{first}.csv"), &text);
            if self.once == "content" && chance(0.3) {
                self.deliver(&format!("{first}-again.csv"), &text);
            }
        }
        self.due.borrow_mut().insert(day.into(), self.last_id.get());
    }

    fn check_always(&self) -> Finding {
        expect_no_repeat(&self.output.ids(self.name))
    }

    fn check_end(&self, end: &StepEnd<'_>) -> Finding {
        let loaded = self.output.ids(self.name);
        let done = files_in(&format!("{}/done", self.name));
        let mut owed: Vec<i64> = done
            .iter()
            .flat_map(lines_of)
            .map(|row| numbers(&row)[0])
            .collect();
        if end.is_completed {
            owed.extend(1..=self.due.borrow().get(end.day).copied().unwrap_or_default());
        }
        owed.retain(|id| !loaded.contains(id));
        expect("rows that should have been loaded", owed, Vec::new())
    }

    fn check_last(&self, written: Option<i64>) -> Finding {
        let all = self.last_id.get();
        if let Some(written) = written {
            expect("the runs' counts", written, all)?;
        }
        if self.moves_files {
            let left = files_in(&format!("{}/in", self.name));
            expect("the files that were not moved", left, Vec::new())?;
        }
        expect("the rows", self.output.ids(self.name), (1..=all).collect())
    }
}
