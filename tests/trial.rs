//! `partwise try` shows what a run would write, and writes nothing.

use serde_json::json;

use crate::support::*;

fn it_shows_each_writers_rows_and_the_rejects(db: &Db) {
    db.with_source(100)
        .run("CREATE TABLE total (ids BIGINT); CREATE TABLE small (id INTEGER)");
    let job = step(
        "set = { least = 'SELECT min(id) FROM source' }
         [[step]]\nname = 'load'\nread = { table = 'source' }
         process = [{ where = 'id > :least' }, { select = ['id * 2 + CASE id WHEN 5 THEN 0.5 ELSE 0 END AS id', '6 / (id - 3) AS n'] }]
         write = [{ table = 'copy', if = 'n > 0' }, { table = 'small' },
                  { table = 'total', if = 'n < 99', aggregate = { ids = 'sum(id)' } }]",
    );
    let site = Site::new(db, &job);
    let tried = &site.list("try job.toml --rows 5")[0];
    assert_eq!(
        ["read", "filtered", "rejected"].map(|it| &tried[it]),
        [5, 1, 2]
    );
    assert_eq!(
        tried["writers"][0],
        json!({ "to": "table copy", "rows": [{ "id": 8, "n": 6 }] })
    );
    assert_eq!(tried["writers"][1]["rows"].as_array().unwrap().len(), 2);
    assert_eq!(tried["writers"][2]["rows"], json!([{ "ids": 12 }]));
    assert_eq!(tried["rejects"][0]["place"], "id = 3");
    assert_eq!(tried["rejects"][1]["place"], "id = 5");
    site.partwise("try job.toml --step load")
        .exits(0)
        .says("20 read")
        .says("division by zero");
    site.partwise("try job.toml --step work")
        .exits(2)
        .says("the choices are load");

    assert_eq!(db.count("copy") + db.count("total"), 0);
    assert!(
        db.session()
            .try_rows("SELECT * FROM partwise_checkpoint")
            .is_err()
    );
    assert_eq!(site.path("").read_dir().unwrap().count(), 1);
}
on_each_database!(it_shows_each_writers_rows_and_the_rejects);

#[test]
fn it_runs_programs_but_calls_nothing_unless_it_is_told_to() {
    let service = Service::start(|_, _| Reply::new(200, "", "{\"rate\": 7}"));
    let site = Site::empty();
    site.write("in.csv", "name\nada\nbo\ncy\n");
    site.write(
        "job.toml",
        format!(
            "[[step]]\nname = 'work'\nread = {{ files = 'in.csv' }}\nwrite = {{ file = 'out.csv' }}
             process = [{{ exec = ['sed', '-u', 's/ada/Ada/'] }},
                        {{ http = {{ url = '{}', into = {{ rate = '/rate' }} }} }}]",
            service.url
        ),
    );
    let tried = &site.list("try job.toml --rows 2")[0];
    assert_eq!(tried["stopped_before"], "http");
    assert_eq!(
        tried["writers"][0]["rows"],
        json!([{ "name": "Ada" }, { "name": "bo" }])
    );
    assert!(service.requests().is_empty());

    let tried = &site.list("try job.toml --rows 2 --call")[0];
    assert_eq!(
        tried["writers"][0]["rows"][0],
        json!({ "name": "Ada", "rate": 7 })
    );
    assert_eq!(service.requests().len(), 2);
    assert!(!site.path("out.csv").exists());
}
