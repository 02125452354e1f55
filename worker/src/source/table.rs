//! Reads a table or a query, by key.

use std::rc::Rc;

use async_trait::async_trait;
use partwise_base::{Code, Result, bail};
use partwise_data::pgcopy::Wire;
use partwise_data::{Batch, Cell, Kind, Origin, Spool, Value};
use partwise_job::Step;
use partwise_plan::{Cursor, Scope, TableSource};
use partwise_sql::{ColumnInfo, Database, Edge, Keyset, Range, Select};

use super::{Emit, Source};
use crate::chunk::Dropped;

pub struct TableReader<'a> {
    source: &'a TableSource,
    /// The source's, or a narrower one.
    keyset: Rc<Keyset>,
    database: &'a mut Database,
    items: Vec<(String, ColumnInfo)>,
    batch: Batch,
    /// Whether the rows are only summed: in any order, and with no transaction to keep short.
    is_only_summed: bool,
    has_side_effects: bool,
    spooled: Option<Spooled>,
}

/// The rest of a range that has no index, read once: each row, then its key, then its key's rank.
struct Spooled {
    spool: Spool,
    /// The next row, if there is one.
    next: Batch,
}

impl Spooled {
    /// The database's word on which keys are equal.
    fn rank(&self) -> Option<i128> {
        let ranks = self.next.columns.last().filter(|_| !self.next.is_empty())?;
        ranks.get(0).as_integer()
    }

    fn advance(&mut self) -> Result<()> {
        self.next.clear();
        self.spool.pop(&mut self.next)?;
        Ok(())
    }
}

impl<'a> TableReader<'a> {
    pub fn new(step: &Step, source: &'a TableSource, database: &'a mut Database) -> Self {
        let (items, schema) = source.select_list();
        let is_only_summed =
            step.only_aggregates() && !step.has_side_effects() && step.rate.is_none();
        Self {
            source,
            keyset: Rc::new(source.keyset.clone()),
            database,
            items,
            batch: Batch::new(schema),
            is_only_summed,
            has_side_effects: step.has_side_effects(),
            spooled: None,
        }
    }

    pub fn narrowed_to(self, keyset: Keyset) -> Self {
        Self {
            keyset: Rc::new(keyset),
            ..self
        }
    }

    fn select(&self, range: &Range) -> Select {
        let keyset = self.keyset.clone();
        let mut rest = keyset.rest(range);
        let mut order = keyset.order_of(range).to_vec();
        if self.source.marks_ties && !range.nulls {
            // A program gets the rows of a tie in the same order at every try.
            order.extend_from_slice(&keyset.primary);
        }
        if !self.is_only_summed && !order.is_empty() {
            rest += &format!(" ORDER BY {}", keyset.dialect.column_list(&order));
        }
        Select {
            items: self.items.clone(),
            rest,
        }
    }

    /// For `partwise try`, which has no partitions.
    pub async fn read_first(&mut self, rows: u64, to: &mut dyn Emit) -> Result<()> {
        if self.source.marks_ties {
            let all = Scope::Keys(Range::default());
            return self.read(&all, &Cursor::Start, rows, to).await.map(drop);
        }
        let keyset = self.keyset.clone();
        let select = Select {
            items: self.items.clone(),
            rest: format!(
                "FROM {} WHERE {} ORDER BY {} LIMIT {rows}",
                keyset.from,
                keyset.filter.as_deref().unwrap_or("1 = 1"),
                keyset.dialect.column_list(&keyset.order)
            ),
        };
        self.stream(&select, to).await
    }

    async fn send_if_full(&mut self, to: &mut dyn Emit) -> Result<()> {
        if self.batch.is_full() {
            self.send(to).await
        } else {
            Ok(())
        }
    }

    async fn send(&mut self, to: &mut dyn Emit) -> Result<()> {
        if !self.batch.is_empty() {
            to.take(&self.batch).await?;
            self.batch.clear();
        }
        Ok(())
    }

    async fn read_range(&mut self, range: &Range, to: &mut dyn Emit) -> Result<()> {
        let select = self.select(range);
        if self.is_only_summed || !self.keyset.dialect.traits().reads_block_writes {
            return self.stream(&select, to).await;
        }
        // A read that stayed open would keep the chunk's own writes from going through.
        let mut spool = self.spool(&select).await?;
        while spool.pop(&mut self.batch)? {
            self.send_if_full(to).await?;
        }
        self.send(to).await
    }

