//! The checks of `[[notify]]` and `stalled_after`.

use partwise_base::suggest;
use url::Url;

use super::{At, Checked};
use crate::keys::{JobKeys, NotifyKeys, listed};
use crate::notify::{FACTS, Occasion, texts_in};
use crate::{Span, Template};

/// The key under which the `toml` crate passes a date on.
const TOML_DATE: &str = "$__toml_private_datetime";

pub(super) fn check_stalled_after(span: Option<Span>, at: &At) -> Checked {
    let is_too_short = span.is_some_and(|span| span.0.as_secs() < 1);
    at.key("stalled_after")
        .refuse_if(is_too_short, "`stalled_after` is at least 1s")
}

pub(super) fn check_notify(job: &JobKeys, notify: &NotifyKeys, at: &At) -> Checked {
    check_occasions(notify, at)?;
    check_stalled_after(notify.stalled_after, at)?;
    check_url(&notify.url, &at.key("url"))?;
    check_placeholders(job, &notify.url, &at.key("url"))?;
    for (name, value) in &notify.headers {
        let at = at.key("headers").key(name);
        let is_in_a_name = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
        let is_a_name = !name.is_empty() && name.chars().all(is_in_a_name);
        at.refuse_if(!is_a_name, format!("{name:?} is not a header's name"))?;
        check_placeholders(job, value, &at)?;
    }
    let Some(mut json) = notify.json.clone() else {
        return Ok(());
    };
    let at = at.key("json");
    at.refuse_if(
        !json.is_object() && !json.is_array(),
        "`json` is a table, as in json = { text = \"{job} is {state}: {error}\" }",
    )?;
    for (pointer, text) in texts_in(&mut json) {
        let cause = "JSON has no dates; put it in quotes";
        at.refuse_if(pointer.ends_with(TOML_DATE), cause)?;
        check_placeholders(job, text, &at)?;
    }
    Ok(())
}

fn check_occasions(notify: &NotifyKeys, at: &At) -> Checked {
    let words = listed(&notify.on);
    at.key("on").refuse_if(
        notify.on.is_some() && words.is_empty(),
        "`on` is empty, so nobody would be told; leave it out for \"failed\"",
    )?;
    if let Some(word) = words.iter().find(|it| Occasion::from_word(it).is_err()) {
        let advice = suggest(word, Occasion::ALL.iter().map(|it| it.word()));
        let cause = format!("unknown word `{word}`; {advice}");
        return Err(at.key("on").fault(cause));
    }
    let wants_stalls = words.iter().any(|word| word == Occasion::Stalled.word());
    at.key("stalled_after").refuse_if(
        notify.stalled_after.is_some() && !wants_stalls,
        "`stalled_after` has no effect here; add \"stalled\" to `on`",
    )
}

/// A fact or a parameter has no say in who is told.
fn check_url(url: &str, at: &At) -> Checked {
    let before_names = match Template::parse(url).names().next() {
        Some(name) => url.split(&format!("{{{name}}}")).next().unwrap_or(url),
        None => url,
    };
    let after_scheme = before_names.split("://").last().unwrap_or_default();
    let is_past_the_host = before_names == url || after_scheme.contains(['/', '?']);
    at.refuse_if(
        !is_past_the_host,
        "a {name} may stand only in the url's path or query; for a variable, write ${NAME}",
    )?;
    let is_web = |url: Url| matches!(url.scheme(), "http" | "https");
    at.refuse_if(
        !url.contains("${") && !Url::parse(url).is_ok_and(is_web),
        "the url is not an http:// or https:// URL",
    )
}

fn check_placeholders(job: &JobKeys, text: &str, at: &At) -> Checked {
    let known = || {
        FACTS
            .into_iter()
            .chain(job.params.keys().map(String::as_str))
    };
    let template = Template::parse(text);
    let mut names = template.names();
    let Some(name) = names.find(|name| known().all(|other| other != *name)) else {
        return Ok(());
    };
    let advice = suggest(name, known());
    Err(at.fault(format!("a notification has no {{{name}}}; {advice}")))
}
