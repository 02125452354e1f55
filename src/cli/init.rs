//! `partwise init`: the files of examples/, carried in the binary.

use std::path::Path;

use partwise_base::{Context, Result, bail, suggest};

use super::output::{print, table};

macro_rules! examples {
    ($($name:literal $(+ $script:literal)* $(& $shared:literal)*),+) => {
        &[$(&[
            (concat!($name, ".toml"), include_str!(concat!("../../examples/", $name, ".toml"))),
            $(($script, include_str!(concat!("../../examples/", $script))),)*
            $(($shared, include_str!(concat!("../../", $shared))),)*
        ]),+]
    };
}

/// Each is a job file, then with `+` the files of examples/ that it uses, and with `&` those from
/// the top of the repository. The first is the default.
const EXAMPLES: &[&[(&str, &str)]] = examples![
    "access-log",
    "monthly-load" + "library_server.py",
    "nightly-cleanup" + "make_nas.py",
    "second-database",
    "notifications" + "notify_server.py",
    "backfill",
    "python-enrich" + "enrich.py",
    "export",
    "settlement",
    "spring-processor"
        + "spring-processor/pom.xml"
        + "spring-processor/src/main/java/example/Main.java"
        + "spring-processor/src/main/java/example/TaxProcessor.java"
        & "sdk/java/pom.xml"
        & "sdk/java/src/main/java/io/partwise/Answers.java"
        & "sdk/java/src/main/java/io/partwise/Batch.java"
        & "sdk/java/src/main/java/io/partwise/ItemReader.java"
        & "sdk/java/src/main/java/io/partwise/ItemWriter.java"
        & "sdk/java/src/main/java/io/partwise/Partwise.java"
        & "sdk/java/src/main/java/io/partwise/Property.java"
        & "sdk/java/src/main/java/io/partwise/Requests.java"
        & "sdk/java/src/main/java/io/partwise/Times.java"
        & "sdk/java/src/main/java/io/partwise/UnfitValue.java"
        & "sdk/java/src/main/java/io/partwise/Values.java"
];

fn name<'a>(files: &[(&'a str, &str)]) -> &'a str {
    files[0].0.trim_end_matches(".toml")
}

pub fn init(example: Option<&str>, list: bool) -> Result<()> {
    if list {
        let row = |files: &&[(&str, &str)]| {
            vec![
                name(files).into(),
                files[0]
                    .1
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .trim_start_matches("# ")
                    .into(),
            ]
        };
        print(table(
            &["example", "what it shows"],
            EXAMPLES.iter().map(row).collect(),
        ));
        return Ok(());
    }
    let wanted = example
        .unwrap_or(name(EXAMPLES[0]))
        .trim_end_matches(".toml");
    let Some(files) = EXAMPLES.iter().find(|files| name(files) == wanted) else {
        bail!(
            Usage,
            "there is no example `{wanted}`; {}",
            suggest(wanted, EXAMPLES.iter().map(|files| name(files)))
        );
    };
    if let Some((file, _)) = files.iter().find(|(file, _)| Path::new(file).exists()) {
        bail!(
            Usage,
            "{file} is here already; move it away, or use another folder"
        );
    }
    for (file, text) in *files {
        if let Some(folder) = Path::new(file).parent() {
            std::fs::create_dir_all(folder).at(|| file)?;
        }
        std::fs::write(file, text).at(|| file)?;
        print(format!("wrote {file}"));
    }
    files[0]
        .1
        .lines()
        .filter_map(|line| line.strip_prefix("#   $ "))
        .for_each(|command| print(format!("next: {command}")));
    Ok(())
}
