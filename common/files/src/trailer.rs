//! Holds a file against the totals that its trailer states.

use partwise_base::{Context, Result, bail, error};
use partwise_data::spelling::same_name;
use partwise_data::{Batch, Cell, decimal};
use partwise_job::{FileColumn, FileField, FileFormat, TrailerField, Type};
use regex::Regex;

use crate::cells::{Cells, Found, compile};
use crate::{InputFile, Parsed, Reader, Reading};

/// Reads one number of a record.
struct Number {
    cells: Cells,
    batch: Batch,
}

/// An exact sum.
#[derive(Clone, Copy, Default)]
struct Total {
    units: i128,
    scale: u32,
}

struct Check {
    name: String,
    lines: Option<Regex>,
    summed: Option<Number>,
    stated: Number,
    total: Total,
    /// The first line whose value could not be summed, and why.
    unreadable: Option<(u64, String)>,
}

impl Number {
    fn new(reading: &Reading, name: &str, column: FileColumn) -> Result<Self> {
        let column = FileColumn {
            stated: Some(Type::Decimal),
            keep: None,
            ..column
        };
        let reading = Reading::of_columns(&reading.read, vec![(name.into(), column)]);
        Ok(Self {
            cells: Cells::new(&reading, FileFormat::Fixed)?,
            batch: Batch::unnamed(1),
        })
    }

    /// NULL counts as nothing.
    fn of(&mut self, reader: &dyn Reader) -> Result<Total, String> {
        let field: &FileField = &self.cells.fields[0];
        let text = reader.cell(field);
        let text =
            text.ok_or_else(|| format!("it has no column {}", field.spellings().join(" or ")))?;
        self.batch.clear();
        if let Parsed::Rejected(cause) = self
            .cells
            .parse(|_| Found::Text(text.clone()), &mut self.batch)
        {
            return Err(cause);
        }
        match self.batch.columns[0].get(0) {
            Cell::Null => Ok(Total::default()),
            cell => match decimal::scaled(&cell.to_string()) {
                Some((units, scale)) => Ok(Total { units, scale }),
                None => Err(format!("{} cannot be summed", cell.brief())),
            },
        }
    }
}

impl Total {
    const ONE: Self = Self { units: 1, scale: 0 };

    fn plus(self, other: Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        let units = |it: Self| decimal::rescale(it.units, scale - it.scale);
        let units = units(self)?.checked_add(units(other)?)?;
        Some(Self { units, scale })
    }

    fn digits(self) -> String {
        let mut digits = String::new();
        decimal::write(&mut digits, self.units, self.scale);
        digits
    }
}

impl Check {
    fn new(reading: &Reading, summed: Option<&str>, field: &TrailerField) -> Result<Self> {
        let column = summed.map(|name| {
            let known = reading.fields.iter().find(|it| same_name(&it.name, name));
            known.map_or_else(FileColumn::default, |it| it.column.clone())
        });
        let name = summed.map_or("count(*)".into(), |name| format!("sum({name})"));
        let stated = FileColumn {
            from: field.from.clone(),
            at: field.at,
            places: field.places.or(column.as_ref().and_then(|it| it.places)),
            ..FileColumn::default()
        };
        let lines = field.lines.as_ref().or(reading.read.lines.as_ref());
        let summed = summed.zip(column);
        Ok(Self {
            lines: lines.map(|it| compile(it)).transpose()?,
            summed: summed
                .map(|(name, it)| Number::new(reading, name, it))
                .transpose()?,
            stated: Number::new(reading, &name, stated)?,
            name,
            total: Total::default(),
            unreadable: None,
        })
    }

    fn add(&mut self, reader: &dyn Reader, record: &str) {
        if self.lines.as_ref().is_some_and(|it| !it.is_match(record)) {
            return;
        }
        let value = self
            .summed
            .as_mut()
            .map_or(Ok(Total::ONE), |it| it.of(reader));
        let total =
            value.and_then(|it| self.total.plus(it).ok_or("the sum passes 38 digits".into()));
        match total {
            Ok(total) => self.total = total,
            Err(why) => _ = self.unreadable.get_or_insert((reader.line(), why)),
        }
    }

    fn compare(&self, stated: Total) -> Result<()> {
        let name = &self.name;
        let stated = stated.digits();
        let found = self.total.digits();
        if decimal::compare(&stated, &found).is_eq() {
            return Ok(());
        }
        let advice = match &self.unreadable {
            Some((line, why)) => format!("line {line} is not in it: {why}"),
            None => {
                "ask for the file again, or if other lines count, give the check its `lines`".into()
            }
        };
        bail!(
            Permanent,
            "the trailer has {stated} for {name}, and the file has {found}; {advice}"
        )
    }
}

/// Reads the whole file, if the job says that it has a trailer.
pub fn check_trailer(input: &InputFile, reading: &Reading) -> Result<()> {
    let Some(trailer) = &reading.read.trailer else {
        return Ok(());
    };
    let pattern = compile(&trailer.line)?;
    let mut checks = Vec::new();
    for (summed, field) in trailer.fields().unwrap_or_default() {
        checks.push(Check::new(reading, summed, field)?);
    }
    let mut reader = reading.reader(input)?;
    let mut found: Option<(u64, Vec<Total>)> = None;
    while reader.advance()? {
        let record = reader.record();
        let line = reader.line();
        if reader.is_blank() {
            continue;
        }
        if !pattern.is_match(&record) {
            checks.iter_mut().for_each(|it| it.add(&*reader, &record));
            continue;
        }
        if let Some((first, _)) = found {
            bail!(
                Permanent,
                "lines {first} and {line} both have the trailer's `line` pattern; narrow it, or if \
                 two files were joined, part them"
            );
        }
        let stated = checks.iter_mut().map(|it| it.stated.of(&*reader));
        let stated = stated.collect::<Result<_, _>>();
        found = Some((
            line,
            stated.map_err(|why| error!(Permanent, "line {line}: {why}"))?,
        ));
    }
    let Some((line, stated)) = found else {
        bail!(
            Permanent,
            "it has no trailer, so it is cut short or is still being uploaded; when it is whole, \
             run again"
        );
    };
    let mut both = checks.iter().zip(stated);
    both.try_for_each(|(check, stated)| check.compare(stated))
        .at(|| format!("line {line}"))
}
