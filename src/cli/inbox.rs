//! `partwise inbox`.

use partwise_base::{Result, bail, suggest};
use partwise_coordinator::inbox::{self, KnownFile};
use partwise_job::{Now, Params, Step};
use partwise_plan::{BoundJob, load_job};
use partwise_protocol::store::Store;

use super::arguments::{Format, JobArguments};
use super::listing::Listing;
use super::output::{number, print};

pub struct Inbox {
    store: Store,
    job: BoundJob,
    steps: Vec<Step>,
}

fn row(file: &KnownFile) -> Vec<String> {
    vec![
        file.step.clone(),
        file.name.clone(),
        file.state.into(),
        file.run.to_string(),
        number(file.bytes as i64),
    ]
}

impl Inbox {
    pub fn open(store: Store, arguments: &JobArguments, only: Option<&str>) -> Result<Self> {
        let file = load_job(&arguments.job)?;
        // Receipts belong to the job whatever its parameters are, but those may name its database.
        let now = Now::at(jiff::Timestamp::now(), &file.job.zone);
        let params = Params::resolve_some(&file.job, &arguments.params, now)?;
        let mut steps = file.job.steps.clone();
        steps.retain(|step| step.once().is_some());
        if steps.is_empty() {
            bail!(Usage, "no step of this job has `once`");
        }
        if let Some(name) = only.filter(|name| steps.iter().all(|it| it.name != *name)) {
            let advice = suggest(name, steps.iter().map(|it| &it.name));
            bail!(Usage, "--step: no step `{name}` has `once`; {advice}");
        }
        steps.retain(|step| only.is_none_or(|name| step.name == name));
        let job = BoundJob {
            file,
            params,
            created: None,
            run: 0,
        };
        Ok(Self { store, job, steps })
    }

    pub async fn list(&self, format: Format) -> Result<()> {
        let mut files = Vec::new();
        for step in &self.steps {
            files.extend(inbox::known_files(&self.store, &self.job, step).await?);
        }
        let names = ["step", "file", "state", ">run", ">bytes"];
        Listing::new(format, &names, row).print_all(&files, "no file has been loaded");
        Ok(())
    }

    pub async fn forget(&self, name: &str) -> Result<()> {
        let [step] = &self.steps[..] else {
            bail!(Usage, "several steps have `once`; say which with --step");
        };
        if !inbox::forget(&self.store, &self.job, step, name).await? {
            bail!(
                Usage,
                "step {} has loaded no {name}; `partwise inbox` lists its files",
                step.name
            );
        }
        print(format!(
            "{name} is forgotten, and the next run that finds it loads all of it; take out the rows \
             that it has written first"
        ));
        Ok(())
    }
}
