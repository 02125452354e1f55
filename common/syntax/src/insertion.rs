//! Where the values of an INSERT come from, as far as that tells where its rows will lie.

use sqlparser::ast::{AssignmentTarget, BinaryOperator, Expr, Insert, SelectItem, SetExpr};

use crate::effects::{VALUE, parts};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Insertion {
    /// The columns that get a value. Empty for all, in the table's order.
    pub given: Vec<String>,
    /// For each value, the column or placeholder that it is, with any number added or taken away.
    pub origins: Vec<Option<(String, u64)>>,
}

fn origin(value: &Expr) -> Option<(String, u64)> {
    let name = match value {
        Expr::Nested(inner) => return origin(inner),
        Expr::BinaryOp {
            left,
            op: BinaryOperator::Plus | BinaryOperator::Minus,
            right,
        } => {
            let (name, _) = origin(left).filter(|(_, distance)| *distance == 0)?;
            return Some((name, right.to_string().parse().ok()?));
        }
        Expr::Identifier(name) => name,
        Expr::CompoundIdentifier(parts) => parts.last()?,
        _ => return None,
    };
    Some((name.value.trim_start_matches(VALUE).into(), 0))
}

fn selected_origin(item: &SelectItem) -> Option<(String, u64)> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => origin(expr),
        _ => None,
    }
}

impl Insertion {
    pub(crate) fn of(insert: &Insert) -> Self {
        let mut insertion = Self {
            given: insert
                .columns
                .iter()
                .filter_map(|name| parts(name).pop())
                .collect(),
            origins: match insert.source.as_ref().map(|query| &*query.body) {
                Some(SetExpr::Values(values)) if values.rows.len() == 1 => {
                    values.rows[0].iter().map(origin).collect()
                }
                Some(SetExpr::Select(select)) => {
                    select.projection.iter().map(selected_origin).collect()
                }
                _ => Vec::new(),
            },
        };
        // MySQL's INSERT … SET.
        for assignment in &insert.assignments {
            if let AssignmentTarget::ColumnName(name) = &assignment.target {
                insertion.given.extend(parts(name).pop());
                insertion.origins.push(origin(&assignment.value));
            }
        }
        insertion
    }

    /// How far a column's new value is from the one of that name that it is made of, if it is.
    pub fn distance(&self, column: &str) -> Option<u64> {
        let at = self
            .given
            .iter()
            .position(|name| name.eq_ignore_ascii_case(column))?;
        let (name, distance) = self.origins.get(at)?.as_ref()?;
        name.eq_ignore_ascii_case(column).then_some(*distance)
    }
}
