//! `exec`, `command`, and programs built on the library.

use rustix::process::{Pid, test_kill_process};

use crate::support::*;

fn through(db: &Db, script: &str, keys: &str) -> Site {
    let site = Site::new(
        db,
        &step(&format!(
            "read = {{ table = \"source\" }}\n{keys}\n\
             process = {{ exec = [\"python3\", \"-u\", \"p.py\"] }}\nwrite = {{ table = \"copy\" }}"
        )),
    );
    site.write("p.py", format!("import json, os, sys, time\n{script}"));
    site
}

#[test]
fn rows_are_pipelined_past_full_pipes() {
    let db = Db::new(Kind::Postgres);
    let script = "for line in sys.stdin:\n row = json.loads(line); print('noise' * 20, \
        file=sys.stderr)\n \
                  print(json.dumps(None if row['id'] == 1 else {'$error': 'no'} if row['id'] == 2 \
                  else {**row, 'n': 5, 'pad': 'x' * 99}))";
    let done = through(
        db.with_source(8000),
        script,
        "partition = { count = 1 }\nchunk = 8000\nskip_limit = 1",
    )
    .run();
    assert_eq!(
        [&done["filtered"], &done["rejected"], &done["written"]],
        [1, 1, 7998]
    );
    assert_eq!(db.count("copy WHERE n = 5"), 7998);
}

#[test]
fn a_child_that_dies_hangs_or_talks_nonsense_is_named_with_its_stderr() {
    let db = Db::new(Kind::Sqlite);
    db.with_source(3);
    for (script, keys, words) in [
        ("sys.exit(7)", "attempts = 1", "exit status: 7"),
        ("print('hello'); time.sleep(99)", "", "answered \"hello\""),
        (
            "input(); sys.stdout.write('null\\n' * 9); time.sleep(99)",
            "",
            "more lines",
        ),
        (
            "for n, line in enumerate(sys.stdin):\n time.sleep(0.005); print(line * (1 + (n == \
             0)), end='')",
            "",
            "more lines",
        ),
        ("time.sleep(999)", "timeout = \"5s\"", "to answer"),
    ] {
        let script = format!("print('my last words', file=sys.stderr)\n{script}");
        through(
            &db,
            &script,
            &format!("partition = {{ count = 1 }}\nskip_limit = 9\n{keys}"),
        )
        .refuses(1, words)
        .says("my last words");
    }
    assert_eq!(db.count("copy"), 0);
}

#[test]
fn no_child_outlives_its_worker() {
    let db = Db::new(Kind::Sqlite);
    let site = through(
        db.with_source(1),
        "open('new', 'w').write(str(os.getpid())); os.rename('new', 'pid'); time.sleep(999)",
        "",
    );
    let run = site.start("run job.toml");
    until("the child", || site.path("pid").exists());
    let pid: i32 = site.read("pid").parse().unwrap();
    drop(run);
    let is_zombie = || {
        std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") Z "))
    };
    until("the child's end", || {
        test_kill_process(Pid::from_raw(pid).unwrap()).is_err() || is_zombie()
    });
}

#[test]
fn a_command_gets_no_shell_and_one_try() {
    let site = Site::empty();
    let script = "import sys; print('out'); open('log', 'a').write(sys.argv[1] + chr(10)); \
        sys.exit('it broke')";
    site.write(
        "job.toml",
        format!(
            "[params]\nx = {{}}\n[[step]]\nname = \"c\"\n\
        command = [\"python3\", \"-c\", \"{script}\", \"<{{x}}>\"]"
        ),
    );
    assert_eq!(
        site.partwise("run job.toml --json -p x=$(id);*")
            .exits(1)
            .says("it broke")
            .json()["state"],
        "failed"
    );
    assert_eq!(site.read("log"), "<$(id);*>\n");
    site.edit("name = \"c\"", "name = \"c\"\nattempts = 2");
    site.partwise("run job.toml -p x=$(id);*").exits(1);
    assert_eq!(site.read("log").lines().count(), 3);
}

#[test]
fn the_rust_example_hears_events_and_its_panic_fails_only_the_partition() {
    let db = Db::new(Kind::Postgres);
    let mut site = Site::new(&db, include_str!("../examples/rust-processor/job.toml"))
        .with("APP_DATABASE_URL", &db.url);
    site.refuses(2, "registers no processor `per-item`");
    site.program = site.program.with_file_name("examples/rust-processor");
    let outcome = site.partwise("run job.toml").exits(0);
    [
        "run 1 is running",
        "step price is completed",
        "price #1 is completed",
        "rejected id = 3",
        "run 1 is completed",
    ]
    .iter()
    .fold(outcome, |outcome, words| outcome.says(words));
    assert_eq!(db.rows("TABLE unit_price ORDER BY id"), ["1|300", "4|250"]);

    let site = site.clustered();
    let mut worker = site.worker();
    site.edit("(4, 500, 2)", "(4, 500, 0)");
    site.refuses(1, "panicked: attempt to divide by zero");
    db.run("UPDATE orders SET items = 5 WHERE id = 4");
    site.run();
    assert!(worker.is_alive());
}

#[test]
fn a_column_that_an_answer_lacks_is_left_as_it_is() {
    let db = Db::new(Kind::Sqlite);
    db.with_source(5)
        .run("INSERT INTO copy SELECT id, 7 FROM source");
    let site = through(
        &db,
        "for line in sys.stdin:\n id = json.loads(line)['id']; print(json.dumps({'id': id, 'n': \
         1} if id == 3 else {'id': id}))",
        "",
    );
    site.edit("\"copy\"", "\"copy\", mode = \"update\", key = \"id\"");
    site.run();
    assert_eq!(db.one("SELECT group_concat(n, '') FROM copy"), "77177");
}
