//! Which columns a step names, expects and assigns.

use partwise_base::{Code, Result, bail};
use partwise_data::Kind;
use partwise_data::aggregate::Function;
use partwise_data::spelling::same_name;
use partwise_job::{Grouping, Mode, Operand, Params, Process, Read, Step, Template};
use partwise_sql::{ColumnInfo, Table, schema};
use partwise_syntax::{Engine, Insertion, Statement, TableEffect, list_items};

use crate::key_guard::TableChange;
use crate::{Compiler, Destination, Flow};

/// What a step's processors and writers do with its columns.
pub(crate) struct Usage<'a> {
    step: &'a Step,
    destinations: &'a [Destination],
    params: &'a Params,
    /// Every name that they spell out. Some may be parameters.
    named: Vec<String>,
    /// Those of them that only a column can have.
    columns: Vec<String>,
    /// Those of them that come before any processor has made a column of that name.
    of_source: Vec<String>,
}

pub(crate) fn added_columns(step: &Step) -> impl Iterator<Item = &String> {
    step.processes().iter().flat_map(Process::added_columns)
}

impl<'a> Usage<'a> {
    pub fn new(step: &'a Step, destinations: &'a [Destination], params: &'a Params) -> Self {
        let mut usage = Self {
            step,
            destinations,
            params,
            named: Vec::new(),
            columns: Vec::new(),
            of_source: Vec::new(),
        };
        let mut made = Vec::new();
        for process in step.processes() {
            for text in process.templates() {
                usage.note(Template::parse(text).names(), &made);
            }
            if let Process::Http(http) = process {
                let sent = http.json.iter().flat_map(|names| names.list());
                usage.note(sent.map(String::as_str), &made);
            }
            usage.note_columns(process.used_columns(), &made);
            made.extend(process.added_columns());
        }
        for to in destinations {
            usage.note_columns(to.write.condition.iter().flat_map(|it| it.columns()), &made);
            if let Some(grouping) = to.grouping() {
                usage.note_columns(grouping.inputs(), &made);
            } else {
                usage.note(to.statements.iter().flat_map(Statement::names), &made);
                usage.note_columns(&to.write.columns, &made);
                let of_names = to.file_write().into_iter().flat_map(|it| &it.by_columns);
                usage.note_columns(of_names, &made);
            }
        }
        usage
    }

