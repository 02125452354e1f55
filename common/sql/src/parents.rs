//! The order in which rows can go into a table that refers to itself: parents first.

use std::collections::HashMap;

use partwise_data::{Batch, Origin, decimal};

use crate::{TableTarget, Writer, schema};

/// For each row, the rows that must be written before it, or with it.
type Needs = Vec<Vec<usize>>;

/// The text of some of a row's values, unless one is NULL or is not written.
fn key(target: &TableTarget, names: &[String], batch: &Batch, row: usize) -> Option<Vec<String>> {
    let value = |name: &String| {
        let input = target.inputs[schema::position(&target.change.columns, name)?];
        let cell = batch.columns[input].get(row);
        (!cell.is_null()).then(|| decimal::canonical(&cell.to_string()).into_owned())
    };
    names.iter().map(value).collect()
}

/// Two rows with one key keep their order, so that the later still wins. Returns each key's last row.
fn keep_order(
    target: &TableTarget,
    names: &[String],
    batch: &Batch,
    needs: &mut Needs,
) -> HashMap<Vec<String>, usize> {
    let mut rows = HashMap::new();
    for (row, needs) in needs.iter_mut().enumerate() {
        let own = key(target, names, batch, row);
        needs.extend(own.and_then(|own| rows.insert(own, row)));
    }
    rows
}

fn needs(writers: &[&Writer], batch: &Batch) -> Needs {
    let mut needs = vec![Vec::new(); batch.len()];
    // The rows that were made of one need each other.
    for family in batch.runs_of(Origin::Family) {
        for row in family.start + 1..family.end {
            needs[row].push(row - 1);
            needs[row - 1].push(row);
        }
    }
    for writer in writers {
        let Writer::Table(target) = writer else {
            continue;
        };
        let upsert_key = target.change.key_names();
        if !upsert_key.is_empty() {
            keep_order(target, &upsert_key, batch, &mut needs);
        }
        for reference in &target.change.table.references {
            let rows = keep_order(target, &reference.parents, batch, &mut needs);
            for (row, needs) in needs.iter_mut().enumerate() {
                let parent = key(target, &reference.columns, batch, row);
                needs.extend(parent.and_then(|parent| rows.get(&parent)));
            }
        }
    }
    needs
}

/// The unseen rows that can be reached from one, each after all that it leads to.
fn walk(from: usize, edges: &Needs, seen: &mut [bool], into: &mut Vec<usize>) {
    if std::mem::replace(&mut seen[from], true) {
        return;
    }
    // No recursion, since a chain may be as long as the batch.
    let mut path = vec![(from, edges[from].iter())];
    while let Some((row, rest)) = path.last_mut() {
        match rest.find(|next| !seen[**next]) {
            Some(&next) => {
                seen[next] = true;
                path.push((next, edges[next].iter()));
            }
            None => {
                into.push(*row);
                path.pop();
            }
        }
    }
}

/// Kosaraju's algorithm, whose components come in the order of their needs.
fn in_order(needs: &Needs) -> (Vec<usize>, Vec<usize>) {
    let mut needed_by = vec![Vec::new(); needs.len()];
    for (row, parents) in needs.iter().enumerate() {
        for &parent in parents {
            needed_by[parent].push(row);
        }
    }
    let mut finished = Vec::new();
    let mut seen = vec![false; needs.len()];
    for row in (0..needs.len()).rev() {
        walk(row, &needed_by, &mut seen, &mut finished);
    }
    let mut order = Vec::new();
    let mut cuts = Vec::new();
    seen.fill(false);
    for &row in finished.iter().rev() {
        let start = order.len();
        walk(row, needs, &mut seen, &mut order);
        if order.len() > start {
            order[start..].sort_unstable();
            cuts.push(start);
        }
    }
    (order, cuts)
}

/// The batch's rows with each parent before its children, and the places at which that order may
/// be cut. Rows that refer to each other in a circle have none between them.
pub fn parents_first(writers: &[&Writer], batch: &Batch) -> (Vec<usize>, Vec<usize>) {
    in_order(&needs(writers, batch))
}

#[cfg(test)]
mod tests {
    #[test]
    fn parents_come_first_and_a_circle_stays_together() {
        let needs = vec![vec![3], vec![2], vec![1], vec![1], vec![4], vec![]];
        assert_eq!(
            super::in_order(&needs),
            (vec![1, 2, 3, 0, 4, 5], vec![0, 2, 3, 4, 5])
        );
    }
}
