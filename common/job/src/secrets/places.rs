//! Where a secret can stand. Whatever a job spells out there counts as one, unless it is known to
//! be harmless: no list could have every name that a secret goes by.

use std::sync::LazyLock;

use partwise_base::environment::{self, WITHHELD};
use partwise_base::urls;
use regex::{Captures, Regex};
use url::{Position, Url};

/// Stands for a variable or a column while a text is looked at. It is valid in every part of a URL.
const FILLED_IN: &str = "000000000000000001";
/// A value this short, such as `v2` or `json`, guards nothing.
const LONGEST_HARMLESS: usize = 5;
/// A part of a path this long, with letters and digits, is taken for a token, as a webhook has.
const SHORTEST_TOKEN: usize = 20;

/// In lower case, with `_` for `-`.
const HARMLESS_OPTIONS: &str = "application_name cache charset collation dbname host hostaddr \
    immutable mode options port socket ssl_ca ssl_cert ssl_key ssl_mode sslca sslcert sslkey sslmode \
    sslrootcert statement_cache_capacity time_zone timezone user vfs \
    applicationname channel_binding characterencoding currentschema pool_mode schema search_path \
    serversslcert servertimezone sslfactory target_session_attrs targetservertype \
    api_version date expand fields format from include lang language limit locale offset order \
    page page_size per_page size sort to type version";
const HARMLESS_HEADERS: &str = "accept accept_charset accept_encoding accept_language \
    cache_control connection content_language content_type idempotency_key prefer user_agent";

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(r"{}|\{{\w+\}}", environment::VARIABLE)).expect("a fixed pattern")
});

/// For what has no fixed places: a program's arguments, and a line that is about to be shown.
pub(crate) fn names_a_secret(text: &str) -> bool {
    const WORDS: &[&str] = &[
        "auth",
        "cookie",
        "credential",
        "passw",
        "pwd",
        "secret",
        "token",
        "-key",
        "_key",
        "apikey",
    ];
    let text = text.to_lowercase();
    WORDS.iter().any(|word| text.contains(word))
}

fn is_listed(list: &str, name: &str) -> bool {
    let name = name.to_lowercase().replace('-', "_");
    list.split_whitespace().any(|listed| listed == name)
}

/// A variable's default is in the file too, so only a variable without one keeps a secret out.
fn as_spelled(template: &str) -> String {
    let default = |found: &Captures<'_>| {
        found
            .name("default")
            .map_or(FILLED_IN, |it| it.as_str())
            .to_owned()
    };
    PLACEHOLDER.replace_all(template, default).into_owned()
}

/// Whether a value is more than its placeholders and a short word, as in `Bearer ${TOKEN}`.
fn is_spelled_out(value: &str, name: &str) -> bool {
    const LONGEST_PREFIX: usize = "Bearer ".len();
    match value.contains(FILLED_IN) {
        true => value
            .split(FILLED_IN)
            .any(|piece| piece.len() > LONGEST_PREFIX),
        false => value.len() > LONGEST_HARMLESS || names_a_secret(name) || name == "key",
    }
}