    fn note<'n>(&mut self, names: impl Iterator<Item = &'n str>, made: &[&String]) {
        for name in names {
            self.named.push(name.into());
            if !made.iter().any(|it| same_name(it, name)) {
                self.of_source.push(name.into());
            }
        }
    }

    fn note_columns<'n>(&mut self, names: impl IntoIterator<Item = &'n String>, made: &[&String]) {
        for name in names {
            self.columns.push(name.clone());
            self.note([name.as_str()].into_iter(), made);
        }
    }

    /// Whether every column that is read has a use, whatever its name.
    pub fn takes_all(&self) -> bool {
        self.step.has_free_columns() || self.destinations.iter().any(Destination::takes_all)
    }

    pub fn uses(&self, column: &str) -> bool {
        self.takes_all()
            || self.named.iter().any(|name| same_name(name, column))
            || self.destinations.iter().any(|to| to.takes(column))
    }

    /// Whether a column of the source may reach the writers as it was read.
    fn reaches_writers(&self, name: &str) -> bool {
        self.step.processes().iter().all(|process| {
            let is_among = |names: Vec<&String>| names.iter().any(|it| same_name(it, name));
            let is_replaced = process.is_pure() && is_among(process.added_columns());
            !is_replaced && (!process.drops_other_columns() || is_among(process.used_columns()))
        })
    }

    fn is_listed_by_a_writer(&self, name: &String) -> bool {
        self.destinations.iter().any(|to| {
            let operands = to.grouping().into_iter().flat_map(Grouping::operands);
            let mut columns = operands.filter_map(Operand::as_column);
            to.write.columns.contains(name) || columns.any(|column| column == name)
        })
    }

    /// Each name must be a column or a parameter, and not both.
    pub fn check_names(&self, read: &Read, columns: &[ColumnInfo]) -> Result<()> {
        for name in &self.named {
            let is_column = schema::position(columns, name).is_some()
                || added_columns(self.step).any(|added| same_name(added, name));
            let count = |names: &[String]| names.iter().filter(|it| *it == name).count();
            let is_parameter = self.params.get(name).is_some()
                && count(&self.named) > count(&self.columns)
                && !self.is_listed_by_a_writer(name);
            if is_column && is_parameter {
                bail!(
                    Permanent,
                    "`{name}` is both a parameter and a column; rename one of them"
                );
            }
            if is_column || is_parameter || self.step.has_free_columns() {
                continue;
            }
            // No earlier step's SQL could add a column to a file.
            let (owner, code) = match read {
                Read::Files(files) if files.fields.is_empty() => ("the header", Code::Other),
                Read::Files(_) => (
                    "`columns`, which must list all that the step uses,",
                    Code::Other,
                ),
                _ => ("what the step reads", Code::MissingObject),
            };
            schema::find(columns, name, owner).map_err(|error| error.with_code(code))?;
        }
        Ok(())
    }

    /// The columns that a file's header may hold, with the types that their use calls for.
    pub fn expected_of_files(&self) -> Vec<ColumnInfo> {
        // Where a name comes twice the first wins, so sums and dates go to the front.
        let mut wishes: Vec<ColumnInfo> = Vec::new();
        for to in self.destinations {
            let Some(grouping) = to.grouping() else {
                let columns = to.table.iter().flat_map(|table| &table.columns);
                wishes.extend(columns.filter(|column| !column.generated).cloned());
                continue;
            };
            let typed_like = |input: &str, output: &String| {
                let column = to.table.as_ref()?.find(output)?;
                Some(ColumnInfo {
                    name: input.into(),
                    ..column.clone()
                })
            };
            for (name, function) in &grouping.figures {
                let Some(input) = function.column().and_then(|it| it.value.as_column()) else {
                    continue;
                };
                match function {
                    Function::Sum(_) | Function::Avg(_) => {
                        wishes.insert(0, ColumnInfo::new(input, Kind::Decimal(None)))
                    }
                    Function::Min(_) | Function::Max(_) => wishes.extend(typed_like(input, name)),
                    _ => {}
                }
            }
            for key in &grouping.keys {
                let Some(input) = key.operand.as_column() else {
                    continue;
                };
                match key.unit {
                    Some(_) => wishes.insert(0, ColumnInfo::new(input, Kind::Timestamp(6))),
                    None => wishes.extend(typed_like(input, &key.name)),
                }
            }
        }
        // What a writer does with a computed column says nothing of the file's.
        wishes.retain(|wish| self.reaches_writers(&wish.name));
        let is_column =
            |name: &&String| self.params.get(name).is_none() || self.columns.contains(name);
        let columns = self.of_source.iter().filter(is_column);
        wishes.extend(columns.map(|name| ColumnInfo::new(name, Kind::Text(None))));

        let mut expected: Vec<ColumnInfo> = Vec::new();
        for wish in wishes {
            if schema::position(&expected, &wish.name).is_none() {
                expected.push(wish);
            }
        }
        expected
    }
}

/// Whether an entry of a table's `select`, which may hold several items, may give a column.
fn may_be_named(entry: &str, name: &str) -> bool {
    let items = list_items(entry, Engine::Sqlite).unwrap_or(vec![entry]);
    items.into_iter().any(|item| {
        let item = item.trim_end_matches(['"', '`', ']']).to_lowercase();
        let before = item.strip_suffix(&name.to_lowercase());
        let is_in_a_word = |letter: char| letter.is_alphanumeric() || letter == '_';
        item == "*" || before.is_some_and(|before| !before.ends_with(is_in_a_word))
    })
}

