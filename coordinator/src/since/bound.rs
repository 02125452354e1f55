//! Finds the next mark: a value of the column at or below which no more rows can commit.
//!
//! It is always a value that a row has, and never the time itself, so rows that an application
//! stamps a little late are still above it.

use std::time::Duration;

use jiff::tz::TimeZone;
use partwise_base::{Notice, Result, Wait, bail};
use partwise_data::calendar::{self, DAY, SECOND};
use partwise_data::{Cell, Kind, Value, spelling};
use partwise_job::Lag;
use partwise_plan::TableSource;
use partwise_sql::{Bound, Database, Keyset, MarkColumn};

use super::spellings;
use super::writers::{self, Waited};

pub struct Search<'a> {
    pub table: &'a TableSource,
    pub mark: &'a MarkColumn,
    pub old: Option<&'a Bound>,
    pub lag: Option<Lag>,
    pub zone: &'a TimeZone,
    pub notice: &'a Notice,
    pub warnings: &'a mut Vec<String>,
}

/// The greatest value that may be taken, unless a transaction is still open.
struct Candidate {
    value: Option<Value>,
    /// For a time: the instant from which no row is stamped with it any more.
    stamped_until: Option<i64>,
}

impl<'a> Search<'a> {
    /// As the table has it.
    fn name(&self) -> &'a str {
        &self.mark.names[0]
    }

    fn keyset(&self) -> &Keyset {
        &self.table.keyset
    }

    /// `None` if no row is as far as the old mark.
    pub async fn next_bound(mut self, database: &mut Database) -> Result<Option<Bound>> {
        self.check_old_tie(database).await?;
        self.warn_of_nulls(database).await?;
        let mut value = None;
        // Once more after a wait, so that the rows which were waited for are taken now.
        for _ in 0..2 {
            let top = self.mark.greatest(self.keyset(), "1 = 1", database).await?;
            let tick = self.tick(top.as_ref())?;
            if let Some(Value::Text(top)) = top
                .as_ref()
                .filter(|_| self.keyset().dialect.traits().has_loose_types)
            {
                spellings::check(self.mark, self.keyset(), self.old, top, database).await?;
            }
            let candidate = match tick {
                Some(tick) => self.latest_time(tick, top, database).await?,
                None => self.highest_id(top, database).await?,
            };
            value = candidate.value;
            let table = &self.table.table;
            let (for_writers, others) =
                match writers::wait(table, candidate.stamped_until, database, self.notice).await? {
                    Waited::Seen {
                        for_writers,
                        others,
                    } => (for_writers, others),
                    Waited::Blind(why) => {
                        self.warn_unseen(why);
                        break;
                    }
                };
            if others.iter().any(|it| it.began.is_none()) {
                self.warn_unseen(
                    "this account does not see when others' transactions began, for which it \
                     needs pg_read_all_stats",
                );
            }
            let known = others
                .iter()
                .filter_map(|it| Some((it.began?, &it.session)));
            if let Some(((began, session), tick)) = known.min().zip(tick) {
                let condition = self.is_at_most(began - tick);
                let held = self.greatest_from_old(&condition, database).await?;
                if std::mem::replace(&mut value, held) != value {
                    self.warnings.push(format!(
                        "{session} has a transaction open, which could still write rows with the \
                         time of its start; the rows since then are left for the next run"
                    ));
                }
            }
            let would_sleep_again = tick.is_none() && matches!(self.lag, Some(Lag::Time(_)));
            if !for_writers || would_sleep_again {
                break;
            }
        }
        match value {
            Some(value) => self
                .mark
                .bound_at(self.keyset(), value, database)
                .await
                .map(Some),
            None => Ok(None),
        }
    }

    /// The step between two of the column's times, in microseconds. `None` for numbers.
    fn tick(&self, top: Option<&Value>) -> Result<Option<i64>> {
        Ok(match (self.mark.column.kind, top) {
            (Kind::Date, _) => Some(DAY),
            (Kind::Timestamp(digits) | Kind::Instant(digits), _) => {
                Some(10i64.pow(6 - digits.min(6)))
            }
            (_, None | Some(Value::Int(_) | Value::Decimal(_) | Value::Float(_))) => None,
            // SQLite's times are text, which sorts as they do only in this spelling.
            (_, Some(top)) => match calendar::parse_printed(&top.to_string()) {
                Some(Cell::Date(_)) => Some(DAY),
                Some(_) => Some(SECOND),
                None => bail!(
                    Permanent,
                    "`since`: {} holds {}, which is no number and no time in the form 2024-05-31 14:30:00",
                    self.name(),
                    top.cell().brief()
                ),
            },
        })
    }

    async fn greatest_from_old(
        &self,
        condition: &str,
        database: &mut Database,
    ) -> Result<Option<Value>> {
        let from_old = self
            .old
            .map(|old| self.mark.is(self.keyset(), ">=", &old.value));
        let condition = format!("{condition} AND {}", from_old.as_deref().unwrap_or("1 = 1"));
        self.mark
            .greatest(self.keyset(), &condition, database)
            .await
    }

    /// SQL for the rows whose time is not after an instant.
    fn is_at_most(&self, instant: i64) -> String {
        let mut local = calendar::to_local(instant, self.zone);
        // These times will come again when the clocks are put back.
        while calendar::is_repeated(local, self.zone) {
            local -= 60 * SECOND;
        }
        let dialect = &self.keyset().dialect;
        let value = match self.mark.column.kind {
            Kind::Instant(_) => Value::Instant(instant),
            Kind::Timestamp(_) => Value::Timestamp(local),
            Kind::Date => Value::Date(calendar::date_of(local)),
            _ => {
                let name = dialect.quote(&self.mark.column.name);
                let time = dialect.literal(Cell::Timestamp(local));
                return format!("julianday({name}) <= julianday({time})");
            }
        };
        self.mark.is(self.keyset(), "<=", &value)
    }

    fn instant_of(&self, value: &Value) -> Option<i64> {
        let cell = match value {
            Value::Text(text) => spelling::moment(text, None).ok()?,
            other => other.cell(),
        };
        let local = match cell {
            Cell::Instant(instant) => return Some(instant),
            Cell::Timestamp(local) => local,
            Cell::Date(date) => calendar::midnight(date)?,
            _ => return None,
        };
        Some(calendar::from_local(local, self.zone))
    }

    async fn latest_time(
        &mut self,
        tick: i64,
        top: Option<Value>,
        database: &mut Database,
    ) -> Result<Candidate> {
        let lag = match self.lag {
            Some(Lag::Time(span)) => span.0.as_micros() as i64,
            // Only SQLite's columns come this far, since their type does not say that they are times.
            Some(Lag::Ids(1..)) => bail!(
                Permanent,
                "{} is a time, so `lag` is a span, such as \"5m\"",
                self.name()
            ),
            _ => 0,
        };
        let now = database.now().await?;
        // A second that has begun is waited out, and a database may have rounded up to the next.
        // A day is left until it has ended.
        let reach = if tick == DAY { -DAY } else { tick };
        let value = self
            .greatest_from_old(&self.is_at_most(now - lag + reach), database)
            .await?;
        let stamped_until = value
            .as_ref()
            .and_then(|it| self.instant_of(it))
            .map(|it| it.saturating_add(tick));
        let left = stamped_until.map_or(0, |until| until.saturating_sub(now - lag));
        tokio::time::sleep(Duration::from_micros(left.clamp(0, 2 * SECOND) as u64)).await;

        let name = self.name();
        let top_instant = top.as_ref().and_then(|it| self.instant_of(it));
        let warning = match top.zip(top_instant) {
            Some((top, instant)) if instant > now + tick.max(SECOND) => format!(
                "{name} goes up to {top}, which is in the future; such rows are left until then. \
                 If they are not, set `timezone` to that of the column"
            ),
            Some((_, instant)) if tick == DAY && instant > now - DAY => {
                format!("{name} is a date, so today's rows are left until the day has ended")
            }
            _ => {
                return Ok(Candidate {
                    value,
                    stamped_until,
                });
            }
        };
        self.warnings.push(warning);
        Ok(Candidate {
            value,
            stamped_until,
        })
    }

    async fn highest_id(
        &mut self,
        top: Option<Value>,
        database: &mut Database,
    ) -> Result<Candidate> {
        let name = self.name();
        if let Some((top, old)) = top.as_ref().zip(self.old)
            && top.cell().compare(old.value.cell()).is_lt()
        {
            self.warnings.push(format!(
                "{name} ends at {top}, below the mark of {}; if the numbers have started over, no \
                 run takes the new rows until the mark is set with `partwise marks`",
                old.value
            ));
        }
        let behind = match self.lag {
            Some(Lag::Ids(ids)) => i128::from(ids),
            _ => 0,
        };
        let condition = match top.as_ref().and_then(|top| top.cell().as_integer()) {
            Some(top) if behind > 0 => {
                let name = self.keyset().dialect.quote(&self.mark.column.name);
                format!("{name} <= {}", top - behind)
            }
            _ => "1 = 1".into(),
        };
        let value = self.greatest_from_old(&condition, database).await?;
        if let Some(Lag::Time(span)) = self.lag.filter(|_| value.is_some()) {
            self.notice.set(
                Wait::Source,
                format!("its lag of {span}, in which rows with lower ids may commit"),
            );
            tokio::time::sleep(span.0).await;
            self.notice.clear();
        }
        Ok(Candidate {
            value,
            stamped_until: None,
        })
    }

    fn warn_unseen(&mut self, why: &str) {
        let advice = match self.lag {
            Some(_) => "a row that commits later than `lag` allows is missed",
            None => "a row that commits late is missed; set `lag` above the longest transaction",
        };
        self.warnings.push(format!(
            "`since` cannot wait for open writers in the source, since {why}. So {advice}"
        ));
    }

    async fn warn_of_nulls(&mut self, database: &mut Database) -> Result<()> {
        let column = &self.mark.column;
        if !column.nullable {
            return Ok(());
        }
        let is_null = format!("{} IS NULL", self.keyset().dialect.quote(&column.name));
        let sql = format!("SELECT count(*) {}", self.keyset().rest_where(&is_null));
        let rows = database.integer(&sql).await?;
        if rows > 0 {
            self.warnings.push(format!(
                "{rows} rows have NULL in {}, and no run takes them",
                self.name()
            ));
        }
        Ok(())
    }

    /// Where the keys at the mark do not tell a new row from the others, their number still shows it.
    async fn check_old_tie(&self, database: &mut Database) -> Result<()> {
        let Some((old, tie)) = self.old.and_then(|old| Some((old, old.tie.as_ref()?))) else {
            return Ok(());
        };
        let rows = self.mark.count_tie(self.keyset(), old, database).await?;
        if rows > tie.rows {
            bail!(
                Permanent,
                "{} more rows have {} = {} than when the mark was taken there, and Partwise cannot \
                 tell which. To take all those rows again, set the mark just below that with \
                 `partwise marks JOB --set`; to pass them over, set it to that value",
                rows - tie.rows,
                self.name(),
                old.value
            );
        }
        Ok(())
    }
}
