//! The figures that a coordinator gives to Prometheus.

use partwise_base::Result;

use super::Store;
use super::link::{StoreRow, args};
use super::runs::HAS_FAILED;
use super::status::seconds;

pub struct Gauge {
    pub name: String,
    /// The value of its `state` label, or empty for none.
    pub state: String,
    pub figure: i64,
}

pub struct JobGauges {
    pub job: String,
    pub failed_runs: i64,
    pub last_success: Option<Success>,
}

pub struct Success {
    /// In seconds from 1970.
    pub ended: f64,
    pub working_seconds: f64,
    pub rejected: i64,
}

impl Store {
    /// Of the jobs that have most recently had a new run, and how many jobs there are in all.
    pub async fn job_gauges(&self, most: i64) -> Result<(Vec<JobGauges>, i64)> {
        let sql = format!(
            "SELECT j.job, j.failed, j.jobs, r.succeeded, r.total_working, r.total_rejected
             FROM (SELECT job, count(CASE WHEN {HAS_FAILED} THEN 1 END) AS failed,
                          count(*) OVER () AS jobs
                   FROM partwise_run GROUP BY job ORDER BY max(id) DESC LIMIT $1) AS j
             LEFT JOIN partwise_run r ON r.id = (
                 SELECT id FROM partwise_run WHERE job = j.job AND succeeded IS NOT NULL
                 ORDER BY succeeded DESC, id DESC LIMIT 1)"
        );
        let mut all = Vec::new();
        let mut jobs = 0;
        for row in self.rows(&sql, args![most]).await? {
            jobs = row.int("jobs")?;
            let mut last_success = None;
            if let Some(ended) = row.get("succeeded")? {
                last_success = Some(Success {
                    ended: seconds(ended),
                    working_seconds: seconds(row.int("total_working")?),
                    rejected: row.int("total_rejected")?,
                });
            }
            all.push(JobGauges {
                job: row.text("job")?,
                failed_runs: row.int("failed")?,
                last_success,
            });
        }
        Ok((all, jobs))
    }

    /// For the whole deployment.
    pub async fn gauges(&self) -> Result<Vec<Gauge>> {
        let of_open_runs = "FROM partwise_partition p JOIN partwise_step s ON s.id = p.step
                            JOIN partwise_run r ON r.id = s.run WHERE r.ended IS NULL";
        let sql = format!(
            "SELECT 'runs' AS name, state, count(*) AS figure FROM partwise_run GROUP BY state
             UNION ALL SELECT 'partitions', p.state, count(*)
                 {of_open_runs} AND p.phase <> 'publish' GROUP BY p.state
             UNION ALL SELECT 'open_run_progress', '',
                 CAST(coalesce(sum(p.rows_read + p.ahead + p.written + p.seq), 0) AS BIGINT)
                 {of_open_runs}
             UNION ALL SELECT 'demand_partitions', '', partitions FROM partwise_demand
             UNION ALL SELECT 'worker_slots', '', CAST(coalesce(sum(slots), 0) AS BIGINT)
                 FROM partwise_process WHERE lease_until > {{now}}
             UNION ALL SELECT 'notifications_pending', '', count(*)
                 FROM partwise_notification WHERE state = 'pending'
             UNION ALL SELECT 'schedule_overdue_seconds', '',
                 coalesce(({{now}} - min(due)) / 1000, 0) FROM partwise_schedule WHERE due < \
                 {{now}}"
        );
        let gauge = |row: &StoreRow| {
            Ok(Gauge {
                name: row.text("name")?,
                state: row.text("state")?,
                figure: row.int("figure")?,
            })
        };
        self.rows(&sql, &[]).await?.iter().map(gauge).collect()
    }
}
