//! What follows from a step's keys: where it reads and writes, and which way its rows take.

use crate::{
    FileRead, FileWrite, Grouping, Mode, Once, Partitioning, Process, Read, RowsWork, Since, Step,
    Target, Work, Write,
};

impl Step {
    pub fn rows(&self) -> Option<&RowsWork> {
        match &self.work {
            Work::Rows(rows) => Some(rows),
            _ => None,
        }
    }

    pub fn file_read(&self) -> Option<&FileRead> {
        match &self.rows()?.read {
            Read::Files(read) => Some(read),
            _ => None,
        }
    }

    /// Whether it takes each file only once, by `once` or by moving it away.
    pub fn has_an_inbox(&self) -> bool {
        self.file_read().is_some_and(|read| read.is_an_inbox())
    }

    pub fn once(&self) -> Option<Once> {
        self.file_read()?.once
    }

    pub fn since(&self) -> Option<&Since> {
        self.rows()?.since.as_ref()
    }

    pub fn is_a_move(&self) -> bool {
        self.rows().is_some_and(|rows| rows.is_a_move)
    }

    /// Whether no later run will write its rows again.
    pub fn takes_rows_once(&self) -> bool {
        self.has_an_inbox() || self.since().is_some() || self.is_a_move()
    }

    /// Whether what it has taken is noted for the job, and so outlives its run.
    pub fn outlives_its_run(&self) -> bool {
        self.once().is_some() || self.since().is_some() || self.is_a_move()
    }

    fn writes_rows_by(&self, mode: Mode) -> bool {
        let of_rows = self.writes().iter().filter(|it| it.grouping.is_none());
        of_rows.filter_map(Write::table).any(|it| it.mode == mode)
    }

    pub fn replaces_rows(&self) -> bool {
        self.writes_rows_by(Mode::Replace)
    }

    pub fn mirrors(&self) -> bool {
        self.writes_rows_by(Mode::Mirror)
    }

    pub fn verifies(&self) -> bool {
        self.writes_rows_by(Mode::Verify)
    }

    /// Whether it holds its rows against a table's.
    pub fn compares(&self) -> bool {
        self.mirrors() || self.verifies()
    }

    /// Whether its rows wait in blobs, for one transaction to write them all. With `since`, rows that
    /// had committed without their totals could never be made up for by a later run.
    pub fn stages_rows(&self) -> bool {
        let has_rows_and_totals = self.aggregates() && self.writes_rows() && !self.writes_files();
        self.replaces_rows() || self.since().is_some() && has_rows_and_totals
    }

    pub fn creates_tables(&self) -> bool {
        self.writes()
            .iter()
            .filter_map(Write::table)
            .any(|it| it.create)
    }

    /// The database that holds its ledger. `verify` may only read, and so has none.
    pub fn ledger(&self) -> Option<&str> {
        self.target().filter(|_| !self.verifies())
    }

    /// The database that it reads on a connection of its own.
    pub fn source(&self) -> Option<&str> {
        match &self.work {
            Work::Assert(query) => Some(&query.database),
            Work::Set(set) => Some(&set.database),
            Work::Rows(rows) => match &rows.read {
                Read::Table(table) => Some(&table.database),
                Read::Query(query) => Some(&query.database),
                Read::Files(_) | Read::Paths(_) => None,
            },
            Work::Sql(_) | Work::Command(_) => None,
        }
    }

    /// The database of its writers.
    pub fn target(&self) -> Option<&str> {
        match &self.work {
            Work::Rows(rows) => rows.target.as_deref(),
            Work::Sql(sql) => Some(&sql.database),
            Work::Assert(_) | Work::Command(_) | Work::Set(_) => None,
        }
    }

    pub fn databases(&self) -> impl Iterator<Item = &str> {
        let own = self.source().into_iter().chain(self.target());
        own.chain(self.lookup_databases())
    }

    /// One for each `lookup`, in their order.
    pub fn lookup_databases(&self) -> impl Iterator<Item = &str> {
        self.processes().iter().filter_map(|process| match process {
            Process::Lookup(lookup) => Some(lookup.database.as_str()),
            _ => None,
        })
    }

