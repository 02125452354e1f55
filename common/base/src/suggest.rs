//! Advice for a name that is misspelled.

const MOST_CHOICES: usize = 30;

/// The nearest known name, or all of them if none is near.
pub fn suggest(unknown: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    let nearness = |name: &str| strsim::jaro_winkler(&unknown.to_lowercase(), &name.to_lowercase());
    match known
        .iter()
        .max_by(|a, b| nearness(a).total_cmp(&nearness(b)))
    {
        Some(name) if nearness(name) > 0.75 || strsim::osa_distance(unknown, name) == 1 => {
            format!("did you mean `{name}`?")
        }
        Some(_) => format!(
            "the choices are {}",
            known[..known.len().min(MOST_CHOICES)].join(", ")
        ),
        None => "there is none to choose from".into(),
    }
}
