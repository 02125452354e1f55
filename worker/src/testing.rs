//! A real plan over a SQLite file and a folder, with stand-ins for the chunk, for unit tests.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use partwise_base::{Notice, Result};
use partwise_data::{Batch, Cell, Field, Kind, Origin, Schema};
use partwise_files::DraftName;
use partwise_job::Params;
use partwise_plan::{BoundJob, Cursor, Input, Scope, Sessions, StepPlan, load_job};
use partwise_protocol::store::NewBlob;
use partwise_sql::{Consumer, Database};
use tempfile::TempDir;

use crate::Processor;
use crate::chunk::Dropped;
use crate::sink::{Output, Sink};
use crate::source::{self, Emit, EndOfFile, KnownFiles};
use crate::transform::{self, Attempt, Site};

pub struct Bench {
    pub folder: TempDir,
    pub output: Written,
    pub processors: HashMap<String, Arc<dyn Processor>>,
    plan: Rc<StepPlan>,
    sessions: Sessions,
}

/// What a sink has written.
pub struct Written {
    database: Database,
    pub blobs: Vec<NewBlob>,
}

/// What a source has sent, or a transform has left.
#[derive(Debug, Default)]
pub struct Emitted {
    /// Each row's visible cells, joined by `|`.
    pub rows: Vec<String>,
    pub dropped: Dropped,
    pub seals: Vec<u64>,
    pub chunks: usize,
}

/// Rows of integers, whose first column is their key.
pub fn batch(names: &[&str], rows: &[&[i64]]) -> Batch {
    let mut schema = Schema::new(names.iter().map(|name| Field::new(*name, Kind::BIGINT)));
    schema.origin.push((0, Origin::Key));
    let mut batch = Batch::new(schema);
    for row in rows {
        batch.push_row(row.iter().map(|value| Cell::Int(*value)));
    }
    batch
}

/// Serves HTTP on a free port of this machine, and returns its URL.
pub async fn serve(routes: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    url
}

impl Bench {
    /// `step` is the keys of the job's one step.
    pub async fn new(sql: &str, step: &str) -> Self {
        Self::with_files(&[], sql, step).await
    }

    pub async fn with_files(files: &[(&str, &str)], sql: &str, step: &str) -> Self {
        partwise_sql::install_tls();
        let folder = TempDir::new().unwrap();
        let text =
            format!("databases = {{ app = 'sqlite://app.db' }}\n[[step]]\nname = 'work'\n{step}");
        for (name, contents) in [("job.toml", &*text), ("app.db", "")].iter().chain(files) {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, contents).unwrap();
        }
        let file = load_job(&folder.path().join("job.toml")).unwrap();
        let created = Some(jiff::Timestamp::now());
        let job = Arc::new(BoundJob {
            file,
            params: Params::default(),
            created,
            run: 1,
        });
        let notice = Notice::default();
        let mut database = Database::open(&job.address("app").unwrap(), &notice)
            .await
            .unwrap();
        database.execute(sql).await.unwrap();
        let mut sessions = Sessions::open(&job, job.step(0), &notice).await.unwrap();
        let (plan, _) = StepPlan::compile(&job, 0, None, &mut sessions)
            .await
            .unwrap();
        let output = Written {
            database,
            blobs: Vec::new(),
        };
        Self {
            folder,
            output,
            processors: HashMap::new(),
            plan: Rc::new(plan),
            sessions,
        }
    }

    pub fn write(&self, name: &str, contents: &str) {
        std::fs::write(self.folder.path().join(name), contents).unwrap();
    }

    pub fn all_files(&self) -> Scope {
        let pattern = match &self.plan.flow().unwrap().input {
            Input::Files(files) => &files.pattern,
            Input::Paths(pattern) => pattern,
            Input::Table(_) => panic!("the step reads no files"),
        };
        Scope::Files(pattern.list().unwrap())
    }

    /// Each chunk is read by a new source that has only the cursor, as after a crash.
    pub async fn read_all(&mut self, scope: &Scope, rows: u64) -> Result<Emitted> {
        let flow = self.plan.flow().unwrap();
        let mut emitted = Emitted::default();
        let mut cursor = Cursor::Start;
        while cursor != Cursor::Done {
            let database = self.sessions.source.as_mut();
            let mut source = source::open(&self.plan, flow, scope, database, &KnownFiles::new())?;
            cursor = source.read(scope, &cursor, rows, &mut emitted).await?;
            emitted.chunks += 1;
        }
        Ok(emitted)
    }

    pub async fn transform(&self, mut batch: Batch) -> Result<Emitted> {
        let site = Site {
            plan: self.plan.clone(),
            run: "the run's uuid".into(),
            redone: None,
            successes: Arc::default(),
            memory: 1 << 30,
        };
        let notice = Notice::default();
        let attempt = Attempt {
            notice: &notice,
            drafts: DraftName {
                run: &site.run,
                writer: "the try's id",
            },
            earlier_writers: &[],
            is_replay: false,
        };
        let mut emitted = Emitted::default();
        for mut transform in transform::open_all(&site, &self.processors)? {
            emitted
                .drop_rows(transform.apply(&mut batch, attempt).await?)
                .await?;
        }
        emitted.take(&batch).await?;
        Ok(emitted)
    }

    pub fn sink(&self) -> Sink {
        self.sink_with_memory(1 << 30)
    }

    pub fn sink_with_memory(&self, bytes: usize) -> Sink {
        Sink::for_scan(&self.plan, self.plan.flow().unwrap(), bytes).unwrap()
    }
}

