//! Follows a file's text through a step's processors, so that under a new name it is guarded as it
//! would be on the straight way to a writer.

use partwise_base::{Result, bail};
use partwise_data::Kind;
use partwise_data::aggregate::Function;
use partwise_data::spelling::same_name;
use partwise_expr::{Expression, SelectItem};
use partwise_job::{FileField, Operand, Process, Type};
use partwise_sql::ColumnInfo;

use crate::file_source::type_of;
use crate::{Destination, Stage};

/// The source's columns whose values may be those of some columns after these processors.
fn sources_of<'a>(mut names: Vec<&'a str>, processes: &'a [Process]) -> Vec<&'a str> {
    for process in processes.iter().rev() {
        let made = process.added_columns();
        let before = |name: &'a str| {
            let items = match process {
                Process::Select(items) => &items[..],
                _ => &[],
            };
            let expression = items.iter().find_map(|item| match item {
                SelectItem::Named { name: own, value } if same_name(own, name) => Some(value),
                _ => None,
            });
            match expression {
                Some(expression) => expression.columns_handed_on(),
                None if made.iter().any(|it| same_name(it, name)) => Vec::new(),
                None => vec![name],
            }
        };
        names = names.into_iter().flat_map(before).collect();
        names.sort_unstable();
        names.dedup();
    }
    names
}

fn is_text_among(field: &FileField, names: &[&str]) -> bool {
    field.is_text() && names.iter().any(|name| same_name(name, &field.name))
}

fn holds_numbers(column: &ColumnInfo) -> bool {
    matches!(type_of(column), Type::Integer | Type::Decimal | Type::Float)
        || matches!(column.kind, Kind::Money { .. })
}

fn holds_integers(column: &ColumnInfo) -> bool {
    type_of(column) == Type::Integer
}

fn stored_by_writer(to: &Destination, is_wanted: fn(&ColumnInfo) -> bool) -> Vec<&str> {
    let stored = to.table.iter().flat_map(|table| &table.columns);
    let numbers = stored.filter(|column| is_wanted(column));
    let numbers: Vec<&str> = numbers.map(|column| column.name.as_str()).collect();
    let Some(grouping) = to.grouping() else {
        return numbers;
    };
    let keys = grouping.keys.iter();
    keys.filter(|key| numbers.iter().any(|name| same_name(name, &key.name)))
        .flat_map(|key| key.operand.value.columns_handed_on())
        .collect()
}

fn computed_with_by_writer(to: &Destination) -> Vec<&str> {
    let conditions = to.write.condition.iter();
    let mut names: Vec<&str> = conditions
        .flat_map(Expression::columns_cast_to_numbers)
        .collect();
    let Some(grouping) = to.grouping() else {
        return names;
    };
    let expressions = grouping.operands().flat_map(Operand::expressions);
    names.extend(expressions.flat_map(Expression::columns_cast_to_numbers));
    for (_, function) in &grouping.figures {
        if let Function::Sum(input) | Function::Avg(input) = function {
            names.extend(input.value.columns_handed_on());
        }
    }
    names
}

/// The source's columns that are looked up in, or written to, a table's column of some type.
fn sources_stored<'a>(
    processes: &'a [Process],
    stages: &'a [Stage],
    destinations: &'a [Destination],
    is_wanted: fn(&ColumnInfo) -> bool,
) -> Vec<&'a str> {
    let written = destinations
        .iter()
        .flat_map(|to| stored_by_writer(to, is_wanted));
    let mut names = sources_of(written.collect(), processes);
    for (index, stage) in stages.iter().enumerate() {
        if let Stage::Lookup(lookup) = stage {
            let keys = lookup.keys.iter().filter(|(_, key)| is_wanted(key));
            let own = keys.map(|(own, _)| own.as_str());
            names.extend(sources_of(own.collect(), &processes[..index]));
        }
    }
    names
}

/// The source's columns that are CAST to a number, or summed.
fn sources_computed_with<'a>(
    processes: &'a [Process],
    destinations: &'a [Destination],
) -> Vec<&'a str> {
    let by_writers = destinations.iter().flat_map(computed_with_by_writer);
    let mut names = sources_of(by_writers.collect(), processes);
    for (index, process) in processes.iter().enumerate() {
        let expressions = process.expressions().into_iter();
        let cast = expressions.flat_map(Expression::columns_cast_to_numbers);
        names.extend(sources_of(cast.collect(), &processes[..index]));
    }
    names
}

/// Marks the text fields that are later read as numbers. That is done with a decimal point, so the
/// reader must reject a cell such as `2.000` where the file may mean two thousand.
pub(crate) fn note_numbers(
    fields: &mut [FileField],
    processes: &[Process],
    stages: &[Stage],
    destinations: &[Destination],
) {
    // A column would take 2.000 for the integer 2. A CAST to an integer refuses that by itself.
    let integers = sources_stored(processes, stages, destinations, holds_integers);
    let mut numbers = sources_stored(processes, stages, destinations, holds_numbers);
    numbers.extend(sources_computed_with(processes, destinations));
    for field in fields {
        if is_text_among(field, &integers) {
            field.later_number = Some(Kind::BIGINT);
        } else if is_text_among(field, &numbers) {
            field.later_number = Some(Kind::Decimal(None));
        }
    }
}

/// As text, 9.5 is greater than 130. So a cell compares as text only if a table says so, or the
/// job, by listing it in `columns`. Returns warnings, for where the two disagree.
pub(crate) fn check_extremes(
    fields: &[FileField],
    are_listed: bool,
    processes: &[Process],
    destinations: &[Destination],
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for to in destinations {
        for (name, function) in to.grouping().into_iter().flat_map(|it| &it.figures) {
            let (Function::Min(input) | Function::Max(input)) = function else {
                continue;
            };
            let sources = sources_of(input.value.columns_handed_on(), processes);
            let Some(field) = fields.iter().find(|it| is_text_among(it, &sources)) else {
                continue;
            };
            let stored = to.table.as_ref().and_then(|table| table.find(name));
            let writes_text = to.table.is_some() && stored.is_none_or(|it| it.kind.is_text());
            if !are_listed && !writes_text {
                bail!(
                    Permanent,
                    "nothing says whether {} compares as text, numbers or dates; give its `type` \
                     in `columns`",
                    field.name
                );
            }
            if stored.is_some_and(holds_numbers) {
                warnings.push(format!(
                    "{name} is a number, but {} compares as text, in which 9 is greater than 10; \
                     give its `type` in `columns`",
                    field.name
                ));
            }
        }
    }
    Ok(warnings)
}
