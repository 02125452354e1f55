//! What PostgreSQL cannot vouch for: our own functions, untyped columns, limits and messages.
//! `tests/expressions/` compares the rest with a real server.

use jiff::tz::TimeZone;
use partwise_data::{Batch, Cell, Field, Kind, Schema, Value, calendar};

use crate::{Expression, Failures, Names, Place, Program};

fn checked(fields: &[Field], text: &str) -> Result<Program, String> {
    let parameters = [
        ("ten", Value::Int(10)),
        ("large", Value::Float(12_345_678_901_234.56)),
        ("last", Value::Text("2024-05-31T23:30:00Z".into())),
    ];
    let names = Names {
        columns: fields,
        may_have_more: false,
        parameters: &parameters
            .map(|(name, value)| (name.to_owned(), value))
            .into(),
        untyped_parameters: &["ten".into(), "large".into()],
        place: Place::Nothing,
        zone: &TimeZone::get("Europe/Berlin").unwrap(),
    };
    Expression::parse(text)?.check(&names)
}

/// Each row's value, or why it is rejected.
fn outcomes(program: &Program, batch: &Batch) -> Vec<Result<String, String>> {
    let rows: Vec<usize> = (0..batch.len()).collect();
    let mut failures = Failures::new();
    let column = program.evaluate(batch, &rows, &mut failures).unwrap();
    let outcome = |row| match failures.remove(&row) {
        Some(cause) => Err(format!("rejected: {cause}")),
        None => Ok(column.get(row).to_string()),
    };
    rows.into_iter().map(outcome).collect()
}

/// The value for a row whose one column is `x`, or why the row or the expression is refused.
fn with(kind: Kind, cell: Cell<'_>, text: &str) -> Result<String, String> {
    let fields = [Field::new("x", kind)];
    let program = checked(&fields, text)?;
    let mut batch = Batch::new(Schema::new(fields));
    batch.push_row([cell]);
    outcomes(&program, &batch).remove(0)
}

fn with_seven(text: &str) -> Result<String, String> {
    with(Kind::BIGINT, Cell::Int(7), text)
}

#[test]
fn a_half_goes_to_the_even_neighbour() {
    for (text, rounded) in [
        ("round_even(0.125, 2)", "0.12"),
        ("round_even(0.135, 2)", "0.14"),
        ("round_even(-0.125, 2)", "-0.12"),
        ("round_even(-0.135, 2)", "-0.14"),
        ("round_even(0.1250001, 2)", "0.13"),
        ("round_even(2.5)", "2"),
        ("round_even(250, -2)", "200"),
        ("round_even(x, 2)", "7.00"),
    ] {
        assert_eq!(with_seven(text).unwrap(), rounded, "{text}");
    }
}

#[test]
fn lists_of_integers_give_what_single_values_give() {
    let fields = [Field::new("x", Kind::BIGINT), Field::new("y", Kind::BIGINT)];
    let edges = [i64::MIN, -7, -1, 0, 1, 2, 7, 1 << 32, i64::MAX];
    for sign in ["+", "-", "*", "/", "%", "=", "<>", "<", "<=", ">", ">="] {
        for shape in [
            "x ? y",
            "x ? 2",
            "-7 ? y",
            "(x - 1) ? (y * 2)",
            "CAST(x ? y AS text)",
            "CASE WHEN x IS NULL OR y <> 0 AND x < 7 THEN x ? y END",
        ] {
            let text = shape.replace('?', sign);
            let program = checked(&fields, &text).unwrap();
            for x in edges {
                let mut whole = Batch::new(Schema::new(fields.clone()));
                let mut one_by_one = Vec::new();
                for y in edges {
                    let row = [Cell::Int(x), Cell::Int(y)];
                    let mut single = Batch::new(Schema::new(fields.clone()));
                    single.push_row(row);
                    one_by_one.extend(outcomes(&program, &single));
                    whole.push_row(row);
                }
                let as_lists = outcomes(&program, &whole);
                // A NULL sends its whole list the plain way.
                whole.push_row([Cell::Null, Cell::Null]);
                let plain = &outcomes(&program, &whole)[..edges.len()];
                assert_eq!(as_lists, plain, "{text}, with x = {x}");
                assert_eq!(one_by_one, plain, "{text}, with x = {x}");
            }
        }
    }
}