    pub fn partitioning(&self) -> Option<&Partitioning> {
        match &self.work {
            Work::Rows(rows) => Some(&rows.partitioning),
            Work::Sql(sql) => sql.partitioned.as_ref().map(|table| &table.partitioning),
            Work::Assert(_) | Work::Command(_) | Work::Set(_) => None,
        }
    }

    pub fn processes(&self) -> &[Process] {
        self.rows().map_or(&[], |rows| &rows.processes)
    }

    pub fn writes(&self) -> &[Write] {
        self.rows().map_or(&[], |rows| &rows.writes)
    }

    pub fn aggregates(&self) -> bool {
        self.writes().iter().any(|write| write.grouping.is_some())
    }

    /// Whether it has a writer of the rows themselves.
    pub fn writes_rows(&self) -> bool {
        self.writes().iter().any(|write| write.grouping.is_none())
    }

    /// Whether all its writers are aggregates, so that its scan writes nothing.
    pub fn only_aggregates(&self) -> bool {
        self.aggregates() && !self.writes_rows()
    }

    /// Whether each chunk of its scan commits rows to the target.
    pub fn scans_to_target(&self) -> bool {
        self.ledger().is_some() && !self.only_aggregates() && !self.stages_rows()
    }

    /// Whether a chunk that commits is final, and no later phase has to make it count.
    pub fn loads_by_chunks(&self) -> bool {
        self.scans_to_target() || !self.scans_to_blobs()
    }

    /// Whether it takes checksums of its files' records, by which it can go on in a corrected file.
    pub fn seals_files(&self) -> bool {
        let may_get_corrections = self.once().is_some() && self.skip_limit > 0;
        !self.only_aggregates() || self.has_side_effects() || may_get_corrections
    }

    /// Whether a processor may do something outside Partwise, which no rollback undoes.
    pub fn has_side_effects(&self) -> bool {
        !self.processes().iter().all(Process::is_pure)
    }

    /// Whether anything happens to a row between its source and its writers.
    pub fn transforms_rows(&self) -> bool {
        let computes = |write: &Write| {
            write.condition.is_some() || write.grouping.as_ref().is_some_and(Grouping::computes)
        };
        !self.processes().is_empty() || self.writes().iter().any(computes)
    }

    /// Whether a program must get the rows that share a partition key together.
    pub fn keeps_ties_together(&self) -> bool {
        let mut processes = self.processes().iter();
        processes.any(|process| matches!(process, Process::BatchProgram(_)))
    }

    pub fn file_writes(&self) -> impl Iterator<Item = &FileWrite> {
        let writes = self.writes().iter();
        writes.filter_map(|write| match &write.target {
            Target::File(file) => Some(file),
            _ => None,
        })
    }

    pub fn writes_files(&self) -> bool {
        self.file_writes().next().is_some()
    }

    /// Whether two rows may change the same row of a table, so that the later one wins.
    pub fn depends_on_order(&self) -> bool {
        let mut of_rows = self.writes().iter().filter(|it| it.grouping.is_none());
        of_rows.any(|write| match &write.target {
            Target::Table(table) => table.mode != Mode::Insert,
            Target::Sql(_) => true,
            Target::File(_) => false,
        })
    }

    pub fn downloads(&self) -> bool {
        let mut processes = self.processes().iter();
        processes.any(|process| matches!(process, Process::Download(_)))
    }

    /// Whether its scan leaves blobs in the store, for a later phase to write.
    pub fn scans_to_blobs(&self) -> bool {
        self.aggregates() || self.writes_files() || self.stages_rows() || self.compares()
    }

    pub fn runs_programs(&self) -> bool {
        let is_program = |process: &Process| process.command().is_some();
        matches!(self.work, Work::Command(_)) || self.processes().iter().any(is_program)
    }

    /// Whether a processor may use or add any column, so that the plan cannot know them.
    pub fn has_free_columns(&self) -> bool {
        self.processes().iter().any(Process::is_users_code)
    }
}
