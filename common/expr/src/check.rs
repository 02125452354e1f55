//! Gives each part of an expression its type, before any row is read.

use std::sync::Arc;

use jiff::tz::TimeZone;
use partwise_base::suggest;
use partwise_data::{Column, Field, Kind, Origin, Value, spelling};

use crate::cast::CastTo;
use crate::integers::IntegerOperator;
use crate::number::Number;
use crate::program::{Call, Misfit, Nulls, Operation, Program, Typed, Work};
use crate::scalar::{Outcome, Scalar};
use crate::tree::{Expression, Form, Mistake, Node};
use crate::types::Type;
use crate::{functions, read};

/// What the names in an expression stand for.
pub struct Names<'a> {
    pub columns: &'a [Field],
    /// Whether a program may have added columns that planning cannot know.
    pub may_have_more: bool,
    pub parameters: &'a std::collections::BTreeMap<String, Value>,
    /// Those in which a number's type is an accident of its value.
    pub untyped_parameters: &'a [String],
    pub place: Place,
    pub zone: &'a TimeZone,
}

/// What rows know of where they came from.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Place {
    Nothing,
    File,
    FileAndLine,
}

/// An operand while it is checked. Errors point to its node.
pub(crate) struct Operand<'n> {
    pub typed: Typed,
    pub node: &'n Node,
}

pub(crate) type Checked = Result<Typed, Mistake>;

impl Typed {
    fn constant(value: Scalar<'static>, gives: Type) -> Self {
        Self::of(Operation::Constant(value), Vec::new(), gives)
    }

    pub fn of(operation: Operation, operands: Vec<Self>, gives: Type) -> Self {
        Self {
            operation,
            operands,
            gives,
        }
    }

    pub fn as_constant(&self) -> Option<&Scalar<'static>> {
        match &self.operation {
            Operation::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// Gives a call the faster way for lists of integers, if `name` is an operator that has one.
    pub fn with_integer_operator(mut self, name: &str) -> Self {
        if let Operation::Call(call) = &mut self.operation {
            call.for_integers = IntegerOperator::named(name);
        }
        self
    }

    /// For an operation that takes a value of any type.
    pub fn taking_misfits(mut self) -> Self {
        if let Operation::Column { misfit, .. } = &mut self.operation {
            *misfit = Misfit::StaysAsItIs;
        }
        self
    }
}

impl Names<'_> {
    /// A call of constants is made now. If that fails it is left, since no row may ever reach it.
    pub(crate) fn call(
        &self,
        work: Work,
        nulls: Nulls,
        operands: Vec<Typed>,
        gives: Type,
    ) -> Typed {
        let constants: Option<Vec<_>> = operands.iter().map(Typed::as_constant).collect();
        let folded = constants.and_then(|values| {
            if nulls == Nulls::GiveNull && values.iter().any(|value| value.is_null()) {
                return Some(Scalar::Null);
            }
            work(&values, self.zone).ok()
        });
        match folded {
            Some(value) => Typed::constant(value, gives),
            None => {
                let call = Call {
                    work,
                    nulls,
                    for_integers: None,
                };
                Typed::of(Operation::Call(call), operands, gives)
            }
        }
    }

    fn cast_by_row(&self, typed: Typed, cast: CastTo) -> Typed {
        let work: Work = Box::new(move |values, zone| cast.apply(values[0], zone));
        self.call(work, Nulls::GiveNull, vec![typed], cast.to)
    }

    /// As an untyped column is read: a CAST would round, or make text of a number.
    fn read_untyped(&self, value: &Scalar<'_>, wanted: Type) -> Outcome {
        let mut column = Column::default();
        value.push_to(&mut column);
        match read::as_type(column.get(0), Kind::Any, wanted, self.zone) {
            Some(read) => Ok(read.owned()),
            None => Err(format!(
                "this is {}, which is no {wanted}; {}",
                value.brief(),
                functions::advice_on_types([wanted])
            )),
        }
    }

    fn coerce_constant(&self, value: &Scalar<'_>, own: Type, wanted: Type) -> Outcome {
        if own == Type::Untyped {
            return self.read_untyped(value, wanted);
        }
        if let (Scalar::Text(text), Type::Date | Type::Timestamp) = (value, wanted)
            && read::instant_in(text).is_some()
        {
            return Err(format!(
                "a {wanted} would drop this offset; write TIMESTAMPTZ before it, or leave the \
                 offset out"
            ));
        }
        CastTo::plain(wanted).apply(value, self.zone)
    }