#[test]
fn a_parameter_is_never_rounded_or_made_text_and_no_offset_is_dropped() {
    let refusal = with(Kind::Text(None), Cell::Text("9"), "x > :ten").unwrap_err();
    assert!(refusal.contains("which is no text"), "{refusal}");
    let refusal = with_seven("left('abc', :large)").unwrap_err();
    assert!(refusal.contains("which is no integer"), "{refusal}");
    let amount = Cell::Decimal("12345678901234.56");
    assert_eq!(
        with(Kind::Decimal(None), amount, "x = :large").unwrap(),
        "true"
    );

    let instant = calendar::parse_iso("2024-05-31T23:00:00Z").unwrap();
    let with_instant = |text| with(Kind::Timestamp(6), instant, text);
    assert_eq!(with_instant("x > :last").unwrap(), "false");
    assert_eq!(with_instant("CAST(:last AS date)").unwrap(), "2024-06-01");
    assert_eq!(
        with_instant(":last || '!'").unwrap(),
        "2024-05-31T23:30:00Z!"
    );
    assert_eq!(
        with_instant("x > TIMESTAMPTZ '2024-05-31T23:30:00Z'").unwrap(),
        "false"
    );
    let refusal = with_instant("x > '2024-05-31T23:30:00Z'").unwrap_err();
    assert!(refusal.contains("would drop this offset"), "{refusal}");
}

#[test]
fn signs_and_parameters_need_no_space_and_few_words_are_reserved() {
    for (text, value) in [
        ("x<-1", "false"),
        ("x*-1", "-7"),
        ("x%-4", "3"),
        ("x>=-x", "true"),
        ("\"X\"", "7"),
    ] {
        assert_eq!(with_seven(text).unwrap(), value, "{text}");
    }
    let expression =
        Expression::parse("date>=:from AND user<>name AND 건수=:n::int AND value IN (:a,:b)")
            .unwrap();
    assert!(
        expression
            .columns()
            .eq(["date", "user", "name", "건수", "value"])
    );
    assert!(expression.parameters().eq(["from", "n", "a", "b"]));
}

#[test]
fn an_error_points_into_the_expression() {
    assert_eq!(
        with_seven("x > 1 AND upper(x) = 'A'").unwrap_err(),
        "upper takes (text), and is given (integer); use CAST\n    \
         x > 1 AND upper(x) = 'A'\n              ^^^^^^^"
    );
    for (text, words) in [
        ("x +", "cannot be read"),
        ("x = 'seven'", "\"seven\" is no integer"),
        ("y", "no column `y`"),
        (":y", ":y is no parameter"),
        ("uper('a')", "did you mean `upper`?"),
        ("now()", "use a parameter"),
        ("current_date", "use a parameter"),
        ("sum(x)", "stands alone"),
        ("(SELECT 1)", "nothing like"),
        ("x ^ 2", "nothing like"),
        ("abs(x) OVER ()", "nothing like"),
        ("x; DROP TABLE t", "should end before ;"),
        ("CAST(x AS real)", "no CAST to real"),
        ("CAST(x AS date)", "no CAST from integer to date"),
        ("'a' ~ '('", "no pattern"),
        ("'a' ~ '\\b'", "write \\y"),
        ("to_char(DATE '2024-01-01', 'Mon')", "double quotes"),
        ("date_trunc('eon', DATE '2024-01-01')", "no unit"),
        ("line()", "read from `files`"),
    ] {
        let refusal = with_seven(text).unwrap_err();
        assert!(
            refusal.contains(words) && refusal.contains('^'),
            "{text}: {refusal}"
        );
    }
}