    /// Rows go on before the types that they were decoded by can be checked.
    async fn stream(&mut self, select: &Select, to: &mut dyn Emit) -> Result<()> {
        if self.has_side_effects {
            // What a processor does with a misread value, no rollback undoes.
            self.source.pin.check(self.database).await?;
        }
        let scanned = self.database.scan(select, &mut self.batch, to).await;
        // A misread value passes for a bad row. The changed type is the truer cause, and only the
        // pin can say what it was and is.
        if scanned
            .as_ref()
            .err()
            .is_none_or(|cause| matches!(cause.code, Code::SkipLimit | Code::TypeChanged))
        {
            match self.source.pin.check(self.database).await {
                Err(cause) if cause.code == Code::TypeChanged || scanned.is_ok() => {
                    return Err(cause);
                }
                _ => {}
            }
        }
        scanned
    }

    async fn spool(&mut self, select: &Select) -> Result<Spool> {
        let mut spool = Spool::default();
        self.database
            .scan(select, &mut Batch::unnamed(select.items.len()), &mut spool)
            .await?;
        self.source.pin.check(self.database).await?;
        spool.rewind()?;
        Ok(spool)
    }

    async fn spool_with_ranks(&mut self, left: &Range) -> Result<Spooled> {
        let keyset = self.keyset.clone();
        let mut select = self.select(left);
        select.items.extend(keyset.items(&keyset.order));
        let rank = format!(
            "dense_rank() OVER (ORDER BY {})",
            keyset.dialect.column_list(&keyset.order)
        );
        select.items.push((
            rank,
            ColumnInfo {
                wire: Some(Wire::Int8),
                ..ColumnInfo::new("rank", Kind::BIGINT)
            },
        ));
        let mut spooled = Spooled {
            spool: self.spool(&select).await?,
            next: Batch::unnamed(select.items.len()),
        };
        spooled.advance()?;
        Ok(spooled)
    }

    /// A chunk never ends inside a tie, since a cursor can only stand between two keys.
    async fn read_spooled(
        &mut self,
        spooled: &mut Spooled,
        rows: u64,
        to: &mut dyn Emit,
    ) -> Result<Cursor> {
        // Here the ties show which rows really share their key, so that flag is not the query's.
        let flag = self
            .batch
            .schema
            .find_origin(Origin::SharedKey)
            .filter(|_| self.source.origin_is_the_key());
        let copied = flag.unwrap_or(self.items.len());
        let key_columns = self.keyset.order.len();
        let mut taken = 0;
        let mut last_key = Vec::new();
        let mut ties_previous = false;
        while !spooled.next.is_empty() && (taken < rows || ties_previous) {
            let rank = spooled.rank();
            self.batch.push_row(spooled.next.row(0).take(copied));
            taken += 1;
            if taken >= rows {
                let key = spooled.next.row(0).skip(self.items.len()).take(key_columns);
                last_key = key.map(Cell::to_value).collect();
            }
            spooled.advance()?;
            let ties_next = spooled.rank() == rank;
            if let Some(flag) = flag {
                self.batch.columns[flag].push(Cell::Int((ties_previous || ties_next).into()));
            }
            ties_previous = ties_next;
            self.send_if_full(to).await?;
        }
        self.send(to).await?;
        Ok(if spooled.next.is_empty() {
            Cursor::Done
        } else {
            Cursor::Key(Edge::after(last_key))
        })
    }

    async fn find_again(&mut self, origin: &[Value]) -> Result<Option<Vec<Value>>> {
        let keyset = self.keyset.clone();
        let mut terms = Vec::new();
        for (column, value) in self.source.origin.iter().zip(origin) {
            let name = keyset.dialect.quote(&column.name);
            terms.push(match value {
                Value::Null => format!("{name} IS NULL"),
                _ => keyset.dialect.comparison(&name, "=", value.cell()),
            });
        }
        terms.extend(keyset.filter.iter().map(|sql| format!("({sql})")));
        let rest = format!("FROM {} WHERE {} LIMIT 2", keyset.from, terms.join(" AND "));
        let mut found = self
            .database
            .rows(&Select {
                items: self.items.clone(),
                rest,
            })
            .await?;
        if found.len() > 1 {
            let key: Vec<String> = origin.iter().map(|value| value.cell().brief()).collect();
            bail!(
                Permanent,
                "several rows have the key {}, so a replay cannot tell which was rejected; write \
                 those with a job of their own",
                key.join(", ")
            );
        }
        Ok(found.pop())
    }

