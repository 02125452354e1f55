//! Partwise's SQL: parsed, checked, and evaluated over the sample rows.

use std::sync::LazyLock;

use jiff::tz::TimeZone;
use partwise_data::{Batch, Value};
use partwise_expr::{AggregateCall, Expression, Failures, Names, Place, Program, SelectItem};

static ROWS: LazyLock<Batch> = LazyLock::new(crate::sample_rows);

/// `None` for a row that is rejected.
fn evaluate(program: &Program, rows: &[usize]) -> Option<Vec<Option<String>>> {
    let mut failures = Failures::new();
    let column = program.evaluate(&ROWS, rows, &mut failures).ok()?;
    let value = |row: &usize| (!failures.contains_key(row)).then(|| column.get(*row).to_string());
    Some(rows.iter().map(value).collect())
}

pub fn check(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else {
        return false;
    };
    let _ = SelectItem::parse(text);
    let _ = AggregateCall::parse(text);
    let names = Names {
        columns: &ROWS.schema.fields,
        may_have_more: false,
        parameters: &[("p".to_owned(), Value::Int(10))].into(),
        untyped_parameters: &["p".into()],
        place: Place::Nothing,
        zone: &TimeZone::get("Europe/Berlin").unwrap(),
    };
    let Ok(program) = Expression::parse(text).and_then(|it| it.check(&names)) else {
        return false;
    };
    // A row's value must not depend on its neighbours, which decide whether a fast path is taken.
    let rows: Vec<usize> = (0..ROWS.len()).collect();
    let Some(together) = evaluate(&program, &rows) else {
        return false;
    };
    for row in rows {
        assert_eq!(evaluate(&program, &[row]).unwrap()[0], together[row]);
    }
    true
}