#[test]
fn what_is_too_deep_or_too_large_is_refused_and_what_is_long_is_not() {
    let nested = |open: &str, close: &str, depth| {
        with_seven(&format!("{}x{}", open.repeat(depth), close.repeat(depth)))
    };
    assert_eq!(nested("abs(", ")", 99).unwrap(), "7");
    assert_eq!(nested("CASE WHEN true THEN ", " END", 99).unwrap(), "7");
    assert_eq!(nested("", " + 1", 99).unwrap(), "106");
    for (open, close) in [
        ("(", ")"),
        ("- ", ""),
        ("", " + 1"),
        ("", "::int"),
        ("NOT ", ""),
    ] {
        for depth in [101, 1900] {
            assert!(
                nested(open, close, depth)
                    .unwrap_err()
                    .contains("more than 100 deep")
            );
        }
        assert!(nested(open, close, 1_000_000).is_err());
    }
    for open in [
        "CAST(",
        "position(",
        "CASE ",
        "trim(",
        "INTERVAL ",
        "a[",
        "extract(a FROM ",
    ] {
        assert!(nested(open, "", 90).is_err());
    }
    assert!(
        nested("(", " BETWEEN true AND true)", 40)
            .unwrap_err()
            .contains("too large")
    );
    assert_eq!(
        nested("x = 1 OR ", "", 900)
            .unwrap_err()
            .matches("boolean")
            .count(),
        1
    );
    let list: Vec<String> = (0..10_000).map(|item| item.to_string()).collect();
    assert_eq!(
        with_seven(&format!("x IN ({})", list.join(", "))).unwrap(),
        "true"
    );
}

#[test]
fn a_value_beyond_a_limit_rejects_its_row() {
    for text in [
        "lpad('a', x * 1000000000)",
        "round(1.5, x * 1000)",
        "1e400 * 1e400 * 1e400 * x",
    ] {
        assert!(
            with_seven(text).unwrap_err().starts_with("rejected"),
            "{text}"
        );
    }
}

#[test]
fn an_untyped_column_is_read_as_its_place_calls_for_and_never_guessed_at() {
    let untyped = |cell, text| with(Kind::Any, cell, text);
    assert_eq!(untyped(Cell::Float(0.1), "x * 3").unwrap(), "0.3");
    assert_eq!(untyped(Cell::Text("9.5"), "x < 10").unwrap(), "true");
    assert_eq!(
        untyped(Cell::Text("2024-05-31"), "x > DATE '2024-05-01'").unwrap(),
        "true"
    );
    assert_eq!(
        untyped(Cell::Int(7), "x / 2.0").unwrap(),
        "3.5000000000000000"
    );
    assert!(
        untyped(Cell::Int(7), "x / 2")
            .unwrap_err()
            .contains("say it with CAST")
    );
    assert!(
        untyped(Cell::Int(7), "x = x")
            .unwrap_err()
            .contains("say it with CAST")
    );
    assert!(
        untyped(Cell::Int(10), "x < '9'")
            .unwrap_err()
            .starts_with("rejected")
    );
    assert!(
        untyped(Cell::Text("12abc"), "x + 1")
            .unwrap_err()
            .starts_with("rejected")
    );
}

#[test]
fn a_cell_of_another_type_than_its_column_is_not_rounded_unless_a_cast_says_so() {
    let misfit = |text| with(Kind::BIGINT, Cell::Float(1.5), text);
    assert!(
        misfit("x + 1")
            .unwrap_err()
            .contains("x is 1.5, which is no integer")
    );
    assert_eq!(misfit("CAST(x AS decimal) + 1").unwrap(), "2.5");
    assert_eq!(misfit("x IS NULL").unwrap(), "false");
}

#[test]
fn a_date_is_read_only_as_its_format_has_it() {
    assert_eq!(
        with_seven("to_date('3/4/2024', 'DD/MM/YYYY')").unwrap(),
        "2024-04-03"
    );
    for text in [
        "'03/04/24', 'DD/MM/YYYY'",
        "'2024111', 'YYYYMMDD'",
        "'20240230', 'YYYYMMDD'",
    ] {
        assert!(
            with_seven(&format!("to_date({text})"))
                .unwrap_err()
                .starts_with("rejected")
        );
    }
}
