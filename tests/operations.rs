//! What an operator uses: plan, prune, schedules, probes, metrics, logs and the autoscaler's view.

use std::process::Stdio;

use crate::support::*;

fn plan_shows_partitions_and_writes_nothing(db: &Db) {
    let later = "[[step]]\nname = \"make\"\nsql = \"CREATE TABLE made (id BIGINT)\"\n[[step]]\n\
        name = \"fill\"\nread = { table = \"source\" }\nwrite = { table = \"made\" }";
    let site = Site::new(
        db.with_source(100),
        &(copy_step("partition = { by = [\"n\", \"id\"], count = 4 }") + later),
    );
    site.partwise("plan job.toml")
        .exits(0)
        .says("4 partitions, about 100 rows")
        .says("has no index")
        .says("unless an earlier step");
    assert_eq!(site.list("plan job.toml")[0]["ranges"][3]["rows"], 25);
    assert!(db.count("copy") == 0 && !site.path(".partwise").exists());
    assert!(["made", "partwise_checkpoint"].iter().all(|table| {
        db.session()
            .try_rows(&format!("SELECT * FROM {table}"))
            .is_err()
    }));
}
on_each_database!(plan_shows_partitions_and_writes_nothing);

#[test]
fn prune_clears_ended_runs_with_their_ledger_rows() {
    let db = Db::new(Kind::Postgres);
    db.with_source(10)
        .run("ALTER TABLE copy ADD CHECK (id < 7)");
    let site = Site::new(&db, &copy_step("chunk = 1\nskip_limit = 1")).with_postgres_store();
    site.refuses(1, "skip_limit");
    site.partwise("run job.toml --key open --detach").exits(0);
    site.partwise("prune --older-than 1h")
        .exits(0)
        .says("removed 0");
    assert!(db.count("partwise_checkpoint") > 0);
    site.partwise("prune --older-than 0s")
        .exits(0)
        .says("removed 1")
        .says("had failed");
    assert_eq!(
        [
            db.count("partwise_checkpoint"),
            site.store().count("partwise_reject"),
            site.store().count("partwise_run")
        ],
        [0, 0, 1]
    );
}

#[test]
fn a_firing_makes_one_run_however_many_coordinators_are_up() {
    for (flag, years) in [("", 1), (" --catch-up", 3)] {
        let db = Db::new(Kind::Postgres);
        let job = step("sql = \"INSERT INTO fired VALUES (:at)\"");
        let job = format!(
            "timezone = \"Asia/Seoul\"\n[params]\nat = {{ type = \"timestamp\", default = \"now\" \
             }}\n{job}"
        );
        let site =
            Site::new(db.run("CREATE TABLE fired (at timestamp)"), &job).with_postgres_store();
        site.partwise("schedule add job.toml never")
            .exits(2)
            .says("not a cron expression");
        site.partwise(&format!("schedule add job.toml @yearly{flag}"))
            .exits(0);
        assert!(
            site.list("schedule list")[0]["next"]
                .as_str()
                .unwrap()
                .ends_with("-12-31T15:00:00Z")
        );
        // As if nothing had been up for three firings.
        site.store().run(
            "UPDATE partwise_schedule SET due = extract(epoch FROM to_timestamp(due \
            / 1000) - interval '3 years') * 1000",
        );
        let _three = [site.coordinator(), site.coordinator(), site.coordinator()];
        until("the runs", || {
            site.store().count("partwise_run WHERE state = 'completed'") == years
        });
        until("the next firing to lie ahead", || {
            site.store()
                .count("partwise_schedule WHERE due > extract(epoch FROM now()) * 1000")
                == 1
        });
        assert_eq!(
            db.one(
                "SELECT count(*), count(DISTINCT at) FROM fired WHERE at = date_trunc('year', at)"
            ),
            format!("{years}|{years}")
        );
        assert_eq!(site.store().count("partwise_run"), years);
        site.partwise("schedule remove 1").exits(0);
        assert!(site.list("schedule list").is_empty());
    }
}

