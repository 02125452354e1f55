//! `s3://` wherever a path stands. `.ci/run` runs these against a second server too.

use rustix::process::Signal;

use crate::file_formats::samples::{Sample, zip};
use crate::file_formats::{ITEM, assert_loaded, rows};
use crate::inbox::{assert_once, numbers};
use crate::support::*;

const COPY: &str = "CREATE TABLE copy (id BIGINT, n INTEGER)";
const LOAD: &str = "read = { files = '${BUCKET}/in/*.csv' }\nwrite = { table = 'copy' }";

fn site(db: &Db, bucket: &Bucket, keys: &str) -> Site {
    bucket.serve(Site::new(db, &step(keys)), &bucket.server)
}

#[test]
fn every_format_is_read_from_a_bucket_in_slices_and_in_a_zip() {
    for sample in Sample::ALL {
        let db = Db::new(Kind::Postgres);
        let bucket = Bucket::new();
        let read = format!(
            "[step.read]\nfiles = '${{BUCKET}}/in/**/*'\n{}",
            sample.keys()
        );
        let site = site(
            db.run(ITEM),
            &bucket,
            &format!("partition = {{ count = 5 }}\nwrite = {{ table = 'item' }}\n{read}"),
        );
        let rows = rows(300);
        bucket.write(
            &format!("in/day=1/a b+é.{}", sample.0),
            sample.bytes(&rows[2..]),
        );
        bucket.write(
            "in/b.zip",
            zip(&[(&format!("b.{}", sample.0), &sample.bytes(&rows[..2]))]),
        );
        bucket.write("in/.hidden", "no rows");
        site.run();
        assert_loaded(&db, &rows);
    }
}

#[test]
fn a_cluster_needs_no_shared_volume_and_no_job_file() {
    let db = Db::new(Kind::Postgres);
    let bucket = Bucket::new();
    let keys =
        "read = { files = '${BUCKET}/in/*.csv', once = 'content', move_to = '${BUCKET}/done' }
                skip_limit = 1\nrejects = '${BUCKET}/bad.csv'\nwrite = { table = 'copy' }
                [[step]]\nname = 'export'\nread = { table = 'copy' }\npartition = { by = 'id' }
                write = { file = '${BUCKET}/lake/n={n}/rows.csv' }";
    let scratch = format!("{}/scratch", bucket.url());
    let site = site(db.run(COPY), &bucket, keys).clustered();
    bucket.write("in/a.csv", numbers(1..=3) + "4,x\n");
    bucket.write("done/a.csv", "an older file");
    site.partwise(&format!("run job.toml --detach --scratch {scratch}"))
        .exits(0);
    std::fs::remove_file(site.path("job.toml")).unwrap();
    let _coordinator = site.coordinator();
    let worker = site.start_failing("worker", "before-rename=return(kill)");
    assert_eq!(worker.wait().code, None);
    assert!(
        bucket
            .names()
            .iter()
            .any(|name| name.starts_with("scratch/"))
    );
    assert_eq!(
        site.store()
            .count("partwise_partial WHERE length(block) > 0"),
        0
    );

    let _worker = site.worker();
    site.until_state("completed");
    assert_eq!(
        bucket.names(),
        ["bad.csv", "done/a.1.csv", "done/a.csv", "lake/n=0/rows.csv"]
    );
    assert_eq!(bucket.read("lake/n=0/rows.csv"), numbers(1..=3));
    bucket.write("done/a.1.csv", numbers(1..=4));
    site.partwise("rejects 1 --replay").exits(0);
    assert_once(&db, 4);
}

#[test]
fn a_listing_is_paged() {
    let db = Db::new(Kind::Sqlite);
    let bucket = Bucket::new();
    for number in 0..1005 {
        bucket.write(&format!("in/{number}.csv"), "x");
    }
    db.run("CREATE TABLE found (path TEXT, bytes INTEGER)");
    site(
        &db,
        &bucket,
        "read = { paths = '${BUCKET}/in/*.csv' }\nwrite = { table = 'found' }",
    )
    .run();
    assert_eq!(
        db.one("SELECT count(DISTINCT path), sum(bytes) FROM found"),
        "1005|1005"
    );
}

#[test]
fn a_read_is_pinned_to_the_version_that_was_planned() {
    let db = Db::new(Kind::Sqlite);
    let bucket = Bucket::new();
    let site = site(db.run(COPY), &bucket, LOAD);
    bucket.write("in/a.csv", numbers(1..=3));
    let run = site
        .start_failing("run job.toml", "after-confirm=1*return(freeze)")
        .once_frozen();
    // Of the same size, and probably within the same second.
    bucket.write("in/a.csv", numbers(4..=6));
    run.signal(Signal::CONT);
    run.wait()
        .exits(1)
        .says("changed after the step was planned");
    assert_once(&db, 0);
}

#[test]
fn an_outage_is_waited_out_and_a_refusal_is_not() {
    let db = Db::new(Kind::Postgres);
    let bucket = Bucket::new();
    let proxy = Proxy::to(&bucket.server);
    let site = bucket.serve(
        Site::new(
            db.run(COPY),
            &step(&format!("chunk = 500\nrate = 2000\n{LOAD}")),
        ),
        &proxy.url,
    );
    // More than the sockets hold, so that the cut meets it in the middle.
    let padding = ",".to_owned() + &"x".repeat(4000) + "\n";
    bucket.write("in/a.csv", numbers(1..=8000).replace('\n', &padding));
    proxy.set_down(true);
    let run = site.start("run job.toml");
    site.until_waiting_for("S3 is out of reach");
    proxy.set_down(false);
    until("the first rows", || db.count("copy") > 0);
    proxy.set_down(true);
    site.until_waiting_for("S3");
    proxy.set_down(false);
    run.wait().exits(0);
    assert_once(&db, 8000);

    let site = site.with("AWS_SECRET_ACCESS_KEY", "a-wrong-secret");
    site.refuses(1, "S3 refuses (403").hides("a-wrong-secret");
    let site = bucket
        .serve(site, &bucket.server)
        .with("BUCKET", "s3://no-such-bucket");
    site.refuses(1, "no such bucket");
}

