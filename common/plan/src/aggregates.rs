//! A step's aggregates: how their keys and figures follow the columns' types.

use partwise_base::{Context, Result, bail};
use partwise_data::aggregate::{Function, Key, Output, Sameness};
use partwise_data::calendar::Unit;
use partwise_data::{Family, Kind, Order};
use partwise_job::{FileFormat, GroupKey, Mode, Operand};
use partwise_sql::ColumnInfo;

use crate::stages::Columns;
use crate::{Compiler, Derived, Destination, Flow, Input};

/// A column that an aggregate takes from the rows.
pub struct AggregateInput {
    pub column: ColumnInfo,
    /// Its place among the derived columns, unless the rows have it under its name.
    pub derived: Option<usize>,
}

pub struct Aggregate {
    pub to: Destination,
    pub output: Output,
    /// Of its finished rows: the keys, then the figures.
    pub columns: Vec<ColumnInfo>,
    /// The first of its streams of blobs.
    pub stream: usize,
    /// The first key in which the target may take two values for one, as with `iOS` and `ios`.
    pub first_loose_key: Option<usize>,
}

impl Aggregate {
    /// Its `if` has chosen the rows that were summed, and every group is written.
    pub fn writer_of_groups(&self) -> Destination {
        let mut to = self.to.clone();
        to.condition = None;
        to
    }

    pub fn streams(&self) -> std::ops::Range<usize> {
        self.stream..self.stream + self.output.streams()
    }
}

/// For a file that declares its columns' types. A figure that does not fit is rejected.
fn sized_kind(function: &Function, input: Kind) -> Kind {
    const MOST_DIGITS: u32 = 38;
    match (function, input) {
        (Function::CountRows | Function::Count(_) | Function::CountDistinct(_), _)
        | (Function::Sum(_), Kind::Int { .. } | Kind::Bool | Kind::Flag) => Kind::BIGINT,
        (_, Kind::Float32 | Kind::Float64) => Kind::Float64,
        (Function::Sum(_), Kind::Decimal(Some((_, places))) | Kind::Money { places, .. }) => {
            Kind::Decimal(Some((MOST_DIGITS, places)))
        }
        _ => Kind::Decimal(None),
    }
}

fn stored<'a>(to: &'a Destination, name: &str) -> Option<&'a ColumnInfo> {
    to.table.as_ref()?.find(name)
}

/// Whether each value is read as what it is spelled as.
fn is_spelled(kind: Kind) -> bool {
    matches!(
        kind.family(),
        Family::Text | Family::Enum | Family::Json | Family::Any
    )
}

fn key_column(key: &GroupKey, input: ColumnInfo) -> Result<ColumnInfo> {
    let name = key.name.clone();
    let kind = match key.unit {
        None => return Ok(ColumnInfo { name, ..input }),
        Some(_) if !input.kind.is_time() && !is_spelled(input.kind) => bail!(
            Permanent,
            "{} is no date, so it has no days or months to group by",
            input.name
        ),
        Some(Unit::Hour) => Kind::Timestamp(0),
        Some(_) => Kind::Date,
    };
    Ok(ColumnInfo::new(name, kind))
}

/// Whether two groups' keys may be one value in the target's column. `is_mixed` says that one
/// column's values may be spelled in several ways, with an offset and without.
fn is_loose(key: &ColumnInfo, stored: &ColumnInfo, is_mixed: bool) -> bool {
    let keeps_apart = match (key.kind.family(), stored.kind.family()) {
        // SQLite takes 1 and 1.0 for one, and a processor may give 7 and "7".
        (Family::Any, _) => false,
        (Family::Timestamp | Family::Decimal, _) if is_mixed => false,
        (Family::Integer | Family::Boolean | Family::Date | Family::Timestamp, _) => true,
        (_, Family::Text) => true,
        // A column of no type turns text into a number only where that reads back as it was.
        (_, Family::Any) => true,
        (Family::Interval, _) => key.kind == stored.kind,
        (from, to) => from == to && from != Family::Bits,
    };
    stored.fold.is_some() || !keeps_apart
}

