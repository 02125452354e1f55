//! A file for each day, or one for each day and value.

use super::*;

pub struct Export {
    name: &'static str,
    chunking: String,
}

impl Export {
    pub fn new(name: &'static str) -> Self {
        let chunking = chunking();
        Self { name, chunking }
    }

    fn is_by_value(&self) -> bool {
        self.name == "export_by_value"
    }

    /// The files of a day, in order of their names.
    fn model(&self, day: &str) -> Vec<(String, String)> {
        let mut files = std::collections::BTreeMap::<String, String>::new();
        for row in Place::App.rows("SELECT id, n FROM source ORDER BY id") {
            let name = match self.is_by_value() {
                true => numbers(&row)[1].to_string(),
                false => "all".into(),
            };
            let path = format!("{}/{day}/{name}.csv", self.name);
            *files.entry(path).or_insert("id,n\n".into()) += &(row + "\n");
        }
        files.into_iter().collect()
    }

    fn published(&self, folder: &str) -> Vec<(String, String)> {
        let mut files = files_in(&format!("{}/{folder}", self.name));
        files.retain(|(path, _)| path.ends_with(".csv"));
        files
    }
}

impl Workload for Export {
    fn name(&self) -> &'static str {
        self.name
    }

    fn keys(&self) -> String {
        let file = if self.is_by_value() { "{n}" } else { "all" };
        format!(
            "read = {{ database = 'app', table = 'source' }}
             write.file = '{}/{{day}}/{file}.csv'
             {}",
            self.name, self.chunking
        )
    }

    fn prepare(&self) {}

    fn check_always(&self) -> Finding {
        for file in self.published("") {
            let day = file.0.split('/').nth(1).unwrap_or_default();
            if !self.model(day).contains(&file) {
                return Err(format!("a file is not whole: {file:?}"));
            }
        }
        Ok(())
    }

    fn check_end(&self, end: &StepEnd<'_>) -> Finding {
        let Some(counts) = end.counts.filter(|_| end.is_completed) else {
            return Ok(());
        };
        expect("the files", self.published(end.day), self.model(end.day))?;
        expect("the count of rows written", counts.written, source_rows())
    }
}
