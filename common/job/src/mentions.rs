//! Where a job's keys use a parameter.

use serde_json::Value;

fn mentions(text: &str, name: &str) -> bool {
    let is_in_a_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    // Two colons are a cast.
    let is_the_parameter = |(at, found): (usize, &str)| {
        !text[..at].ends_with(':') && !text[at + found.len()..].starts_with(is_in_a_word)
    };
    text.contains(&format!("{{{name}}}"))
        || text
            .match_indices(&format!(":{name}"))
            .any(is_the_parameter)
}

/// The innermost key of each text that has `{name}` or `:name`.
pub fn keys_with(keys: &Value, name: &str) -> Vec<String> {
    let mut found = Vec::new();
    let mut unseen = vec![("", keys)];
    while let Some((key, value)) = unseen.pop() {
        match value {
            Value::String(text) if mentions(text, name) => found.push(key.into()),
            Value::Array(items) => unseen.extend(items.iter().map(|item| (key, item))),
            Value::Object(inner) => unseen.extend(inner.iter().map(|(key, it)| (key.as_str(), it))),
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cast_or_a_longer_name_is_no_mention() {
        let keys = serde_json::json!({ "select": ["a::date", ":dates"], "write": [{ "if": "b < :date" }] });
        assert_eq!(super::keys_with(&keys, "date"), ["if"]);
    }
}