#[test]
fn a_frozen_worker_cannot_overwrite_the_object_of_its_successor() {
    let db = Db::new(Kind::Postgres);
    let bucket = Bucket::new();
    let site = site(
        db.with_source(2),
        &bucket,
        "read = { table = 'source' }\nwrite = { file = '${BUCKET}/out.csv' }",
    )
    .clustered();
    let frozen = site.start_failing("worker", "before-rename=1*return(freeze)");
    let run = site.start("run job.toml");
    let frozen = frozen.once_frozen();
    assert!(!bucket.names().contains(&"out.csv".into()));
    let _successor = site.worker();
    run.wait().exits(0);
    db.run("UPDATE source SET n = 7");
    site.run();

    frozen.signal(Signal::CONT);
    frozen.signal(Signal::TERM);
    frozen.wait().exits(0);
    assert_eq!(bucket.read("out.csv"), "id,n\n1,7\n2,7\n");
    assert_eq!(bucket.names(), ["out.csv"]);
}

#[test]
fn a_large_object_appears_whole_and_prune_clears_what_is_left() {
    let db = Db::new(Kind::Postgres);
    let bucket = Bucket::new();
    db.run("CREATE TABLE source (id INTEGER PRIMARY KEY, text TEXT); INSERT INTO source SELECT id, repeat('x', 1000) FROM generate_series(1, 14000) id");
    let site = site(
        &db,
        &bucket,
        "read = { table = 'source' }\nattempts = 1\nwrite = { file = '${BUCKET}/out/all.csv' }",
    );
    let site = site.with("PARTWISE_SCRATCH", &format!("{}/scratch", bucket.url()));
    let fault = "before-rename=return(fail)";
    site.start_failing("run job.toml", fault).wait().exits(1);
    let left = bucket.names();
    let has = |start: &str| left.iter().any(|name| name.starts_with(start));
    assert!(has("scratch/") && !has("out/all.csv"), "{left:?}");
    site.partwise("prune --older-than 0s").exits(0);
    assert_eq!(bucket.names(), [""; 0]);

    site.killed_at("before-rename", 0);
    site.run();
    assert_eq!(bucket.names(), ["out/all.csv"]);
    assert_eq!(bucket.read("out/all.csv").lines().count(), 14_001);
}

#[test]
fn a_file_is_moved_between_a_disk_and_a_bucket_once_despite_a_kill() {
    let db = Db::new(Kind::Sqlite);
    let bucket = Bucket::new();
    let keys = "read = { files = 'in/*', settle = '0s', move_to = '${BUCKET}/done/' }\nwrite = { table = 'copy' }";
    let site = site(db.run(COPY), &bucket, keys);
    site.write("in/a.csv", numbers(1..=3));
    site.killed_at("while-moving", 0);
    site.run();
    assert_once(&db, 3);
    assert_eq!(
        (bucket.names(), site.names_in("in")),
        (vec!["done/a.csv".into()], vec![])
    );
}

#[test]
fn downloads_and_deletions_stay_inside_their_folder() {
    let db = Db::new(Kind::Sqlite);
    let bucket = Bucket::new();
    let service = Service::start(|_, nth| Reply::new(200, "", format!("body {nth}")));
    db.run("CREATE TABLE source (id INTEGER PRIMARY KEY, name TEXT); INSERT INTO source VALUES (1, 'a'), (2, '..')");
    let download = "{ download = { url = '${SERVICE}/{id}', to = '${BUCKET}/got/{name}' } }";
    let site = site(
        &db,
        &bucket,
        &format!("read = {{ table = 'source' }}\nskip_limit = 3\nprocess = {download}"),
    )
    .with("SERVICE", &service.url);
    site.killed_at("before-rename", 0);
    assert_eq!(counts(&site.run())[2], 1);
    assert_eq!(bucket.names(), ["got/a"]);

    bucket.write("kept", "");
    let outside = format!("{}/kept", bucket.url());
    db.run(&format!(
        "INSERT INTO source VALUES (3, '../kept'), (4, '{outside}'), (5, 'gone already')"
    ));
    site.edit(
        download,
        "{ delete_file = { path = '{name}', root = '${BUCKET}/got' } }",
    );
    assert_eq!(counts(&site.run())[2], 3);
    assert_eq!(bucket.names(), ["kept"]);
}

#[test]
fn a_folder_serves_as_scratch_too() {
    let db = Db::new(Kind::Sqlite);
    let sums = "read = { table = 'source' }\nwrite = { file = 'sum.csv', aggregate = { ids = 'sum(id)' } }";
    let site = Site::new(db.with_source(100), &step(sums)).with("PARTWISE_SCRATCH", "scratch");
    site.killed_at("before-phase", 0);
    std::fs::remove_file(site.path("scratch").join(&site.names_in("scratch")[0])).unwrap();
    let failed = site.refuses(1, "a folder that all workers share").json();
    site.follow(&failed["advice"][0]).exits(0);
    assert_eq!(site.read("sum.csv"), "ids\n5050\n");
    assert_eq!(site.path("scratch").read_dir().unwrap().count(), 0);
}
