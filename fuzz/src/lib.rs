//! What each fuzz target does with its input. A parser may refuse any input, but must not panic,
//! hang or take much memory. Where a second way to the answer is cheap, the two must agree too.
//!
//! Each `check` returns whether the input was accepted, so that a test can tell that the seeds get
//! past the parser's first byte.

pub mod binary_copy;
pub mod csv;
pub mod expressions;
mod files;
pub mod fixed_width;
pub mod partials;
pub mod program_protocol;
pub mod templates;

use partwise_data::{Batch, Cell, Field, Kind, Schema};

/// Takes the first byte off an input, to choose one of several settings. In a seed it is a digit.
fn choose<'i, 'c, T>(input: &'i [u8], choices: &'c [T]) -> Option<(&'c T, &'i [u8])> {
    let (first, rest) = input.split_first()?;
    let place = usize::from(first.wrapping_sub(b'0')) % choices.len();
    Some((&choices[place], rest))
}

/// Every cell as text, which also shows that each column has a cell in each row.
fn printed(batch: &Batch) -> Vec<Vec<String>> {
    let row = |row| batch.row(row).map(|cell| cell.to_string()).collect();
    (0..batch.len()).map(row).collect()
}

/// A column of each family: a plain row, two at the edges, and one of NULLs.
fn sample_rows() -> Batch {
    use Cell::*;
    let columns = [
        ("n", Kind::BIGINT, [Int(7), Int(i64::MIN), Int(i64::MAX)]),
        (
            "d",
            Kind::Decimal(None),
            [Decimal("12.50"), Decimal("-0.000001"), Decimal("NaN")],
        ),
        (
            "f",
            Kind::Float64,
            [Float(0.5), Float(f64::MAX), Float(f64::NAN)],
        ),
        (
            "t",
            Kind::Text(None),
            [Text("2024-05-31"), Text(""), Text("책 İß\n%")],
        ),
        ("b", Kind::Bool, [Bool(true), Bool(false), Bool(true)]),
        (
            "y",
            Kind::Bytes,
            [Bytes(b"ab"), Bytes(b""), Bytes(b"\0\xff")],
        ),
        (
            "day",
            Kind::Date,
            [Date(8917), Date(-730_119), Date(i32::MAX)],
        ),
        (
            "ts",
            Kind::Timestamp(6),
            [Timestamp(1 << 49), Timestamp(0), Timestamp(i64::MAX)],
        ),
        (
            "tz",
            Kind::Instant(6),
            [Instant(1 << 49), Instant(i64::MIN), Instant(-1)],
        ),
        ("x", Kind::Any, [Int(1), Text("1e3"), Float(-0.0)]),
    ];
    let fields = columns.map(|(name, kind, _)| Field::new(name, kind));
    let mut batch = Batch::new(Schema::new(fields));
    for row in 0..3 {
        batch.push_row(columns.map(|(_, _, cells)| cells[row]));
    }
    batch.push_row(columns.map(|_| Null));
    batch
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    /// A seed whose name begins with `found-` once showed a fault, and may be refused.
    fn replay(target: &str, check: fn(&[u8]) -> bool) {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds");
        let seeds: Vec<_> = folder.join(target).read_dir().unwrap().flatten().collect();
        assert!(!seeds.is_empty());
        for seed in seeds {
            let is_accepted = check(&std::fs::read(seed.path()).unwrap());
            let may_be_refused = seed.file_name().to_string_lossy().starts_with("found-");
            assert!(is_accepted || may_be_refused, "{}", seed.path().display());
        }
    }

    macro_rules! replay_seeds {
        ($($target:ident),+) => {$(
            #[test]
            fn $target() {
                replay(stringify!($target), crate::$target::check);
            }
        )+};
    }

    replay_seeds!(
        binary_copy,
        csv,
        expressions,
        fixed_width,
        partials,
        program_protocol,
        templates
    );
}
