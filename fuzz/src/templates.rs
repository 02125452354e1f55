//! `{name}` in URLs, paths and headers. The input is a template, a line feed, and a value.

use partwise_data::{Cell, Value};
use partwise_job::{Params, Template, TemplatePlace, database_url};

const PLACES: [TemplatePlace; 6] = [
    TemplatePlace::Url,
    TemplatePlace::Path,
    TemplatePlace::ConfinedPath,
    TemplatePlace::Pattern,
    TemplatePlace::Header,
    TemplatePlace::Argument,
];

/// The characters that a value must not add in a place, since they would end its part.
fn structure(place: TemplatePlace, text: &str) -> String {
    let is_structure = |letter: &char| match place {
        TemplatePlace::Url => "/?#&=@:\\".contains(*letter),
        TemplatePlace::Path => *letter == '/',
        TemplatePlace::Header => letter.is_control(),
        _ => *letter == '\0',
    };
    text.chars().filter(is_structure).collect()
}

fn server_of(text: &str, value: &str) -> Option<String> {
    let params = Params([("name".into(), Value::Text(value.into()))].into());
    let url = url::Url::parse(&database_url(text, &params).ok()?).ok()?;
    let is_a_server = matches!(url.scheme(), "postgres" | "mysql");
    is_a_server.then(|| format!("{} {:?}", url.authority(), url.query()))
}

pub fn check(input: &[u8]) -> bool {
    let parts = str::from_utf8(input).map(|text| text.split_once('\n'));
    let Ok(Some((text, value))) = parts else {
        return false;
    };
    if let (Some(server), Some(usual)) = (server_of(text, value), server_of(text, "a")) {
        assert_eq!(server, usual, "the value has chosen the server");
    }
    let template = Template::parse(text);
    let fill = |place, value| template.fill(place, |_| Some(Cell::Text(value)));
    for place in PLACES {
        // One placeholder alone is taken as it is.
        if let (Ok(filled), false) = (fill(place, value), template.is_whole()) {
            let usual = fill(place, "a").expect("a harmless value");
            assert_eq!(structure(place, &filled), structure(place, &usual));
        }
    }
    template.names().next().is_some()
}
