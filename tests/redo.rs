//! `run --redo`.

use crate::support::*;

fn logging(name: &str, keys: &str) -> String {
    format!("\n[[step]]\nname = '{name}'\n{keys}\nsql = \"INSERT INTO log VALUES ('{name}')\"\n")
}

fn a_step_is_done_again_with_those_that_follow_it(db: &Db) {
    db.with_source(9).run("CREATE TABLE log (step TEXT)");
    let work = copy_step("skip_limit = 1\nprocess = { where = '1 / (id - 4) < 9' }");
    let before = logging("before", "") + &logging("skipped", "") + "[[step]]";
    let after = logging("after", "") + &logging("apart", "after = []");
    let site = Site::new(db, &(work.replacen("[[step]]", &before, 1) + &after));
    site.partwise("run job.toml --redo work")
        .exits(2)
        .says("no run");
    site.partwise("run job.toml --skip skipped").exits(0);
    site.partwise("run job.toml --redo work --skip nothing")
        .exits(2);

    db.run("DELETE FROM copy; DELETE FROM log");
    site.edit("id - 4", "id + 4");
    site.start_failing("run job.toml --redo work", "before-redo=return(kill)")
        .wait();
    site.partwise("run job.toml --redo work")
        .exits(0)
        .says("step work is done again; the 8 rows");
    db.assert_copied_once();
    assert_eq!(db.rows("SELECT * FROM log"), ["after"]);
    assert_eq!(
        (site.list("status").len(), site.list("rejects 1").len()),
        (1, 0)
    );

    site.edit("after = []", "after = ['after']");
    site.partwise("run job.toml --redo after").exits(0);
    assert_eq!(
        db.rows("SELECT * FROM log ORDER BY 1"),
        ["after", "after", "apart"]
    );
}
on_each_database!(a_step_is_done_again_with_those_that_follow_it);

#[test]
fn a_file_is_downloaded_anew_under_a_new_key() {
    let db = Db::new(Kind::Sqlite);
    let service = Service::start(|_, earlier| Reply::new(200, "", earlier.to_string()));
    let download = format!(
        "process.download = {{ url = '{}', to = 'in/{{id}}' }}",
        service.url
    );
    let site = Site::new(db.with_source(1), &copy_step(&download));
    site.run();
    let first = site.read("in/1");
    site.partwise("run job.toml --redo work").exits(0);
    assert_ne!(site.read("in/1"), first);
    let requests = service.requests();
    assert_ne!(
        requests[0].headers["idempotency-key"],
        requests[1].headers["idempotency-key"]
    );
}