    /// Makes an operand the type that its place calls for, if that needs no CAST.
    pub(crate) fn coerce(&self, operand: Operand<'_>, wanted: Type) -> Checked {
        let Operand { mut typed, node } = operand;
        if typed.gives == wanted {
            return Ok(typed);
        }
        if !typed.gives.passes_for(wanted) {
            let cause = format!("this is {}, where {wanted} is needed", typed.gives);
            return Err(node.mistake(cause));
        }
        match &typed.operation {
            Operation::Constant(value) => match self.coerce_constant(value, typed.gives, wanted) {
                Ok(value) => Ok(Typed::constant(value, wanted)),
                Err(why) => Err(node.mistake(why)),
            },
            // Such a column is read as that type in the first place.
            Operation::Column { .. } if typed.gives == Type::Untyped || wanted == Type::Decimal => {
                typed.gives = wanted;
                Ok(typed)
            }
            _ if typed.gives == Type::Untyped => Err(node.mistake(functions::NEEDS_A_TYPE)),
            _ => Ok(self.cast_by_row(typed, CastTo::plain(wanted))),
        }
    }

    /// Makes all operands one type, which it returns too.
    pub(crate) fn unify(&self, operands: Vec<Operand<'_>>) -> Result<(Vec<Typed>, Type), Mistake> {
        let common = common_type(&operands)?;
        let coerced = operands.into_iter().map(|it| self.coerce(it, common));
        Ok((coerced.collect::<Result<_, _>>()?, common))
    }

    fn operands<'n>(&self, node: &'n Node) -> Result<Vec<Operand<'n>>, Mistake> {
        let mut operands = Vec::new();
        for node in &node.operands {
            let typed = self.check(node)?;
            operands.push(Operand { typed, node });
        }
        Ok(operands)
    }

    fn check(&self, node: &Node) -> Checked {
        let operands = self.operands(node)?;
        match &node.form {
            Form::Null => Ok(Typed::constant(Scalar::Null, Type::Literal)),
            Form::Bool(truth) => Ok(Typed::constant(Scalar::Bool(*truth), Type::Bool)),
            Form::Text(text) => Ok(literal(text)),
            Form::Number(digits) => number(digits, node),
            Form::Column(name) => self.column(name, node),
            Form::Parameter(name) => self.parameter(name, node),
            Form::Origin(origin) => self.origin(*origin, node),
            Form::Cast(cast) => self.cast(*cast, operands, node),
            Form::And => self.logic(false, operands),
            Form::Or => self.logic(true, operands),
            Form::Case => self.case(operands),
            Form::In => functions::bind_in(self, operands, node),
            Form::Call(name) => functions::bind(self, name, operands, node),
        }
    }

    fn kind_of(&self, name: &str) -> Option<Kind> {
        let names = self.columns.iter().map(|field| field.name.as_str());
        let known = spelling::position(names, name).map(|at| self.columns[at].kind);
        known.or(self.may_have_more.then_some(Kind::Any))
    }

    fn column(&self, name: &str, node: &Node) -> Checked {
        let Some(kind) = self.kind_of(name) else {
            let advice = if self.parameters.contains_key(name) {
                format!("the parameter is written :{name}")
            } else {
                suggest(name, self.columns.iter().map(|field| &field.name))
            };
            return Err(node.mistake(format!("there is no column `{name}` here; {advice}")));
        };
        let column = Operation::Column {
            name: name.into(),
            misfit: Misfit::Fails,
        };
        Ok(Typed::of(column, Vec::new(), Type::of(kind)))
    }

    fn parameter(&self, name: &str, node: &Node) -> Checked {
        let Some(value) = self.parameters.get(name) else {
            let advice = suggest(name, self.parameters.keys());
            return Err(node.mistake(format!(":{name} is no parameter; {advice}")));
        };
        let value = read::as_it_is(value.cell()).owned();
        let is_untyped = self.untyped_parameters.iter().any(|it| it == name);
        let gives = match &value {
            Scalar::Integer(_) | Scalar::Float(_) if is_untyped => Type::Untyped,
            // So that it keeps its offset beside a timestamp.
            Scalar::Text(text) if read::instant_in(text).is_some() => Type::Untyped,
            Scalar::Null | Scalar::Text(_) => Type::Literal,
            Scalar::Bool(_) => Type::Bool,
            Scalar::Integer(_) => Type::Integer,
            Scalar::Decimal(_) => Type::Decimal,
            Scalar::Float(_) => Type::Float,
            Scalar::Bytes(_) => Type::Bytes,
            Scalar::Date(_) => Type::Date,
            Scalar::Timestamp(_) => Type::Timestamp,
            Scalar::Instant(_) => Type::Instant,
            Scalar::Interval(_) => Type::Interval,
        };
        Ok(Typed::constant(value, gives))
    }

    fn origin(&self, origin: Origin, node: &Node) -> Checked {
        let (needed, gives) = match origin {
            Origin::File => (Place::File, Type::Text),
            _ => (Place::FileAndLine, Type::Integer),
        };
        if self.place < needed {
            return Err(node.mistake("this needs rows that are read from `files`"));
        }
        Ok(Typed::of(Operation::Origin(origin), Vec::new(), gives))
    }

    fn cast(&self, cast: CastTo, mut operands: Vec<Operand<'_>>, node: &Node) -> Checked {
        let operand = operands.remove(0);
        if !cast.takes(operand.typed.gives) {
            let cause = format!(
                "there is no CAST from {} to {}",
                operand.typed.gives, cast.to
            );
            return Err(node.mistake(cause));
        }
        if let Form::Text(text) = &operand.node.form {
            let value = cast.apply(&Scalar::Text(text.into()), self.zone);
            return Ok(Typed::constant(
                value.map_err(|why| node.mistake(why))?,
                cast.to,
            ));
        }
        let typed = operand.typed.taking_misfits();
        if typed.gives == Type::Untyped && matches!(cast.to, Type::Date | Type::Timestamp) {
            // A program and SQLite give an instant as text. The CAST of a text would drop its offset.
            let work: Work = Box::new(move |values, zone| {
                let instant = values[0].text().ok().and_then(read::instant_in);
                cast.apply(instant.as_ref().unwrap_or(values[0]), zone)
            });
            return Ok(self.call(work, Nulls::GiveNull, vec![typed], cast.to));
        }
        Ok(self.cast_by_row(typed, cast))
    }

    fn logic(&self, decided_by: bool, operands: Vec<Operand<'_>>) -> Checked {
        let conditions = operands.into_iter().map(|it| self.coerce(it, Type::Bool));
        let conditions = conditions.collect::<Result<_, _>>()?;
        Ok(Typed::of(
            Operation::Logic { decided_by },
            conditions,
            Type::Bool,
        ))
    }

    fn case(&self, operands: Vec<Operand<'_>>) -> Checked {
        let last = operands.len() - 1;
        let mut conditions = Vec::new();
        let mut results = Vec::new();
        for (index, operand) in operands.into_iter().enumerate() {
            if index % 2 == 0 && index < last {
                conditions.push(self.coerce(operand, Type::Bool)?);
            } else {
                results.push(operand);
            }
        }
        let (results, gives) = self.unify(results)?;
        let mut conditions = conditions.into_iter();
        let mut arms = Vec::new();
        for result in results {
            arms.extend(conditions.next());
            arms.push(result);
        }
        Ok(Typed::of(Operation::Case, arms, gives))
    }
}

