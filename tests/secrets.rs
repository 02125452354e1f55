//! Secrets are withheld by where they stand, and nothing else is.

use crate::support::*;

const SECRET: &str = "Zq81xLm0";

#[test]
fn a_secret_is_used_and_not_stored_wherever_it_stands() {
    let service = Service::start(|_, _| Reply::status(200));
    let base = &service.url;
    let with_user = base.replace("://", &format!("://{SECRET}@"));
    let login = format!("postgres://app:{SECRET}@db/app");
    let check = format!(
        "case $1 in *{}*) echo $1 >&2;; *) exit 1;; esac",
        &SECRET[1..]
    );
    let http =
        |keys: &str| format!("read = {{ table = 'source' }}\nprocess = {{ http = {{ {keys} }} }}");
    let jobs = [
        http(&format!("url = '{base}/a?key={SECRET}'")),
        http(&format!("url = '{base}/a?id={{id}}&sig={SECRET}'")),
        http(&format!("url = '{base}/hooks/{SECRET}{SECRET}{SECRET}'")),
        http(&format!("url = '{with_user}/a'")),
        http(&format!(
            "url = '{base}/a', headers = {{ X-Tenant-Pass = '{SECRET}' }}"
        )),
        http(&format!(
            "url = '{base}/a', headers = {{ X-Auth-Key = '{SECRET}-{{id}}' }}"
        )),
        format!("command = ['sh', '-c', '{check}', 'sh', '{login}']"),
        format!("command = ['sh', '-c', '{check}; exit 1', 'sh', '--db={login}']"),
        format!(
            "read = {{ table = 'source' }}\nprocess = {{ exec = ['sh', '-c', '{check}; cat', 'sh', '{login}'] }}"
        ),
    ];
    let db = Db::new(Kind::Sqlite);
    db.with_source(1);
    for job in jobs {
        let site = Site::new(&db, &step(&job)).with_postgres_store();
        site.partwise("schedule add job.toml @yearly").exits(0);
        site.partwise("run job.toml")
            .exits(job.contains("; exit 1'").into())
            .hides(SECRET);
        for table in ["run", "step", "partition", "schedule"] {
            let stored = site.store().one(&format!("TABLE partwise_{table}"));
            assert!(!stored.contains(SECRET), "{stored}");
        }
    }
    assert_eq!(service.requests().len(), 6);
}

#[test]
fn a_url_with_nothing_to_hide_needs_no_job_file() {
    let service = Service::start(|_, _| Reply::status(200));
    let http = format!(
        "url = '{}/a?format=geojson&id={{id}}', headers = {{ Accept = 'application/json' }}",
        service.url
    );
    let db = Db::new(Kind::Sqlite);
    let job = format!("read = {{ table = 'source' }}\nprocess = {{ http = {{ {http} }} }}");
    let site = Site::new(db.with_source(1), &step(&job));
    site.partwise("run job.toml --detach").exits(0);
    std::fs::remove_file(site.path("job.toml")).unwrap();
    site.partwise("resume 1").exits(0);
}

#[test]
fn advice_has_the_true_names_whatever_the_variables_hold() {
    for db in [Kind::Postgres, Kind::MySql].map(Db::new) {
        let url = db
            .with_source(5)
            .account("SELECT, INSERT", &["source", "copy"]);
        let user = db.name.replace("partwise_test", "u");
        let template = url.replace(&user, "${DB_USER}") + "#${OWNER}${TOPIC}";
        let site = Site::new(&db, &copy_step("").replace("${APP_URL}", &template))
            .with("DB_USER", &user)
            .with("OWNER", "partwise")
            .with("TOPIC", "checkpoint");
        let refused = site.refuses(1, "administrator").hides("${").json();
        db.run(refused["error"].as_str().unwrap().lines().last().unwrap());
        site.run();
        db.assert_copied_once();
    }
}
