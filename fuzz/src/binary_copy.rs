//! PostgreSQL's binary COPY. What has been decoded must come through being encoded again.

use partwise_data::Batch;
use partwise_data::pgcopy::{self, Encoder, Wire};

use crate::{choose, printed};

const TABLES: [&[Wire]; 4] = [
    &[Wire::Bool, Wire::Int2, Wire::Int4, Wire::Int8, Wire::Oid],
    &[Wire::Numeric, Wire::Float4, Wire::Float8],
    &[Wire::Text, Wire::Jsonb, Wire::Bytes],
    &[Wire::Date, Wire::Timestamp, Wire::Instant],
];

fn decode(message: &[u8], wires: &[Wire]) -> Option<Batch> {
    let mut batch = Batch::unnamed(wires.len());
    pgcopy::decode_message(message, wires, &mut batch)?;
    Some(batch)
}

fn encode(batch: &Batch, wires: Option<&[Wire]>) -> Vec<u8> {
    let mut encoder = Encoder::new(batch, 0..batch.len(), wires);
    let mut encoded = Vec::new();
    while !encoder.is_done() {
        encoder.next_piece(2, &mut encoded);
    }
    encoded
}

pub fn check(input: &[u8]) -> bool {
    let Some((wires, message)) = choose(input, &TABLES) else {
        return false;
    };
    let Some(batch) = decode(message, wires) else {
        return false;
    };
    let again = decode(&encode(&batch, Some(wires)), wires).expect("our own encoding");
    assert_eq!(printed(&again), printed(&batch));
    encode(&batch, None);
    !batch.is_empty()
}