/// In `add`, the database compares the new `min` or `max` with the one that is there.
fn check_foldable(figure: &ColumnInfo, stored: &ColumnInfo, order: &Order) -> Result<()> {
    let is_same_order = match stored.kind.family() {
        Family::Enum => figure.labels == stored.labels,
        Family::Text => *order == Order::Natural && !figure.kind.is_number(),
        Family::Any => *order == Order::Natural,
        _ => true,
    };
    if !is_same_order {
        bail!(
            Permanent,
            "`add` would compare {} as {}, in another order than its values have; give that column \
             their type",
            stored.name,
            stored.type_name
        );
    }
    Ok(())
}

impl Compiler<'_> {
    pub(crate) fn add_aggregate(
        &mut self,
        to: Destination,
        rows: &Columns,
        flow: &mut Flow,
    ) -> Result<()> {
        let (output, results) = self.output(&to, rows, flow)?;
        let writer = to.bind(&results, &self.job.params)?;
        if !self.step.has_free_columns() {
            self.check_conversions(&results, &writer)?;
        }
        let is_mixed = matches!(flow.input, Input::Files(_)) || self.step.transforms_rows();
        let is_loose = |key: &ColumnInfo| {
            stored(&to, &key.name).is_some_and(|stored| {
                is_loose(key, stored, is_mixed) || self.step.has_free_columns()
            })
        };
        // The first streams are those of the rows' own files.
        let stream = match flow.aggregates.last() {
            Some(last) => last.streams().end,
            None => flow.destinations.len(),
        };
        flow.aggregates.push(Aggregate {
            first_loose_key: results[..output.keys.len()].iter().position(is_loose),
            to,
            output,
            columns: results,
            stream,
        });
        Ok(())
    }

    /// Adds an operand to the aggregates' inputs, and returns its place among them.
    fn place_of(
        &self,
        operand: &Operand,
        to: &Destination,
        rows: &Columns,
        flow: &mut Flow,
    ) -> Result<usize> {
        let inputs = &mut flow.aggregate_inputs;
        if let Some(name) = operand.as_column() {
            let is_it = |it: &AggregateInput| it.derived.is_none() && it.column.name == name;
            if let Some(place) = inputs.iter().position(is_it) {
                return Ok(place);
            }
            let column = ColumnInfo {
                name: name.into(),
                ..rows.find(name)?
            };
            inputs.push(AggregateInput {
                column,
                derived: None,
            });
            return Ok(inputs.len() - 1);
        }
        let name = operand.value.text();
        let value = self.value(rows, &operand.value)?;
        let filter = operand.filter.as_ref().map(|it| self.condition(rows, it));
        inputs.push(AggregateInput {
            column: rows.result_of(name, &value)?,
            derived: Some(flow.derived.len()),
        });
        flow.derived.push(Derived {
            name: name.into(),
            value,
            only_if: to.condition,
            filter: filter.transpose()?,
        });
        Ok(inputs.len() - 1)
    }

    /// Returns the columns of its finished rows too.
    fn output(
        &mut self,
        to: &Destination,
        rows: &Columns,
        flow: &mut Flow,
    ) -> Result<(Output, Vec<ColumnInfo>)> {
        // A step that began in format 1 must go on with the keys that its partials have.
        let is_of_format_1 = self.layout.is_some_and(|layout| layout.id.is_empty());
        let mut output = Output {
            has_mixed_numbers: self.step.has_free_columns() && !is_of_format_1,
            keys: Vec::new(),
            functions: Vec::new(),
            orders: Vec::new(),
        };
        let mut results = Vec::new();
        for key in to.grouping().into_iter().flat_map(|it| &it.keys) {
            let place = self.place_of(&key.operand, to, rows, flow);
            let place = place.at(|| "`group_by`")?;
            let input = flow.aggregate_inputs[place].column.clone();
            let target = stored(to, &key.name);
            if target.is_none_or(|it| it.kind.family() != input.kind.family()) {
                self.warn_if_told_by_text(&input);
            }
            output.keys.push(Key {
                column: place,
                unit: key.unit,
                sameness: match target.map(|it| it.kind) {
                    Some(Kind::Timestamp(_)) => Sameness::Clock,
                    _ if output.has_mixed_numbers => Sameness::Number,
                    _ => Sameness::Value,
                },
            });
            results.push(key_column(key, input)?);
        }
        for (name, function) in to.grouping().into_iter().flat_map(|it| &it.figures) {
            let placed = function.try_map(|operand| self.place_of(operand, to, rows, flow));
            let placed = placed.at(|| format!("aggregate {name}"))?;
            let input = match placed.column() {
                Some(&place) => flow.aggregate_inputs[place].column.clone(),
                None => ColumnInfo::new("", Kind::Any),
            };
            let order = self.order(&placed, &input)?;
            let mut result = ColumnInfo::new(name, Kind::Decimal(None));
            let is_parquet = to
                .file_write()
                .is_some_and(|it| it.format == FileFormat::Parquet);
            if is_parquet || to.new_table.is_some() {
                result = ColumnInfo::new(name, sized_kind(&placed, input.kind));
            }
            if matches!(function, Function::Min(_) | Function::Max(_)) {
                result = ColumnInfo {
                    name: name.clone(),
                    ..input
                };
                if let Some(stored) = stored(to, name).filter(|_| to.mode() == Mode::Add) {
                    check_foldable(&result, stored, &order)?;
                }
            }
            output.functions.push(placed);
            output.orders.push(order);
            results.push(result);
        }
        Ok((output, results))
    }

    /// How a function compares its column's values. It refuses a column that it cannot work on.
    fn order(&mut self, function: &Function, input: &ColumnInfo) -> Result<Order> {
        let ColumnInfo {
            name,
            kind,
            type_name,
            ..
        } = input;
        // A program may put values of any type in a column's place.
        let is_sure = !self.step.has_free_columns();
        let is_number =
            kind.is_number() || matches!(kind, Kind::Bool | Kind::Money { .. } | Kind::BitField(_));
        match function {
            Function::Sum(_) | Function::Avg(_) if kind.is_time() => {
                bail!(Permanent, "{name} is a date, which cannot be summed")
            }
            Function::Sum(_) | Function::Avg(_) if is_sure && !is_number && !is_spelled(*kind) => {
                bail!(
                    Permanent,
                    "{name} is {type_name}, which cannot be summed; make it a number in `select`"
                )
            }
            Function::CountDistinct(_) if kind.family() == Family::Interval => Ok(Order::Length),
            Function::CountDistinct(_) => {
                self.warn_if_told_by_text(input);
                Ok(Order::Natural)
            }
            Function::Min(_) | Function::Max(_) => match Order::of(*kind, &input.labels) {
                Some(order) if input.base_type != "set" => Ok(order),
                None if is_sure && *kind != Kind::Enum => bail!(
                    Permanent,
                    "{name} is {type_name}, whose order Partwise does not know; take `min` or `max` \
                     of a number, a date or a text that you make of it in `select`"
                ),
                _ => {
                    self.warn(format!(
                        "Partwise does not know the order of {name}, so `min` and `max` compare it as text"
                    ));
                    Ok(Order::Natural)
                }
            },
            _ => Ok(Order::Natural),
        }
    }

    /// Into a column of their own type, two spellings of one value are found out when they meet.
    fn warn_if_told_by_text(&mut self, input: &ColumnInfo) {
        if matches!(
            input.kind,
            Kind::Interval | Kind::Json | Kind::Array | Kind::Other
        ) {
            self.warn(format!(
                "the values of {} are told apart by their text, so two spellings of one, such as \
                 1.0 and 1.00, count as two",
                input.name
            ));
        }
    }
}
