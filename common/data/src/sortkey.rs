//! Cells as bytes that sort as the cells do. Partials are stored in this form, so tags never
//! change.

use crate::{Cell, Column};

const SIGN: u64 = 1 << 63;

fn float_order(value: f64) -> [u8; 8] {
    let bits = value.to_bits();
    (if bits & SIGN == 0 { bits | SIGN } else { !bits }).to_be_bytes()
}

/// Ends in two zeros. A zero within is followed by 255.
fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    for (index, run) in bytes.split(|&b| b == 0).enumerate() {
        if index > 0 {
            out.extend([0, 255]);
        }
        out.extend_from_slice(run);
    }
    out.extend([0, 0]);
}

pub fn encode(cell: Cell<'_>, out: &mut Vec<u8>) {
    let mut word = |tag: u8, bytes: [u8; 8]| {
        out.push(tag);
        out.extend(bytes);
    };
    let signed = |value: i64| (value as u64 ^ SIGN).to_be_bytes();
    match cell {
        Cell::Null => out.push(0),
        Cell::Bool(v) => out.extend([1, v.into()]),
        Cell::Int(v) => word(2, signed(v)),
        Cell::Float(v) => word(3, float_order(v)),
        Cell::Decimal(v) => {
            // The float gives the order and the digits give the identity.
            word(4, float_order(v.parse().unwrap_or(f64::NAN)));
            put_bytes(out, v.as_bytes());
        }
        Cell::Text(v) => {
            out.push(5);
            put_bytes(out, v.as_bytes());
        }
        Cell::Bytes(v) => {
            out.push(6);
            put_bytes(out, v);
        }
        Cell::Date(v) => word(7, signed(v.into())),
        Cell::Timestamp(v) => word(8, signed(v)),
        Cell::Instant(v) => word(9, signed(v)),
    }
}

fn take_word(input: &mut &[u8]) -> Option<u64> {
    let (word, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(u64::from_be_bytes(*word))
}

fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<std::borrow::Cow<'a, [u8]>> {
    let mut unescaped = Vec::new();
    loop {
        let zero = input.iter().position(|&b| b == 0)?;
        let run = &input[..zero];
        let last = *input.get(zero + 1)? == 0;
        *input = &input[zero + 2..];
        if last && unescaped.is_empty() {
            return Some(run.into());
        }
        unescaped.extend_from_slice(run);
        if last {
            return Some(unescaped.into());
        }
        unescaped.push(0);
    }
}

/// Moves one cell from the front of `input` to a column. `None` if the bytes are damaged.
pub fn decode(input: &mut &[u8], into: &mut Column) -> Option<()> {
    let signed = |input: &mut &[u8]| take_word(input).map(|word| (word ^ SIGN) as i64);
    match *input.split_off_first()? {
        0 => into.push(Cell::Null),
        1 => into.push(Cell::Bool(*input.split_off_first()? == 1)),
        2 => into.push(Cell::Int(signed(input)?)),
        3 => {
            let word = take_word(input)?;
            into.push(Cell::Float(f64::from_bits(if word & SIGN == 0 {
                !word
            } else {
                word ^ SIGN
            })));
        }
        4 => {
            take_word(input)?;
            into.push(Cell::Decimal(
                std::str::from_utf8(&take_bytes(input)?).ok()?,
            ));
        }
        5 => into.push(Cell::Text(std::str::from_utf8(&take_bytes(input)?).ok()?)),
        6 => into.push(Cell::Bytes(&take_bytes(input)?)),
        7 => into.push(Cell::Date(signed(input)?.try_into().ok()?)),
        8 => into.push(Cell::Timestamp(signed(input)?)),
        9 => into.push(Cell::Instant(signed(input)?)),
        _ => return None,
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Value;

    fn pair<S: Strategy + Clone>(
        one: S,
        value: fn(S::Value) -> Value,
    ) -> impl Strategy<Value = [Value; 2]> {
        [one.clone().prop_map(value), one.prop_map(value)]
    }

    #[test]
    fn bytes_keep_values_and_their_order() {
        let pairs = prop_oneof![
            pair(any::<i64>(), Value::Int),
            pair(-1e300..1e300, Value::Float),
            pair(any::<i32>(), Value::Date),
            pair("[a\\x00é]{0,4}", Value::Text),
            pair(
                prop::collection::vec(prop::sample::select(vec![0, 1, 255]), 0..4),
                Value::Bytes
            ),
        ];
        let check = |values: [Value; 2]| {
            let [a, b] = values.each_ref().map(|value| {
                let mut bytes = Vec::new();
                let mut column = Column::default();
                encode(value.cell(), &mut bytes);
                decode(&mut &bytes[..], &mut column).unwrap();
                assert_eq!(column.get(0), value.cell());
                bytes
            });
            prop_assert_eq!(a.cmp(&b), values[0].cell().compare(values[1].cell()));
            Ok(())
        };
        crate::seeded().run(&pairs, check).unwrap();
    }
}
