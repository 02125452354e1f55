//! Rows as pieces of a file, left in the store for the publish task to join.

use async_trait::async_trait;
use partwise_base::{Result, bail};
use partwise_data::aggregate::Summary;
use partwise_data::{Batch, Origin, Schema, csv};
use partwise_files::Encoder;
use partwise_plan::Destination;
use partwise_protocol::store::NewBlob;
use partwise_sql::{Fate, Outcome};

use super::{Output, RowWriter, Tally, columns_of, is_taken};

const PIECE_BYTES: usize = 1 << 20;

struct Piece {
    to: Destination,
    encoder: Box<dyn Encoder>,
    /// The columns, once the first rows have come.
    names: Option<Vec<String>>,
    header: String,
    rows: String,
}

impl Piece {
    fn pick_columns(&mut self, schema: &Schema) -> Result<Vec<usize>> {
        let columns = self.to.picks(&columns_of(schema))?;
        let names: Vec<&str> = columns.iter().map(|&at| schema.name(at)).collect();
        match &self.names {
            Some(known) if *known != names => bail!(
                Permanent,
                "a processor gives some rows other columns than the rest; name the file's with \
                 `columns`"
            ),
            Some(_) => {}
            None => {
                self.encoder.check_names(&names)?;
                self.header = self.encoder.header(&names);
                self.names = Some(names.into_iter().map(String::from).collect());
            }
        }
        Ok(columns)
    }
}

/// One piece under way for each of the step's files.
pub struct FilePieces(Vec<Piece>);

impl FilePieces {
    pub fn new(destinations: &[Destination]) -> Self {
        let piece = |to: &Destination| {
            let encoder = partwise_files::encoder(to.file_write()?);
            Some(Piece {
                to: to.clone(),
                encoder,
                names: None,
                header: String::new(),
                rows: String::new(),
            })
        };
        Self(destinations.iter().filter_map(piece).collect())
    }

    async fn save(&mut self, least_bytes: usize, output: &mut dyn Output) -> Result<()> {
        for (stream, piece) in self.0.iter_mut().enumerate() {
            if piece.rows.len() >= least_bytes {
                let bytes = csv::block(&piece.header, &piece.rows);
                piece.rows.clear();
                output
                    .save_blob(NewBlob {
                        stream,
                        spill: 0,
                        bytes,
                        summary: Summary::default(),
                    })
                    .await?;
            }
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl RowWriter for FilePieces {
    async fn write(
        &mut self,
        batch: &Batch,
        tally: &mut Tally,
        output: &mut dyn Output,
    ) -> Result<()> {
        let mut picks = Vec::new();
        for piece in &mut self.0 {
            let takes_any = (0..batch.len()).any(|row| is_taken(piece.to.condition, batch, row));
            picks.push(match takes_any {
                true => piece.pick_columns(&batch.schema)?,
                false => Vec::new(),
            });
        }
        let mut outcome = Outcome {
            fates: vec![Fate::PassedOver; batch.len()],
            rejected: Vec::new(),
        };
        for family in batch.runs_of(Origin::Family) {
            // A family is in all of its files, or in none.
            let refusal = |row: usize| {
                let files = self.0.iter().zip(&picks);
                let mut own = files.filter(|(piece, _)| is_taken(piece.to.condition, batch, row));
                let cause = own.find_map(|(it, columns)| it.encoder.refusal(batch, columns, row));
                Some((row, cause?))
            };
            if let Some(rejected) = family.clone().find_map(refusal) {
                outcome.fates[family].fill(Fate::Rejected);
                outcome.rejected.push(rejected);
                continue;
            }
            for row in family {
                for (piece, columns) in self.0.iter_mut().zip(&picks) {
                    if is_taken(piece.to.condition, batch, row) {
                        piece.encoder.push_row(batch, columns, row, &mut piece.rows);
                        outcome.fates[row] = Fate::Written;
                    }
                }
            }
        }
        tally.count(batch, outcome)?;
        self.save(PIECE_BYTES, output).await
    }

    async fn flush(&mut self, output: &mut dyn Output) -> Result<()> {
        self.save(1, output).await
    }

    fn keeps_order(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use partwise_data::csv;

    use crate::testing::{Bench, batch};

    const TABLES: &str = "CREATE TABLE source (id INTEGER PRIMARY KEY, n INTEGER)";

    #[tokio::test]
    async fn each_file_gets_a_piece_with_its_own_columns() {
        let writers = "[{ file = 'a.csv' }, { file = 'b.tsv', columns = ['n', 'id'] }]";
        let job = format!("read = {{ table = 'source' }}\nwrite = {writers}");
        let mut bench = Bench::new(TABLES, &job).await;
        let mut sink = bench.sink();
        sink.write(
            &batch(&["id", "n"], &[&[1, 10], &[2, 20]]),
            &mut bench.output,
        )
        .await
        .unwrap();
        sink.flush(&mut bench.output).await.unwrap();
        sink.flush(&mut bench.output).await.unwrap();
        let pieces: Vec<_> = bench
            .output
            .blobs
            .iter()
            .map(|it| csv::split_block(&it.bytes).unwrap())
            .collect();
        assert_eq!(
            pieces,
            [("id,n\n", "1,10\n2,20\n"), ("n\tid\n", "10\t1\n20\t2\n")]
        );
    }

    #[tokio::test]
    async fn rows_with_other_columns_are_refused() {
        let mut bench = Bench::new(
            TABLES,
            "read = { table = 'source' }\nwrite = { file = 'a.csv' }",
        )
        .await;
        let mut sink = bench.sink();
        sink.write(&batch(&["id"], &[&[1]]), &mut bench.output)
            .await
            .unwrap();
        assert!(
            sink.write(&batch(&["id", "n"], &[&[2, 2]]), &mut bench.output)
                .await
                .is_err()
        );
    }
}
