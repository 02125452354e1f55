//! From `sqlparser`'s tree, which holds any SQL, to ours. What is not named here is refused.

use std::ops::Range;
use std::sync::Arc;

use partwise_data::Origin;
use sqlparser::ast::{
    self, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, Expr, FunctionArg,
    FunctionArgExpr, FunctionArgumentList, FunctionArguments, InTarget, TrimWhereField,
    UnaryOperator, Value,
};
use sqlparser::tokenizer::{Location, Span};

use super::{MOST_DEPTH, too_deep};
use crate::cast::CastTo;
use crate::functions;
use crate::tree::{Expression, Form, Mistake, Node};
use crate::types::Type;

/// BETWEEN and `CASE x WHEN` repeat their subject, so nesting them multiplies the parts.
const MOST_NODES: usize = 100_000;

type Converted = Result<Node, Mistake>;

pub struct Converter<'a> {
    text: &'a str,
    shared_text: Arc<str>,
    /// In characters.
    line_starts: Vec<usize>,
    depth: usize,
    nodes: usize,
    /// Of the last name or value, for what has none of its own.
    last_place: Range<usize>,
}

/// Whether a call has nothing but its arguments, DISTINCT and FILTER.
pub fn is_plain(call: &ast::Function, list: &FunctionArgumentList) -> bool {
    call.parameters == FunctionArguments::None
        && call.within_group.is_empty()
        && call.null_treatment.is_none()
        && call.over.is_none()
        && list.clauses.is_empty()
}

/// The operands of `a AND b AND c`, which count as one level however many they are.
fn chain<'t>(mut tree: &'t Expr, operator: &BinaryOperator) -> Vec<&'t Expr> {
    let mut operands = Vec::new();
    while let Expr::BinaryOp { left, op, right } = tree
        && op == operator
    {
        operands.push(&**right);
        tree = left;
    }
    operands.push(tree);
    operands.reverse();
    operands
}

impl<'a> Converter<'a> {
    pub fn new(text: &'a str) -> Self {
        let line_ends = text.chars().zip(1..).filter(|(letter, _)| *letter == '\n');
        Self {
            text,
            shared_text: text.into(),
            line_starts: [0].into_iter().chain(line_ends.map(|(_, at)| at)).collect(),
            depth: 0,
            nodes: 0,
            last_place: 0..0,
        }
    }

    /// A location of line 0 stands for the end of the text.
    fn place(&self, span: Span) -> Range<usize> {
        let offset = |location: Location| {
            let line = (location.line as usize).checked_sub(1);
            match line.and_then(|line| self.line_starts.get(line)) {
                Some(start) => start + (location.column as usize).saturating_sub(1),
                None => self.text.chars().count(),
            }
        };
        offset(span.start)..offset(span.end)
    }

    pub fn mistake_at(&self, span: Span, cause: impl Into<String>) -> Mistake {
        Mistake {
            cause: cause.into(),
            place: self.place(span),
        }
    }

    fn mistake(&self, cause: impl Into<String>) -> Mistake {
        Mistake {
            cause: cause.into(),
            place: self.last_place.clone(),
        }
    }

    fn unknown(&self, tree: &Expr) -> Mistake {
        let shown: String = tree.to_string().chars().take(80).collect();
        let cause = format!("Partwise's SQL has nothing like `{shown}`");
        self.mistake_at(ast::Spanned::span(tree), cause)
    }

    pub fn expression(&mut self, tree: &Expr) -> Result<Expression, Mistake> {
        Ok(Expression {
            text: self.shared_text.clone(),
            root: self.convert(tree)?,
        })
    }

    fn leaf(&mut self, form: Form, span: Span) -> Node {
        self.last_place = self.place(span);
        self.node(form, Vec::new())
    }

    fn node(&mut self, form: Form, operands: Vec<Node>) -> Node {
        self.nodes += 1;
        let start = operands.iter().map(|it| it.place.start).min();
        let end = operands.iter().map(|it| it.place.end).max();
        let place = start.zip(end).map(|(start, end)| start..end);
        Node {
            form,
            operands,
            place: place.unwrap_or(self.last_place.clone()),
        }
    }

    fn convert(&mut self, tree: &Expr) -> Converted {
        if self.depth >= MOST_DEPTH {
            return Err(self.mistake(too_deep()));
        }
        if self.nodes >= MOST_NODES {
            return Err(self.mistake("this is too large; compute a part in an earlier `select`"));
        }
        self.depth += 1;
        let node = self.convert_form(tree)?;
        self.depth -= 1;
        Ok(node)
    }