    async fn replay(&mut self, origins: &[Vec<Value>], to: &mut dyn Emit) -> Result<()> {
        let flag = self.batch.schema.find_origin(Origin::SharedKey);
        // A row that was deleted, or no longer matches, has been dealt with too.
        let mut gone = Dropped::default();
        for origin in origins {
            let Some(mut row) = self.find_again(origin).await? else {
                gone.filtered += 1;
                continue;
            };
            if let Some(flag) = flag {
                row[flag] = Value::Int(0);
            }
            self.batch.push_row(row.iter().map(Value::cell));
            self.send_if_full(to).await?;
        }
        self.source.pin.check(self.database).await?;
        self.send(to).await?;
        to.drop_rows(gone).await
    }
}

#[async_trait(?Send)]
impl Source for TableReader<'_> {
    async fn read(
        &mut self,
        scope: &Scope,
        from: &Cursor,
        rows: u64,
        to: &mut dyn Emit,
    ) -> Result<Cursor> {
        if let Scope::Replay(origins) = scope {
            self.replay(origins, to).await?;
            return Ok(Cursor::Done);
        }
        let keyset = self.keyset.clone();
        let left = scope.keys_left(from)?;
        if keyset.pages(&left) {
            let page = keyset.next_page(self.database, &left, rows).await?;
            self.read_range(&page.range, to).await?;
            return Ok(Cursor::after(page));
        }
        if self.is_only_summed || left.nulls {
            self.read_range(&left, to).await?;
            return Ok(Cursor::Done);
        }
        let mut spooled = match self.spooled.take() {
            Some(spooled) => spooled,
            None => self.spool_with_ranks(&left).await?,
        };
        let cursor = self.read_spooled(&mut spooled, rows, to).await?;
        self.spooled = Some(spooled);
        Ok(cursor)
    }

    async fn middle(&mut self, left: &Range, least_rows: u64) -> Result<Option<Edge>> {
        self.keyset.middle(self.database, left, least_rows).await
    }

    fn has_read_ahead(&self) -> bool {
        self.spooled.is_some() || self.keyset.is_one_chunk
    }
}

#[cfg(test)]
mod tests {
    use partwise_base::Code;
    use partwise_data::Value;
    use partwise_plan::Scope;
    use partwise_sql::Range;

    use crate::testing::Bench;

    const TABLES: &str = "CREATE TABLE source (id INTEGER PRIMARY KEY, shop INTEGER);
                          INSERT INTO source VALUES (1, 7), (2, 5), (3, 7), (4, 7), (5, 9)";
    const JOB: &str = "read = { table = 'source' }\nwrite = { file = 'out.csv' }";

    fn all_keys() -> Scope {
        Scope::Keys(Range::default())
    }

    #[tokio::test]
    async fn an_indexed_key_is_read_a_page_at_a_time() {
        let read = Bench::new(TABLES, JOB)
            .await
            .read_all(&all_keys(), 2)
            .await
            .unwrap();
        assert_eq!(read.rows, ["1|7", "2|5", "3|7", "4|7", "5|9"]);
        assert_eq!(read.chunks, 3);
    }

    #[tokio::test]
    async fn without_an_index_no_chunk_ends_inside_a_tie() {
        let mut bench = Bench::new(TABLES, &format!("{JOB}\npartition = {{ by = 'shop' }}")).await;
        let mut read = bench.read_all(&all_keys(), 2).await.unwrap();
        read.rows.sort();
        assert_eq!(read.rows, ["1|7", "2|5", "3|7", "4|7", "5|9"]);
        assert_eq!(read.chunks, 2);
    }

    #[tokio::test]
    async fn a_replay_finds_rows_by_key_and_counts_those_that_are_gone() {
        let origins = Scope::Replay(vec![vec![Value::Int(4)], vec![Value::Int(99)]]);
        let read = Bench::new(TABLES, JOB)
            .await
            .read_all(&origins, 1)
            .await
            .unwrap();
        assert_eq!(read.rows, ["4|7"]);
        assert_eq!(read.dropped.filtered, 1);
    }

    #[tokio::test]
    async fn a_column_of_another_type_than_the_plans_fails_the_read() {
        let mut bench = Bench::new(TABLES, JOB).await;
        bench
            .output
            .rows("ALTER TABLE source DROP shop; ALTER TABLE source ADD shop TEXT")
            .await;
        assert_eq!(
            bench.read_all(&all_keys(), 2).await.unwrap_err().code,
            Code::TypeChanged
        );
    }
}
