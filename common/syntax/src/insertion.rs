//! Where the values of an INSERT come from, as far as that tells where its rows will lie.

use sqlparser::ast::{
    AssignmentTarget, BinaryOperator, Expr, Insert, Select, SelectItem, SetExpr, TableFactor,
    TableObject,
};

use crate::effects::{VALUE, parts};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Insertion {
    /// The columns that get a value. Empty for all, in the table's order.
    pub given: Vec<String>,
    /// For each value, the placeholder or own column that it is, with any number added or taken away.
    pub origins: Vec<Option<(String, u64)>>,
}

/// `own` is what the statement calls the table that it inserts into, where it reads that too.
fn origin(value: &Expr, own: Option<&str>) -> Option<(String, u64)> {
    let name = match value {
        Expr::Nested(inner) => return origin(inner, own),
        Expr::BinaryOp {
            left,
            op: BinaryOperator::Plus | BinaryOperator::Minus,
            right,
        } => {
            let (name, _) = origin(left, own).filter(|(_, distance)| *distance == 0)?;
            return Some((name, right.to_string().parse().ok()?));
        }
        Expr::Identifier(name) if own.is_some() || name.value.starts_with(VALUE) => name,
        Expr::CompoundIdentifier(parts) => match &parts[..] {
            [.., table, name] if table.value.eq_ignore_ascii_case(own?) => name,
            _ => return None,
        },
        _ => return None,
    };
    Some((name.value.trim_start_matches(VALUE).into(), 0))
}

/// The name or alias of a table in a SELECT's FROM, if it stands there just once.
fn called_in(select: &Select, table: &TableObject) -> Option<String> {
    let TableObject::TableName(table) = table else {
        return None;
    };
    let bare = parts(table).pop()?;
    let factors = select.from.iter().flat_map(|from| {
        std::iter::once(&from.relation).chain(from.joins.iter().map(|join| &join.relation))
    });
    let mut names = factors.filter_map(|factor| match factor {
        TableFactor::Table { name, alias, .. }
            if parts(name).pop()?.eq_ignore_ascii_case(&bare) =>
        {
            Some(
                alias
                    .as_ref()
                    .map_or(bare.clone(), |alias| alias.name.value.clone()),
            )
        }
        _ => None,
    });
    names.next().filter(|_| names.next().is_none())
}

fn selected_origins(select: &Select, table: &TableObject) -> Vec<Option<(String, u64)>> {
    let own = called_in(select, table);
    let of_item = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
            origin(expr, own.as_deref())
        }
        _ => None,
    };
    select.projection.iter().map(of_item).collect()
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
                Some(SetExpr::Values(values)) if values.rows.len() == 1 => values.rows[0]
                    .iter()
                    .map(|value| origin(value, None))
                    .collect(),
                Some(SetExpr::Select(select)) => selected_origins(select, &insert.table),
                _ => Vec::new(),
            },
        };
        // MySQL's INSERT … SET.
        for assignment in &insert.assignments {
            if let AssignmentTarget::ColumnName(name) = &assignment.target {
                insertion.given.extend(parts(name).pop());
                insertion.origins.push(origin(&assignment.value, None));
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
