//! A program's answers to the four sample rows, which it was sent as two batches of two.

use partwise_worker::parsers::{Offspring, Replies};

use crate::{printed, sample_rows};

pub fn check(input: &[u8]) -> bool {
    let mut batch = sample_rows();
    let mut offspring = Offspring::default();
    let batches = [(1, 0..2), (2, 2..4)];
    let mut replies = Replies::new(&batch, 1, batches.into(), &mut offspring);
    let mut lines = input.split_inclusive(|byte| *byte == b'\n');
    while !replies.are_complete() {
        if lines.next().is_none_or(|line| replies.take(line).is_err()) {
            return false;
        }
    }
    let sent = batch.len();
    let dropped = offspring.replace(&mut batch);
    // Each row that is not dropped has become one row or more.
    assert!(batch.len() + dropped.len() >= sent);
    assert!(dropped.len() <= sent);
    printed(&batch);
    true
}