fn literal(text: &str) -> Typed {
    Typed::constant(Scalar::Text(text.to_owned().into()), Type::Literal)
}

fn number(digits: &str, node: &Node) -> Checked {
    if let Ok(whole) = digits.parse() {
        return Ok(Typed::constant(Scalar::Integer(whole), Type::Integer));
    }
    let number = Number::parse(digits).ok_or_else(|| node.mistake("this is no number"))?;
    Ok(Typed::constant(Scalar::Decimal(number), Type::Decimal))
}

/// The type for which all the operands pass.
fn common_type(operands: &[Operand<'_>]) -> Result<Type, Mistake> {
    let mut common: Option<Type> = None;
    for operand in operands.iter().filter(|it| it.typed.gives.is_known()) {
        let own = operand.typed.gives;
        common = Some(match common {
            Some(so_far) if own.passes_for(so_far) => so_far,
            Some(so_far) if !so_far.passes_for(own) => {
                let advice = functions::advice_on_types([so_far, own]);
                let cause = format!("this is {own}, which does not go with {so_far}; {advice}");
                return Err(operand.node.mistake(cause));
            }
            _ => own,
        });
    }
    let has_untyped = operands.iter().any(|it| it.typed.gives == Type::Untyped);
    let is_a_string = |it: &Operand<'_>| matches!(it.typed.as_constant(), Some(Scalar::Text(_)));
    Ok(match common {
        // An untyped number may have a fraction.
        Some(Type::Integer) if has_untyped => Type::Decimal,
        Some(known) => known,
        None if has_untyped && !operands.iter().any(is_a_string) => Type::Untyped,
        None => Type::Text,
    })
}

impl Expression {
    fn program(&self, typed: Checked, names: &Names<'_>) -> Result<Program, String> {
        let typed = typed.map_err(|mistake| mistake.shown_in(&self.text))?;
        Ok(Program {
            root: Arc::new(typed),
            copies: None,
            text: self.text.clone(),
            zone: names.zone.clone(),
        })
    }

    /// For an expression that gives a column. An error points into its text.
    pub fn check(&self, names: &Names<'_>) -> Result<Program, String> {
        let mut checked = names.check(&self.root);
        if let Ok(typed) = &mut checked
            && typed.gives == Type::Literal
            && typed.as_constant().is_some_and(Scalar::is_null)
        {
            // A bare NULL fits any column.
            typed.gives = Type::Untyped;
        }
        let mut program = self.program(checked, names)?;
        program.copies = self
            .as_column()
            .and_then(|name| Some((name.into(), names.kind_of(name)?)));
        Ok(program)
    }

    /// For an expression that must be true or false.
    pub fn check_condition(&self, names: &Names<'_>) -> Result<Program, String> {
        let node = &self.root;
        let checked = names.check(node);
        let checked = checked.and_then(|typed| names.coerce(Operand { typed, node }, Type::Bool));
        self.program(checked, names)
    }
}
