//! A run knows which databases it ran against.

use crate::support::*;

const RUN: &str = "run job.toml --key day";

fn another_tenant_is_refused_and_a_new_address_is_not(db: &Db) {
    let other = Db::new(db.kind);
    other.with_source(5);
    let export = step("read = { table = 'source' }\nwrite = { file = 'a.csv' }");
    db.with_source(5);
    let proxy = (db.kind != Kind::Sqlite).then(|| Proxy::to(&db.url));
    let moved = proxy
        .as_ref()
        .map_or(db.url.replace("/app.db", "/./app.db"), |proxy| {
            proxy.url.clone()
        });
    for job in [copy_step(""), export] {
        let site = Site::new(db, &job);
        site.partwise(RUN).exits(0);
        let site = site.with("APP_URL", &other.url);
        site.partwise(RUN)
            .exits(1)
            .says("not the one that run 1")
            .says("--key");
        let site = site.with("APP_URL", &moved);
        site.partwise(RUN).exits(0).says("already completed");
        site.with("APP_URL", &other.url)
            .partwise("run job.toml --key other")
            .exits(0);
    }
    db.assert_copied_once();
    other.assert_copied_once();
}
on_each_database!(another_tenant_is_refused_and_a_new_address_is_not);

#[test]
fn a_restored_target_is_known_by_its_ledger() {
    let [db, restored] = [Kind::Sqlite; 2].map(Db::new);
    let site = Site::new(db.with_source(5), &copy_step(""));
    site.partwise(RUN).exits(0);
    db.run(&format!(
        "VACUUM INTO '{}'",
        restored.url.trim_start_matches("sqlite://")
    ));
    site.with("APP_URL", &restored.url)
        .partwise(RUN)
        .exits(0)
        .says("already completed");
}

#[test]
fn a_run_goes_on_with_another_source_only_when_it_is_named() {
    let [first, second, target] = [Kind::Sqlite; 3].map(Db::new);
    for db in [&first, &second, &target] {
        db.with_source(40);
    }
    let site = between(&first, &target, "table = 'source'", "table = 'copy'");
    site.start_failing("run job.toml", "after-complete=return(kill)")
        .wait();
    let site = site.with("APP_URL", &second.url);
    site.refuses(1, "`partwise resume 1` goes on there");
    site.partwise("resume 1")
        .exits(0)
        .says("began on another database");
    target.assert_copied_once();
}

#[test]
fn a_refused_resume_or_another_coordinator_moves_no_run() {
    let [source, target, other] = [Kind::Sqlite; 3].map(Db::new);
    for db in [&source, &target, &other] {
        db.with_source(40);
    }
    let site = between(&source, &target, "table = 'source'", "table = 'copy'");
    site.write(
        "job.toml",
        site.read("job.toml")
            + "\n[[step]]\nname = 'next'\ndatabase = 'old'\nsql = 'DELETE FROM source'",
    );
    site.start_failing("run job.toml", "after-complete=return(kill)")
        .wait();
    let site = site.with("APP_URL", &other.url);
    let coordinator = site.coordinator();
    site.until_state("failed");
    drop(coordinator);
    let site = site.with("NEW_URL", &other.url);
    site.partwise("resume 1")
        .exits(1)
        .says("not the one that run 1");
    site.with("APP_URL", &source.url)
        .with("NEW_URL", &target.url)
        .run();
    assert_eq!([source.count("source"), other.count("source")], [0, 40]);
}
