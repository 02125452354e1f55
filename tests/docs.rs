//! The manual's job files parse, its links lead somewhere, and its tutorial goes as it says.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> Vec<(PathBuf, String)> {
    let files = [ROOT.into(), Path::new(ROOT).join("docs")]
        .into_iter()
        .flat_map(|folder: PathBuf| folder.read_dir().unwrap());
    let paths = files
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension() == Some("md".as_ref()));
    paths
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

/// Each fenced block's language, the file name that follows that, and its text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| {
        let (title, text) = block.split_once('\n').unwrap();
        let (language, name) = title.split_once(' ').unwrap_or((title, ""));
        (language, name, text)
    })
}

#[test]
fn every_job_file_passes_the_checks() {
    let pages = pages();
    let jobs: Vec<_> = pages
        .iter()
        .flat_map(|(_, page)| blocks(page))
        .filter(|block| block.0 == "toml")
        .collect();
    assert!(jobs.len() > 5);
    for (_, _, job) in jobs {
        let site = Site::empty();
        let database = "[databases]\napp = \"sqlite://app.db\"\n";
        site.write(
            "job.toml",
            [
                job,
                if job.contains("[databases]") {
                    ""
                } else {
                    database
                },
            ]
            .concat(),
        );
        // The values of `each` may come from a database.
        let command = match job.contains("each = {") {
            true => "plan job.toml --offline",
            false => "run job.toml --detach",
        };
        site.partwise(command).exits(0);
    }
}

/// Every key of the JSON Schema, at any depth.
fn keys_in(schema: &serde_json::Value, keys: &mut BTreeSet<String>) {
    let properties = schema.get("properties").and_then(|it| it.as_object());
    keys.extend(properties.into_iter().flat_map(|it| it.keys().cloned()));
    match schema {
        serde_json::Value::Object(members) => members.values().for_each(|it| keys_in(it, keys)),
        serde_json::Value::Array(items) => items.iter().for_each(|it| keys_in(it, keys)),
        _ => {}
    }
}

#[test]
fn every_key_has_an_example() {
    let mut keys = BTreeSet::new();
    keys_in(&Site::empty().partwise("schema").exits(0).json(), &mut keys);
    assert!(keys.len() > 80);
    for (_, page) in pages() {
        for (_, _, job) in blocks(&page).filter(|block| block.0 == "toml") {
            keys.retain(|key| {
                let given = [" ", "\n", "."].map(|before| format!("{before}{key} = "));
                let is_a_table = job.contains(&format!("{key}]"));
                !is_a_table && !given.iter().any(|it| job.contains(it))
            });
        }
    }
    assert!(keys.is_empty(), "{keys:?}");
}

/// As GitHub makes it of a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase();
    let is_kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
    let kept: String = words.chars().filter(is_kept).collect();
    kept.replace(' ', "-")
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    for (path, page) in pages() {
        let links = page.split("](").skip(1);
        let links = links.map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => path.clone(),
                _ => path.with_file_name(file),
            };
            assert!(target.exists(), "{link} in {path:?}");
            if !heading.is_empty() {
                let text = std::fs::read_to_string(target).unwrap();
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                assert!(
                    headings.any(|it| anchor(it) == heading),
                    "{link} in {path:?}"
                );
            }
        }
    }
}

#[test]
fn the_tutorial_goes_as_it_says() {
    follow(include_str!("../docs/tutorial.md"));
}

#[test]
fn the_recipes_go_as_they_say() {
    let recipes = include_str!("../docs/recipes.md").split("\n## ");
    let with_commands: Vec<_> = recipes.filter(|it| it.contains("```console")).collect();
    assert_eq!(with_commands.len(), 12);
    with_commands.into_iter().for_each(follow);
}

/// Writes a page's files and types its commands, which must print what it shows.
fn follow(page: &str) {
    let is_time = |word: &&str| {
        word.strip_suffix('s')
            .is_some_and(|number| number.parse::<f64>().is_ok())
    };
    let words = |line: &str| {
        line.split_whitespace()
            .filter(|word| !is_time(word))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let site = Site::empty();
    let path = format!(
        "{}:{}",
        site.program.parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let site = site.with("PATH", &path);
    for (language, name, text) in blocks(page) {
        if language != "console" {
            site.write(name, text);
            continue;
        }
        for (command, shown) in text[2..]
            .split("\n$ ")
            .map(|part| part.split_once('\n').unwrap_or((part, "")))
        {
            let outcome = Process::start(site.command("sh").args(["-c", command])).wait();
            let outcome = outcome.exits(shown.starts_with("error").into());
            let printed = words(&(outcome.stdout + &outcome.stderr));
            shown.lines().for_each(|line| {
                assert!(
                    printed.contains(&words(line)),
                    "{command}: no {line:?} in {printed}"
                )
            });
        }
    }
}
