//! A step that hears an error after a commit has taken effect, or just before, goes on by itself.

use super::*;

/// Runs from twelve rows into an empty `twin` in another database, with one error at each point.
fn run_through(from: &Db, read: &str, write: &str, points: &[&str]) -> serde_json::Value {
    let to = Db::new(from.kind);
    let read = format!("table = 'source'{read}");
    let write = format!("table = 'twin', create = true{write}");
    let site = across(from, &to, "chunk = 4\nattempts = 9", &read, &write);
    let failpoints = points.iter().map(|it| format!("{it}=1*return(outage)"));
    let failpoints = failpoints.collect::<Vec<_>>().join(";");
    let run = site.start_failing("run job.toml --json", &failpoints);
    let outcome = points.iter().fold(run.wait().exits(0), |outcome, point| {
        outcome.says(&format!("reached failpoint {point}"))
    });
    assert_eq!(to.one("SELECT count(*), sum(id) FROM twin"), "12|78");
    outcome.json()["steps"][0].clone()
}

fn no_protocol_loses_or_repeats_a_row(from: &Db) {
    from.with_source(12);
    for (read, write, points) in [
        ("", "", ["before-create", "after-create", "after-commit"]),
        (
            ", since = 'id'",
            "",
            ["before-mark", "after-mark", "after-commit"],
        ),
        (
            "",
            ", mode = 'replace', all = true",
            ["after-blob", "while-replacing", "after-commit"],
        ),
        (
            "",
            ", mode = 'mirror'",
            ["after-write", "after-sweep", "after-commit"],
        ),
        (
            ", delete = true",
            "",
            [
                "before-source-commit",
                "after-withdrawal",
                "after-source-commit",
            ],
        ),
    ] {
        let step = run_through(from, read, write, &points);
        assert_eq!(counts(&step), [12, 0, 0, 12], "{read}{write}");
    }
    assert_eq!(from.count("source"), 0);
}
on_each_database!(no_protocol_loses_or_repeats_a_row);