    fn with<'t>(&mut self, form: Form, trees: impl IntoIterator<Item = &'t Expr>) -> Converted {
        let mut operands = Vec::new();
        for tree in trees {
            operands.push(self.convert(tree)?);
        }
        Ok(self.node(form, operands))
    }

    fn call<'t>(&mut self, name: &str, trees: impl IntoIterator<Item = &'t Expr>) -> Converted {
        self.with(Form::Call(name.into()), trees)
    }

    fn negate_if(&mut self, is_negated: bool, converted: Converted) -> Converted {
        let node = converted?;
        if !is_negated {
            return Ok(node);
        }
        Ok(self.node(Form::Call("not".into()), vec![node]))
    }

    fn convert_form(&mut self, tree: &Expr) -> Converted {
        match tree {
            Expr::Identifier(name) => Ok(self.leaf(Form::Column(name.value.clone()), name.span)),
            Expr::Value(value) => self.value(value),
            Expr::Nested(inner) => self.convert(inner),
            Expr::UnaryOp { op, expr } => match op {
                UnaryOperator::Not => self.call("not", [&**expr]),
                UnaryOperator::Minus => self.call("-", [&**expr]),
                UnaryOperator::Plus => self.call("+", [&**expr]),
                _ => Err(self.unknown(tree)),
            },
            Expr::BinaryOp { left, op, right } => self.binary(tree, left, op, right),
            Expr::Function(call) => self.function(tree, call),
            Expr::Case {
                operand,
                conditions,
                else_result,
                ..
            } => self.case(operand.as_deref(), conditions, else_result.as_deref()),
            Expr::Cast { .. } | Expr::TypedString(_) | Expr::Interval(_) => self.cast(tree),
            Expr::Extract { .. }
            | Expr::Ceil { .. }
            | Expr::Floor { .. }
            | Expr::Position { .. }
            | Expr::Substring { .. }
            | Expr::Trim { .. } => self.function_with_keywords(tree),
            Expr::In { .. } | Expr::Between { .. } | Expr::Like { .. } | Expr::ILike { .. } => {
                self.predicate(tree)
            }
            _ => self.is_test(tree),
        }
    }

    fn value(&mut self, value: &ast::ValueWithSpan) -> Converted {
        let form = match &value.value {
            Value::Null => Form::Null,
            Value::Boolean(truth) => Form::Bool(*truth),
            Value::Number(digits, false) => Form::Number(digits.clone()),
            Value::SingleQuotedString(text) | Value::EscapedStringLiteral(text) => {
                Form::Text(text.clone())
            }
            Value::Placeholder(name) if name.starts_with(':') => Form::Parameter(name[1..].into()),
            _ => return Err(self.unknown(&Expr::Value(value.clone()))),
        };
        Ok(self.leaf(form, value.span))
    }

    fn binary(&mut self, tree: &Expr, left: &Expr, op: &BinaryOperator, right: &Expr) -> Converted {
        use BinaryOperator::*;
        let name = match op {
            And => return self.with(Form::And, chain(tree, op)),
            Or => return self.with(Form::Or, chain(tree, op)),
            Plus | Minus | Multiply | Divide | Modulo | StringConcat => op.to_string(),
            Eq | NotEq | Lt | LtEq | Gt | GtEq => op.to_string(),
            PGRegexMatch | PGRegexNotMatch => "~".into(),
            PGRegexIMatch | PGRegexNotIMatch => "~*".into(),
            _ => return Err(self.unknown(tree)),
        };
        let call = self.call(&name, [left, right]);
        self.negate_if(matches!(op, PGRegexNotMatch | PGRegexNotIMatch), call)
    }

    fn is_test(&mut self, tree: &Expr) -> Converted {
        let (name, is_negated, operands): (_, _, &[&Expr]) = match tree {
            Expr::IsNull(value) => ("is null", false, &[value]),
            Expr::IsNotNull(value) => ("is null", true, &[value]),
            Expr::IsTrue(value) => ("is true", false, &[value]),
            Expr::IsNotTrue(value) => ("is true", true, &[value]),
            Expr::IsFalse(value) => ("is false", false, &[value]),
            Expr::IsNotFalse(value) => ("is false", true, &[value]),
            Expr::IsDistinctFrom(a, b) => ("is distinct from", false, &[a, b]),
            Expr::IsNotDistinctFrom(a, b) => ("is distinct from", true, &[a, b]),
            _ => return Err(self.unknown(tree)),
        };
        let call = self.call(name, operands.iter().copied());
        self.negate_if(is_negated, call)
    }

    fn predicate(&mut self, tree: &Expr) -> Converted {
        let (converted, is_negated) = match tree {
            Expr::In {
                expr,
                target: InTarget::List(list),
                negated,
                global: false,
            } if !list.is_empty() => {
                let operands = [&**expr].into_iter().chain(list);
                (self.with(Form::In, operands), negated)
            }
            Expr::Between {
                expr,
                negated,
                low,
                high,
            } => {
                let above = self.call(">=", [&**expr, low])?;
                let below = self.call("<=", [&**expr, high])?;
                (Ok(self.node(Form::And, vec![above, below])), negated)
            }
            Expr::Like {
                negated,
                any: false,
                expr,
                pattern,
                escape_char,
            }
            | Expr::ILike {
                negated,
                any: false,
                expr,
                pattern,
                escape_char,
            } => {
                let minds_case = matches!(tree, Expr::Like { .. });
                let name = if minds_case { "like" } else { "ilike" };
                let operands = [&**expr, pattern].into_iter().chain(escape_char.as_deref());
                (self.call(name, operands), negated)
            }
            _ => return Err(self.unknown(tree)),
        };
        self.negate_if(*is_negated, converted)
    }

    fn case(
        &mut self,
        subject: Option<&Expr>,
        arms: &[ast::CaseWhen],
        otherwise: Option<&Expr>,
    ) -> Converted {
        let mut operands = Vec::new();
        for arm in arms {
            operands.push(match subject {
                Some(subject) => self.call("=", [subject, &arm.condition])?,
                None => self.convert(&arm.condition)?,
            });
            operands.push(self.convert(&arm.result)?);
        }
        operands.push(match otherwise {
            Some(result) => self.convert(result)?,
            None => self.node(Form::Null, Vec::new()),
        });
        Ok(self.node(Form::Case, operands))
    }

    fn cast(&mut self, tree: &Expr) -> Converted {
        let (operand, type_name) = match tree {
            Expr::Cast {
                kind: CastKind::Cast | CastKind::DoubleColon,
                expr,
                data_type,
                format: None,
            } => (self.convert(expr)?, data_type),
            Expr::TypedString(typed) => (self.value(&typed.value)?, &typed.data_type),
            Expr::Interval(interval) => return self.interval(tree, interval),
            _ => return Err(self.unknown(tree)),
        };
        let to = CastTo::named(&type_name.to_string()).map_err(|why| operand.mistake(why))?;
        Ok(self.node(Form::Cast(to), vec![operand]))
    }

    /// `INTERVAL '3 days'`, or `INTERVAL '3' DAY`.
    fn interval(&mut self, tree: &Expr, interval: &ast::Interval) -> Converted {
        let mut operand = self.convert(&interval.value)?;
        let has_more = interval.last_field.is_some()
            || interval.leading_precision.is_some()
            || interval.fractional_seconds_precision.is_some();
        operand.form = match (operand.form, &interval.leading_field) {
            (Form::Text(text), None) if !has_more => Form::Text(text),
            (Form::Text(count) | Form::Number(count), Some(unit))
                if !has_more && count.parse::<i32>().is_ok() =>
            {
                Form::Text(format!("{count} {unit}"))
            }
            _ => {
                let mut mistake = self.unknown(tree);
                mistake.cause += "; write INTERVAL '3 days', or n * INTERVAL '1 day'";
                return Err(mistake);
            }
        };
        Ok(self.node(Form::Cast(CastTo::plain(Type::Interval)), vec![operand]))
    }

    fn function_with_keywords(&mut self, tree: &Expr) -> Converted {
        const NO_UNIT: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        match tree {
            Expr::Extract { field, expr, .. } => {
                let time = self.convert(expr)?;
                let field = field.to_string().trim_matches('\'').to_lowercase();
                let field = self.node(Form::Text(field), Vec::new());
                Ok(self.node(Form::Call("extract".into()), vec![field, time]))
            }
            Expr::Ceil { expr, field } if *field == NO_UNIT => self.call("ceil", [&**expr]),
            Expr::Floor { expr, field } if *field == NO_UNIT => self.call("floor", [&**expr]),
            Expr::Position { expr, r#in } => self.call("strpos", [&**r#in, expr]),
            Expr::Substring {
                expr,
                substring_from: Some(from),
                substring_for: count,
                ..
            } => self.call(
                "substr",
                [&**expr, from].into_iter().chain(count.as_deref()),
            ),
            Expr::Trim {
                trim_where,
                trim_what,
                expr,
                trim_characters,
            } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    Some(TrimWhereField::Both) | None => "btrim",
                };
                let letters = trim_what.as_deref().into_iter();
                let letters = letters.chain(trim_characters.iter().flatten());
                self.call(name, [&**expr].into_iter().chain(letters))
            }
            _ => Err(self.unknown(tree)),
        }
    }

    fn function(&mut self, tree: &Expr, call: &ast::Function) -> Converted {
        let written = call.name.to_string();
        let name = written.to_lowercase();
        let span = ast::Spanned::span(&call.name);
        // Only `sqlparser` takes it for a function. Here it can be nothing but a column.
        if name == "user" && call.args == FunctionArguments::None {
            return Ok(self.leaf(Form::Column(written), span));
        }
        let form = match &*name {
            "file" => Form::Origin(Origin::File),
            "line" => Form::Origin(Origin::Line),
            _ => Form::Call(functions::find(&name).map_err(|why| self.mistake_at(span, why))?),
        };
        let FunctionArguments::List(list) = &call.args else {
            return Err(self.unknown(tree));
        };
        let is_like_an_aggregate = call.filter.is_some() || list.duplicate_treatment.is_some();
        let has_needless_arguments = matches!(form, Form::Origin(_)) && !list.args.is_empty();
        if !is_plain(call, list) || is_like_an_aggregate || has_needless_arguments {
            return Err(self.unknown(tree));
        }
        let mut arguments = Vec::new();
        for argument in &list.args {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => arguments.push(value),
                _ => return Err(self.unknown(tree)),
            }
        }
        self.last_place = self.place(span);
        let mut node = self.with(form, arguments)?;
        node.place.start = self.place(span).start;
        Ok(node)
    }
}