#[test]
fn demand_counts_only_what_a_new_worker_could_run() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(
        db.with_source(100),
        &copy_step("partition = { count = 10 }\nrate = 5"),
    )
    .clustered();
    let _coordinator = site.coordinator();
    let demand = |wanted: &str| {
        until(wanted, || {
            site.store().one("SELECT partitions FROM partwise_demand") == wanted
        })
    };
    demand("0");
    for (command, wanted) in [
        ("run job.toml --detach", "10"),
        ("throttle 1 --max-running 3", "3"),
        ("pause 1", "0"),
        ("resume 1 --detach", "3"),
    ] {
        site.partwise(command).exits(0);
        demand(wanted);
    }
    let _worker = site.worker();
    until("two running partitions", || {
        site.list("partitions 1 --state running").len() == 2
    });
    demand("3");
    site.partwise("throttle 1 --rate 10000").exits(0);
    site.until_state("completed");
    demand("0");
}

#[test]
fn probes_metrics_and_the_page_only_read() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(db.with_source(10), &copy_step("")).clustered();
    let store = Proxy::to(&site.env["PARTWISE_STATE"]);
    let broker = Proxy::to(&site.env["PARTWISE_BROKER"]);
    let site = site
        .with("PARTWISE_STATE", &store.url)
        .with("PARTWISE_BROKER", &broker.url);
    let processes = [
        site.coordinator(),
        site.start("worker --listen 127.0.0.1:0")
            .once_it_says("listening on"),
    ];
    let ports = processes.each_ref().map(|process| {
        process
            .output()
            .rsplit("127.0.0.1:")
            .next()
            .unwrap()
            .lines()
            .next()
            .unwrap()
            .parse()
            .unwrap()
    });
    site.run();
    for (request, words) in [
        ("GET /", "<title>Partwise"),
        ("GET /api/runs/1", "\"written\":10"),
        ("GET /page/runs/1", "\"groups\":[{"),
        ("GET /api/runs/9", "404"),
        ("POST /api/runs/1", "405"),
    ] {
        assert!(
            get(ports[0], request).contains(words),
            "{request}: {}",
            get(ports[0], request)
        );
    }
    let metrics = get(ports[0], "GET /metrics");
    assert!(
        [
            "partwise_runs{state=\"completed\"} 1\n",
            "partwise_runs{state=\"failed\"} 0\n",
            "partwise_worker_slots 2\n"
        ]
        .iter()
        .all(|line| metrics.contains(line)),
        "{metrics}"
    );
    let alerts = include_str!("../deploy/helm/partwise/files/alerts.yaml");
    for name in alerts
        .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .filter(|word| word.starts_with("partwise_"))
    {
        assert!(
            metrics.contains(&format!("# TYPE {name} ")),
            "the alerts use {name}"
        );
    }

    broker.set_down(true);
    until("the worker's trouble", || {
        site.list("workers")[0]["trouble"].is_string()
    });
    let all_answer = |path: &str, status: &str| {
        ports
            .iter()
            .all(|&port| get(port, &format!("GET {path}")).contains(status))
    };
    assert!(all_answer("/healthz", "200 OK") && all_answer("/readyz", "200 OK"));
    store.set_down(true);
    until("not ready", || all_answer("/readyz", "503"));
    assert!(all_answer("/healthz", "200 OK"));

    let port = free_port();
    let _late = site
        .start(&format!("worker --listen 127.0.0.1:{port}"))
        .once_it_says("waiting");
    assert!(
        get(port, "GET /healthz").contains("200 OK") && get(port, "GET /readyz").contains("503")
    );
    store.set_down(false);
    until("ready", || {
        get(port, "GET /readyz").contains("200 OK") && all_answer("/readyz", "200 OK")
    });
    store.go_deaf();
    until("a silent store to count as down", || {
        get(port, "GET /metrics").contains("partwise_store_up 0")
    });
}

#[test]
fn json_logs_say_what_failed_and_where() {
    let db = Db::new(Kind::Sqlite);
    let outcome = Site::new(db.with_source(0), &step("assert = \"SELECT 0\""))
        .partwise("run job.toml --log-format json")
        .exits(1);
    let lines: Vec<serde_json::Value> = outcome
        .stderr
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let failure = lines.iter().find(|line| line["level"] == "ERROR").unwrap();
    assert_eq!(
        ["run", "step", "partition", "attempt"].map(|field| failure[field].to_string()),
        ["1", "\"work\"", "1", "1"]
    );
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let db = Db::new(Kind::Sqlite);
    let site = Site::new(db.with_source(10), &copy_step(""));
    for arguments in [
        "run job.toml",
        "partitions 1",
        "status --watch",
        "completions bash",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut child = site
            .command(&site.program)
            .args(arguments.split(' '))
            .stdout(writer)
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        until("its end", || child.try_wait().unwrap().is_some());
        assert!(child.wait().unwrap().success(), "{arguments}");
    }
}
