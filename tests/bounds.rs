//! Work and memory grow no faster than the job, and nothing is left behind.

use crate::support::*;

const MEGABYTE: u64 = 1 << 20;

fn load(db: &Db, skip_limit: u32) -> Site {
    db.run("CREATE TABLE item (note TEXT, day DATE)");
    let job = format!(
        "read = {{ files = \"in.csv\" }}\nskip_limit = {skip_limit}\nwrite = {{ table = \"item\" }}"
    );
    Site::new(db, &step(&job))
}

fn file(rows: usize, row: &str) -> String {
    format!("note,day\n{}", row.repeat(rows))
}

#[test]
fn bad_rows_that_would_fill_a_batch_are_set_aside() {
    for (rows, width) in [(1, 2_200_000), (20_000, 200)] {
        let db = Db::new(Kind::Sqlite);
        let site = load(&db, rows as u32);
        let bad = format!("{},never\n", "x".repeat(width));
        site.write("in.csv", file(rows, &bad) + "fine,2024-05-01\n");
        let done = site.run();
        assert_eq!([&done["rejected"], &done["written"]], [rows, 1]);
    }
}

#[test]
fn a_file_with_no_row_in_sight_does_not_outlive_a_cancel() {
    use std::io::Write;

    let db = Db::new(Kind::Sqlite);
    let site = load(&db, 0).with("PARTWISE_SLOTS", "1");
    site.edit("in.csv", "in.csv.gz");
    let pack = |text: &str| {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        packer.write_all(text.as_bytes()).unwrap();
        packer.finish().unwrap()
    };
    // Ten billion empty lines.
    let empty_lines = pack(&"\n".repeat(1_000_000)).repeat(10_000);
    site.write(
        "in.csv.gz",
        [pack(&file(1, "fine,2024-05-01\n")), empty_lines].concat(),
    );
    site.write(
        "next.toml",
        "[[step]]\nname = \"next\"\ncommand = [\"touch\", \"ran\"]",
    );
    let _coordinator = site.coordinator();
    site.partwise("run job.toml --detach").exits(0);
    until("a busy slot", || {
        site.list("partitions 1 --state running").len() == 1
    });
    site.partwise("cancel 1").exits(0);
    site.partwise("run next.toml --detach").exits(0);
    until("the slot to be free", || site.path("ran").exists());
}

/// How much the store sends for a job of so many steps, each with the same keys.
fn store_traffic(steps: usize, keys: &str) -> usize {
    let site = Site::empty().with_postgres_store();
    let proxy = Proxy::to(&site.store().url);
    let site = site.with("PARTWISE_STATE", &proxy.url);
    let step = |number| format!("[[step]]\nname = \"s{number}\"\n{keys}\ncommand = [\"true\"]\n");
    site.write("job.toml", (0..steps).map(step).collect::<String>());
    site.run();
    proxy.bytes()
}

#[test]
fn ten_times_the_steps_cost_about_ten_times_as_much() {
    for keys in ["", "after = []"] {
        let few = store_traffic(20, keys);
        let many = store_traffic(200, keys);
        assert!(many < few * 20, "{few} bytes, then {many}, with {keys:?}");
    }
}

#[test]
fn a_replay_does_not_read_its_file_over_and_over() {
    let db = Db::new(Kind::Sqlite);
    let site = load(&db, 20_000).with_postgres_store();
    let note = "x".repeat(500);
    site.write("in.csv", file(20_000, &format!("{note},never\n")));
    site.run();
    site.write("in.csv", file(20_000, &format!("{note},2024-05-01\n")));
    let cost = site.measure("rejects 1 --replay");
    assert_eq!(db.count("item"), 20_000);
    assert!(
        cost.bytes_read < 100 * MEGABYTE,
        "{cost:?} for a file of 10 MB"
    );
}

#[test]
fn an_assertion_keeps_no_rows() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(
        &db,
        &step("assert = \"SELECT repeat('x', 1000) FROM generate_series(1, 300000)\""),
    );
    let cost = site.measure("run job.toml");
    assert!(cost.memory < 100 * MEGABYTE, "{cost:?}");
    assert!(
        site.status()["error"]
            .as_str()
            .unwrap()
            .contains("must give one value")
    );
}

#[test]
fn rejects_are_listed_a_page_at_a_time() {
    let db = Db::new(Kind::Sqlite);
    let site = load(&db, 100_000);
    site.write("in.csv", file(100_000, "x,never\n"));
    site.run();
    for command in ["rejects 1", "rejects 1 --json"] {
        let cost = site.measure(command);
        assert!(cost.memory < 80 * MEGABYTE, "{cost:?}");
    }
    assert_eq!(
        site.partwise("rejects 1").stdout.matches("never").count(),
        100_000
    );
    assert_eq!(site.list("rejects 1").len(), 100_000);
}

#[test]
fn a_huge_line_of_commas_above_the_header_is_passed_over() {
    let db = Db::new(Kind::Sqlite);
    let site = load(&db, 0);
    site.write(
        "in.csv",
        ",".repeat(15_000_000) + "\n" + &file(3, "x,2024-05-01\n"),
    );
    let cost = site.measure("run job.toml");
    assert_eq!(db.count("item"), 3);
    assert!(cost.memory < 150 * MEGABYTE, "{cost:?}");
}

#[test]
fn a_killed_export_leaves_nothing_once_it_is_given_up() {
    for give_up in [
        &["run job.toml --fresh"][..],
        &["cancel 1", "prune --older-than 0s"],
    ] {
        let db = Db::new(Kind::Postgres);
        db.run(
            "CREATE TABLE source AS SELECT id, repeat('x', 1000) AS pad FROM \
            generate_series(1, 40000) id",
        );
        db.run("ALTER TABLE source ADD PRIMARY KEY (id)");
        let job = "read = { table = \"source\" }\nwrite = { file = \"out/all.csv\" }";
        let site = Site::new(&db, &step(job));
        site.start_failing("run job.toml", "while-merging=return(kill)")
            .wait();
        let files = |folder| site.path(folder).read_dir().unwrap().map(Result::unwrap);
        let hidden = || {
            files("out")
                .filter(|file| file.file_name() != "all.csv")
                .count()
        };
        let stored = || {
            files(".partwise")
                .map(|file| file.metadata().unwrap().len())
                .sum::<u64>()
        };
        assert!(hidden() == 1 && stored() > 35 * MEGABYTE);
        for command in give_up {
            site.partwise(command).exits(0);
        }
        assert_eq!(hidden(), 0);
        assert!(stored() < 5 * MEGABYTE, "{} bytes stay", stored());
    }
}

#[test]
fn a_killed_download_leaves_nothing_once_it_is_cancelled() {
    let db = Db::new(Kind::Sqlite);
    let service = Service::start(|_, _| Reply::never_ending());
    let download = format!(
        "process = {{ download = {{ url = \"{}/{{id}}\", to = \"got/{{id}}/it\" }} }}",
        service.url
    );
    let site = Site::new(
        db.with_source(1),
        &step(&format!("read = {{ table = \"source\" }}\n{download}")),
    );
    let files = || site.path("got/1").read_dir().map_or(0, Iterator::count);
    let run = site.start("run job.toml");
    until("half a file", || files() == 1);
    drop(run);
    site.partwise("cancel 1").exits(0);
    assert_eq!(files(), 0);
}