/// The pieces of a URL that may be secret, each with enough around it to be told from other text.
pub(super) fn in_url(template: &str) -> Vec<String> {
    let text = as_spelled(template);
    // A variable may stand for the scheme and the server.
    let first = urls::one_for_each_host(urls::after_jdbc(&text).unwrap_or(&text)).remove(0);
    let relative = || Url::parse("relative:///")?.join(&first);
    let Ok(url) = Url::parse(&first).or_else(|_| relative()) else {
        return Vec::from_iter(text.contains(['@', '?']).then_some(text));
    };
    // A bare `/`, `?` or `#` in a password makes its start pass for a port or a path.
    let rest = &url[Position::BeforePort..];
    if rest.contains('@') && (url.port().is_some() || rest.contains(':')) {
        return vec![text];
    }
    let mut secrets = Vec::new();
    if let Some(password) = url.password().filter(|it| !it.starts_with(FILLED_IN)) {
        secrets.push(format!(":{password}@"));
        secrets.extend(is_token_like(password).then(|| password.into()));
    }
    let is_web = !["postgres", "postgresql", "mysql", "mariadb", "sqlite"].contains(&url.scheme());
    // With no password, the user of a web address is a token.
    let user = url.username();
    if is_web
        && !user.is_empty()
        && !user.contains(FILLED_IN)
        && url.password().is_none_or(str::is_empty)
    {
        secrets.push(user.into());
    }
    let parts = url
        .path()
        .split('/')
        .filter(|part| !part.contains(FILLED_IN));
    let tokens = parts.filter(|part| is_web && part.len() >= SHORTEST_TOKEN && is_token_like(part));
    secrets.extend(
        tokens
            .filter(|part| !part.contains(['.', '%']))
            .map(String::from),
    );
    for option in url.query().into_iter().flat_map(|query| query.split('&')) {
        let (name, value) = option.split_once('=').unwrap_or(("", option));
        if !is_listed(HARMLESS_OPTIONS, name) && is_spelled_out(value, name) {
            secrets.push(option.into());
            secrets.extend(is_token_like(value).then(|| value.into()));
        }
    }
    secrets
}

/// A webhook's path is often all the proof that its service asks for, however it is spelled. But a
/// long word there may be the job's name too, so only the whole address is taken out of messages.
pub(super) fn in_webhook(template: &str) -> Vec<String> {
    const SHORTEST_PART: usize = 16;
    let text = as_spelled(template);
    let after_scheme = text.split_once("://").map_or(&*text, |(_, rest)| rest);
    let mut parts = after_scheme.split(['/', '?']).skip(1);
    let has_a_long_part = parts.any(|part| part.replace(FILLED_IN, "").len() >= SHORTEST_PART);
    let mut secrets = in_url(template);
    secrets.extend(has_a_long_part.then(|| after_scheme.to_owned()));
    secrets
}

/// A text in a JSON body, under a name such as `routing_key`.
pub(super) fn in_field(pointer: &str, template: &str) -> Vec<String> {
    let value = as_spelled(template);
    let name = pointer
        .rsplit('/')
        .next()
        .unwrap_or_default()
        .to_lowercase();
    let is_named = names_a_secret(&name) || name == "key";
    Vec::from_iter((is_named && is_spelled_out(&value, &name)).then_some(value))
}

/// Whether it is unlike any word, so that it can be taken out of messages wherever it stands.
fn is_token_like(text: &str) -> bool {
    text.contains(|letter: char| letter.is_ascii_digit()) && text.contains(char::is_alphabetic)
}

pub(super) fn in_header(name: &str, template: &str) -> Vec<String> {
    let value = as_spelled(template);
    if is_listed(HARMLESS_HEADERS, name) || !is_spelled_out(&value, name) || value == WITHHELD {
        return Vec::new();
    }
    let last_word = value.rsplit(' ').next().filter(|word| is_token_like(word));
    let mut secrets = Vec::from_iter(last_word.map(String::from));
    secrets.push(format!("{name}: {value}"));
    secrets
}

