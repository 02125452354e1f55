//! Which columns a step names, expects and assigns.

use partwise_base::{Code, Result, bail};
use partwise_data::Kind;
use partwise_data::aggregate::Function;
use partwise_data::spelling::same_name;
use partwise_job::{Mode, Params, Process, Read, Step, Template};
use partwise_sql::{ColumnInfo, Table, schema};
use partwise_syntax::{Insertion, Statement, TableEffect};

use crate::key_guard::TableChange;
use crate::{Compiler, Destination};

/// What a step's processors and writers do with its columns.
pub(crate) struct Usage<'a> {
    step: &'a Step,
    destinations: &'a [Destination],
    params: &'a Params,
    /// Every name that they spell out. Some may be parameters.
    named: Vec<String>,
}

pub(crate) fn added_columns(step: &Step) -> impl Iterator<Item = &String> {
    step.processes().iter().flat_map(Process::added_columns)
}

impl<'a> Usage<'a> {
    pub fn new(step: &'a Step, destinations: &'a [Destination], params: &'a Params) -> Self {
        let mut named = Vec::new();
        for process in step.processes() {
            for text in process.templates() {
                named.extend(Template::parse(text).names().map(String::from));
            }
            if let Process::Http(http) = process {
                named.extend(http.json.iter().flatten().cloned());
            }
        }
        for to in destinations {
            if let Some(grouping) = to.grouping() {
                named.extend(grouping.inputs().cloned());
            } else {
                named.extend(
                    to.statements
                        .iter()
                        .flat_map(Statement::names)
                        .map(String::from),
                );
                named.extend(to.write.columns.iter().cloned());
            }
        }
        Self {
            step,
            destinations,
            params,
            named,
        }
    }

    /// Whether every column that is read has a use, whatever its name.
    pub fn takes_all(&self) -> bool {
        let writes_whole_rows = |to: &Destination| {
            to.file_write().is_some() && to.grouping().is_none() && to.write.columns.is_empty()
        };
        self.step.has_free_columns() || self.destinations.iter().any(writes_whole_rows)
    }

    pub fn uses(&self, column: &str) -> bool {
        self.takes_all()
            || self.named.iter().any(|name| same_name(name, column))
            || self.destinations.iter().any(|to| to.takes(column))
    }

    /// Whether a name stands where no parameter can.
    fn must_be_a_column(&self, name: &String) -> bool {
        self.destinations.iter().any(|to| {
            let mut inputs = to
                .grouping()
                .into_iter()
                .flat_map(|grouping| grouping.inputs());
            to.write.columns.contains(name) || inputs.any(|input| input == name)
        })
    }

    /// Each name must be a column or a parameter, and not both.
    pub fn check_names(&self, read: &Read, columns: &[ColumnInfo]) -> Result<()> {
        for name in &self.named {
            let is_column = schema::position(columns, name).is_some()
                || added_columns(self.step).any(|added| same_name(added, name));
            let is_parameter = self.params.get(name).is_some() && !self.must_be_a_column(name);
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

    /// As text, 9.5 is greater than 130. So a cell compares as text only if a table says so.
    pub fn check_extremes(&self, columns: &[ColumnInfo]) -> Result<()> {
        let is_text = |column: &ColumnInfo| column.kind.is_text();
        for to in self.destinations {
            for (name, function) in to.grouping().into_iter().flat_map(|it| &it.figures) {
                let (Function::Min(input) | Function::Max(input)) = function else {
                    continue;
                };
                let reads_text =
                    schema::position(columns, input).is_some_and(|at| is_text(&columns[at]));
                let writes_text = to
                    .table
                    .as_ref()
                    .is_some_and(|table| table.find(name).is_none_or(is_text));
                if reads_text && !writes_text {
                    bail!(
                        Permanent,
                        "nothing says whether {input} compares as text, numbers or dates; give its \
                         `type` in `columns`"
                    );
                }
            }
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
            let typed_like = |input: &String, output: &String| {
                let column = to.table.as_ref()?.find(output)?;
                Some(ColumnInfo {
                    name: input.clone(),
                    ..column.clone()
                })
            };
            for (name, function) in &grouping.figures {
                match function {
                    Function::Sum(input) | Function::Avg(input) => {
                        wishes.insert(0, ColumnInfo::new(input, Kind::Decimal(None)))
                    }
                    Function::Min(input) | Function::Max(input) => {
                        wishes.extend(typed_like(input, name))
                    }
                    _ => {}
                }
            }
            for key in &grouping.keys {
                match key.unit {
                    Some(_) => wishes.insert(0, ColumnInfo::new(&key.column, Kind::Timestamp(6))),
                    None => wishes.extend(typed_like(&key.column, &key.name)),
                }
            }
        }
        let columns = self
            .named
            .iter()
            .filter(|name| self.params.get(name).is_none());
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

impl Compiler<'_> {
    /// What the step's row writers change in the database that it reads.
    pub(crate) fn changes_in_source(
        &self,
        read: &Read,
        destinations: &[Destination],
    ) -> Vec<TableChange> {
        // Aggregates are written once all reading is over.
        if !self.lookup.has_one_database() || self.step.aggregates() {
            return Vec::new();
        }
        let select = match read {
            Read::Table(table) => table.select.as_deref(),
            _ => None,
        };
        let mut changes = Vec::new();
        for to in destinations {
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
    fn is_as_it_was_read(&self, name: &str, select: Option<&[String]>) -> bool {
        let is_plain = |item: &String| item == "*" || same_name(item, name);
        !self.step.has_free_columns()
            && !added_columns(self.step).any(|added| same_name(added, name))
            && select.is_none_or(|items| items.iter().any(is_plain))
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
            selects(&|item| {
                let last_word = item.rsplit([' ', '.']).next().unwrap_or_default();
                same_name(last_word.trim_matches(['"', '`']), name)
            })
        };
        let is_as_it_was_read = |name: &str| self.is_as_it_was_read(name, select);
        let key = to.key();
        let mut effect = TableEffect {
            updates: !key.is_empty(),
            ..TableEffect::default()
        };
        let mut insertion = Insertion::default();
        let reads_this_table =
            matches!(read, Read::Table(read) if same_name(&read.table, &table.name));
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
                is_as_it_was_read(name) || is_among(&key) && selects(&|item| same_name(item, name));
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