fn joined<'a>(cells: impl Iterator<Item = Cell<'a>>) -> String {
    cells
        .map(|cell| cell.to_string())
        .collect::<Vec<_>>()
        .join("|")
}

impl Written {
    pub async fn rows(&mut self, sql: &str) -> Vec<String> {
        let rows = self.database.query(sql).await.unwrap();
        rows.iter()
            .map(|row| joined(row.iter().map(|value| value.cell())))
            .collect()
    }
}

#[async_trait(?Send)]
impl Output for Written {
    async fn target(&mut self) -> Result<&mut Database> {
        Ok(&mut self.database)
    }

    async fn save_blob(&mut self, blob: NewBlob) -> Result<()> {
        self.blobs.push(blob);
        Ok(())
    }

    fn dialect(&mut self) -> Result<std::sync::Arc<dyn partwise_sql::Dialect>> {
        Err(partwise_plan::Scope::misfit())
    }

    fn partition(&self) -> i64 {
        1
    }

    fn spare_rejects(&self) -> usize {
        usize::MAX
    }

    async fn warn(&mut self, warning: &str) -> Result<()> {
        panic!("{warning}")
    }
}

impl Emitted {
    pub fn rejected_places(&self) -> Vec<&str> {
        self.dropped
            .rejected
            .iter()
            .map(|reject| reject.place.as_str())
            .collect()
    }
}

#[async_trait(?Send)]
impl Consumer for Emitted {
    async fn take(&mut self, batch: &Batch) -> Result<()> {
        let visible = |row| joined(batch.row(row).take(batch.schema.visible));
        self.rows.extend((0..batch.len()).map(visible));
        Ok(())
    }
}

#[async_trait(?Send)]
impl Emit for Emitted {
    async fn drop_rows(&mut self, dropped: Dropped) -> Result<()> {
        self.dropped.filtered += dropped.filtered;
        self.dropped.rejected.extend(dropped.rejected);
        Ok(())
    }

    async fn warn(&mut self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn end_file(&mut self, end: EndOfFile<'_>) -> Result<()> {
        self.seals.push(end.seal);
        Ok(())
    }

    fn spare_rejects(&self) -> usize {
        usize::MAX
    }
}