/// Any URL in it, a header after `-H`, a login after `-u`, or the value of a telling option.
pub(super) fn in_argument(template: &str, previous: &str) -> Vec<String> {
    static URL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"[a-zA-Z][a-zA-Z0-9+]*://[^\s'"]+"#).expect("a fixed pattern")
    });
    static SETTING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"([\w-]+)=['"]?([^\s'"&]+)"#).expect("a fixed pattern"));
    static SHORT_OPTION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("^-[a-zA-Z]{0,3}?([Hup])(.*)").expect("a fixed pattern"));
    let text = as_spelled(template);
    let mut secrets: Vec<String> = URL
        .find_iter(&text)
        .flat_map(|url| in_url(url.as_str()))
        .collect();
    for (setting, [name, value]) in SETTING.captures_iter(&text).map(|found| found.extract()) {
        if names_a_secret(name) && is_spelled_out(value, name) {
            secrets.push(setting.into());
        }
    }
    // An argument may be a whole command, as after `sh -c`.
    let words: Vec<&str> = text
        .split_whitespace()
        .map(|word| word.trim_matches(['"', '\'']))
        .collect();
    if !previous.starts_with("-H") && words.len() > 1 {
        for (at, word) in words.iter().enumerate().skip(1) {
            secrets.extend(in_argument(word, words[at - 1]));
        }
    }
    // A short option may have others before it and its value after it, as in `-subob:word`.
    let short = SHORT_OPTION.captures(&text).map(|found| found.extract().1);
    let (option, value) = match short {
        Some([option, value]) if !value.is_empty() => (option, value),
        _ if previous.starts_with("--") => (&previous[2..], &*text),
        _ => (
            previous
                .strip_prefix('-')
                .and_then(|letters| letters.get(letters.len().saturating_sub(1)..))
                .unwrap_or_default(),
            &*text,
        ),
    };
    match (option, value.split_once(':')) {
        // MySQL's clients take a password so.
        ("p", _)
            if text.starts_with("-p") && !value.contains(FILLED_IN) && is_token_like(value) =>
        {
            secrets.push(text)
        }
        ("H" | "header", Some((name, value))) => secrets.extend(in_header(name, value.trim())),
        ("u" | "user", Some((_, password))) if !password.contains(FILLED_IN) => secrets.push(text),
        _ if previous.starts_with('-') && !previous.contains('=') && names_a_secret(previous) => {
            secrets.extend(is_spelled_out(&text, previous).then_some(text))
        }
        _ => {}
    }
    secrets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_wherever_a_url_spells_it() {
        for url in [
            "postgres://app:hunter2@db/app",
            "postgres://app:12/34@db/app",
            "postgres://app:a#b@db/app",
            "postgres://app:${PASSWORD:-hunter2}@db/app",
            "postgres://app:hunter2@${HOST}:${PORT}/app",
            "${URL:-mysql://app:hunter2@db/app}",
            "${SCHEME}://app:hunter2@db/app",
            "${BASE}/rates/{id}?api_key=hunter2",
            "https://host/x?sig=abcdefgh",
            "https://host/x?abcdefgh",
            "https://abcdefgh@host/x",
            "https://host/hooks/T0/a1b2c3d4e5f6g7h8i9j0k1",
            "postgres://db/app?password=hunter%7B2%7D",
            "postgres://app:hunter2@one:1,two:2/app",
            "postgres://app:12,a/b@db/app",
            "jdbc:postgresql://one:1,two:2/app?user=app&password=abc",
            "jdbc:mysql://app:hunter2@db/app",
        ] {
            assert!(!in_url(url).is_empty(), "{url}");
        }
    }

    #[test]
    fn a_variable_or_a_column_is_no_secret() {
        for url in [
            "${APP_URL}",
            "{url}",
            "postgres://app:${PASSWORD}@${HOST}:${PORT}/app",
            "postgres://app@db/app",
            "postgres://app:${PASSWORD}@one:1,two:2/app?target_session_attrs=read-write",
            "jdbc:postgresql://db:1/app?user=app&password=${PASSWORD}&currentSchema=billing",
            "sqlite://my data/app.db",
            "sqlite://${NAME}.db",
            "postgres://app@db/app?sslmode=verify-full&application_name=nightly",
            "https://host/v2/rates.json?format=geojson&q={name}&v=2",
            "https://host/users/a@b?token=${TOKEN}&page_token={next}",
            "https://host/?token=v1-${TOKEN}",
            "http://localhost:{port}/x?token=${TOKEN}",
        ] {
            assert!(in_url(url).is_empty(), "{url}");
        }
    }

    #[test]
    fn an_option_may_be_joined_to_its_value_or_lie_in_a_script() {
        for (previous, argument, is_secret) in [
            ("", "-ubob:hunter2", true),
            ("", "-HAuthorization: hunter2", true),
            ("-su", "bob:hunter2", true),
            ("", "-phunter2", true),
            ("-c", "load --password hunter2", true),
            ("-c", "load --password ${WORD} -p 80", false),
            ("", "-print", false),
            ("-u", "script.py", false),
        ] {
            assert_eq!(
                !in_argument(argument, previous).is_empty(),
                is_secret,
                "{argument}"
            );
        }
    }
}
