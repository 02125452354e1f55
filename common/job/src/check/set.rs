//! The checks of `set`, and the parameters that it gives to later steps.

use indexmap::IndexMap;

use super::{At, Checked};
use crate::Type;
use crate::keys::{JobKeys, Param};

pub(super) fn check_names(
    job: &JobKeys,
    position: usize,
    queries: &IndexMap<String, String>,
    at: &At,
) -> Checked {
    at.refuse_if(queries.is_empty(), "`set` names no value")?;
    let earlier_sets = || job.steps[..position].iter().flat_map(|step| &step.set);
    for name in queries.keys() {
        let is_word = name.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && name.chars().all(|it| it.is_alphanumeric() || it == '_');
        at.key(name).refuse_if(
            !is_word,
            "a value's name is a word of letters, digits and underscores",
        )?;
        let is_taken = name == "range"
            || job.params.contains_key(name)
            || earlier_sets().any(|set| set.contains_key(name));
        at.key(name).refuse_if(
            is_taken,
            format!("the name `{name}` is taken, and has one value in a run; choose another"),
        )?;
    }
    Ok(())
}

/// The job's parameters, and the values of the `set` steps that a step follows. Those count as
/// text here, which passes for any type.
pub(super) fn parameters_of(job: &JobKeys, position: usize) -> IndexMap<String, Param> {
    let mut parameters = job.params.clone();
    if job.steps.iter().all(|step| step.set.is_none()) {
        return parameters;
    }
    let mut is_seen = vec![false; job.steps.len()];
    let mut unvisited = job.after(position);
    while let Some(earlier) = unvisited.pop() {
        if std::mem::replace(&mut is_seen[earlier], true) {
            continue;
        }
        unvisited.extend(job.after(earlier));
        for (name, _) in job.steps[earlier].set.iter().flatten() {
            let unknown = Param {
                kind: Type::Text,
                default: None,
                each: None,
            };
            parameters.insert(name.clone(), unknown);
        }
    }
    parameters
}