impl Compiler<'_> {
    /// What the step's row writers change in the database that it reads.
    pub(crate) fn changes_in_source(
        &self,
        read: &Read,
        destinations: &[Destination],
    ) -> Vec<TableChange> {
        if !self.inquiry.has_one_database() || !self.step.scans_to_target() {
            return Vec::new();
        }
        let select = self.select_of_table();
        let mut changes = Vec::new();
        // Aggregates are written once all reading is over.
        for to in destinations.iter().filter(|to| to.grouping().is_none()) {
            for mut change in to.changes.iter().cloned() {
                let origins = change
                    .effect
                    .insertion
                    .iter_mut()
                    .flat_map(|it| &mut it.origins);
                for origin in origins {
                    origin.take_if(|(name, _)| !self.is_as_it_was_read(name, select));
                }
                changes.push(change);
            }
            changes.extend(to.table.iter().map(|table| TableChange {
                table: table.clone(),
                effect: self.effect_of(to, table, read, select),
            }));
        }
        changes
    }

    /// Whether the rows' column of this name is the source's own, with nothing done to it.
    pub(crate) fn is_as_it_was_read(&self, name: &str, select: Option<&[String]>) -> bool {
        !self.step.has_free_columns() && !self.is_computed(name, select)
    }

    /// The `select` of the step's table.
    pub(crate) fn select_of_table(&self) -> Option<&[String]> {
        match &self.step.rows()?.read {
            Read::Table(table) => table.select.as_deref(),
            _ => None,
        }
    }

    /// The columns of the step's table or query that reach no writer, as they are or computed with.
    pub(crate) fn unwritten_columns(&self, flow: &Flow) -> Vec<String> {
        let Some(source) = flow.table_source() else {
            return Vec::new();
        };
        let items = self.select_of_table().unwrap_or_default();
        let is_in_an_item = |name: &str| {
            let words = items.iter().filter(|item| !same_name(item, name));
            let mut words =
                words.flat_map(|it| it.split(|c: char| !c.is_alphanumeric() && c != '_'));
            words.any(|word| same_name(word, name))
        };
        let is_computed_with = |name: &str| {
            let selects = self
                .step
                .processes()
                .iter()
                .filter(|it| matches!(it, Process::Select(_)));
            selects
                .flat_map(Process::used_columns)
                .any(|it| same_name(it, name))
        };
        let is_written = |name: &str| {
            schema::position(&flow.columns, name).is_some()
                && flow.destinations.iter().any(|to| to.writes(name))
        };
        let columns = source.table.columns.iter().filter(|it| !it.generated);
        let names = columns.map(|it| it.name.clone());
        names
            .filter(|it| !is_written(it) && !is_in_an_item(it) && !is_computed_with(it))
            .collect()
    }

    /// Whether the job itself gives a column of this name other values than the source's, or none.
    fn is_computed(&self, name: &str, select: Option<&[String]>) -> bool {
        let is_plain = |item: &String| item == "*" || same_name(item, name);
        let replaces = |item: &String| !is_plain(item) && may_be_named(item, name);
        added_columns(self.step).any(|added| same_name(added, name))
            || select.is_some_and(|it| !it.iter().any(is_plain) || it.iter().any(replaces))
    }

    fn effect_of(
        &self,
        to: &Destination,
        table: &Table,
        read: &Read,
        select: Option<&[String]>,
    ) -> TableEffect {
        let selects = |test: &dyn Fn(&str) -> bool| {
            select.is_none_or(|items| items.iter().any(|item| item == "*" || test(item)))
        };
        let is_in_rows = |name: &str| {
            added_columns(self.step).any(|added| same_name(added, name))
                || selects(&|item| may_be_named(item, name))
        };
        let is_as_it_was_read = |name: &str| self.is_as_it_was_read(name, select);
        let key = to.key();
        let mut effect = TableEffect {
            updates: !key.is_empty(),
            ..TableEffect::default()
        };
        let mut insertion = Insertion::default();
        let written = to.table_write().map_or("", |write| &write.table);
        let reads_this_table = matches!(read, Read::Table(read) if same_name(&read.table, written));
        for name in table.columns.iter().map(|column| &column.name) {
            let is_among = |names: &[String]| names.iter().any(|other| same_name(other, name));
            let is_listed =
                to.write.columns.is_empty() || is_among(&to.write.columns) || is_among(&key);
            if !is_in_rows(name) || !is_listed {
                continue;
            }
            insertion.given.push(name.clone());
            // A processor is trusted to hand back the key by which its row is found.
            let is_copied =
                is_as_it_was_read(name) || is_among(&key) && !self.is_computed(name, select);
            insertion.origins.push(is_copied.then(|| (name.clone(), 0)));
            // No statement sets the key that it finds a row by.
            if is_among(&key) {
                continue;
            }
            if effect.updates && is_as_it_was_read(name) {
                effect.kept.push(name.clone());
            } else if effect.updates || reads_this_table {
                effect.assigned.push(name.clone());
            }
        }
        effect.insertion = (to.mode() != Mode::Update).then_some(insertion);
        effect
    }
}
