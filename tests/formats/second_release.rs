//! `fixtures/2`: a set of two runs, of which one is queued. The other was killed with each step half
//! way, and its move between the target's commit and the source's. Run 3, of `told.toml`, has a
//! notification that was not delivered.

use super::{assert_prints_as_before, fixture, restored};
use crate::support::*;

/// A mark and a move know their source by its address, and a restored one has another. This gives
/// a ledger the new one, as if the database had stayed where it was.
fn readdressing(site: &Site, store: &Db) -> String {
    let address = "SELECT address FROM partwise_database WHERE name = 'app'";
    let probe = Db::new(Kind::Sqlite);
    site.write("probe.toml", step("assert = 'SELECT 1'"));
    let command = format!("run probe.toml --state {}", probe.url);
    site.partwise(&command).exits(0);
    format!(
        "UPDATE partwise_checkpoint SET progress = replace(progress, '{}', '{}')",
        store.one(address),
        probe.one(address)
    )
}

#[test]
fn a_set_that_the_second_release_left_half_way_is_finished() {
    for kind in [Kind::Sqlite, Kind::Postgres] {
        let (db, store, site) = restored(2, kind);
        let alerts = Service::start(|_, _| Reply::status(200));
        let site = site.with("NOTIFY_URL", &alerts.url);
        site.write("in/ids.csv", fixture(2, "in.csv"));
        let archive_url = format!("sqlite://{}", site.path("archive.db").display());
        let mut archive = Session::open(Kind::Sqlite, &archive_url).unwrap();
        let dialect = db.pick("postgres", "", "sqlite");
        let dump = fixture(2, &format!("archive.{dialect}.sql"));
        archive.try_rows(&dump).unwrap();

        let readdress = readdressing(&site, &store);
        db.run(&readdress);
        archive.try_rows(&readdress).unwrap();

        // The fixture must hold what this test is about.
        let steps_with_blobs = "(SELECT DISTINCT step FROM partwise_partial) AS steps";
        assert_eq!(store.count(steps_with_blobs), 4);
        for table in ["copy", "loaded", "changed"] {
            assert!((1..29).contains(&db.count(table)), "{table}");
        }
        let archived: i64 = archive.try_rows("SELECT count(*) FROM old").unwrap()[0]
            .parse()
            .unwrap();
        assert_eq!(db.count("old") + archived, 60 + 3);

        for run in [1, 2] {
            site.partwise(&format!("throttle {run} --rate 100000"))
                .exits(0);
        }
        site.partwise("resume 1 --job job.toml").exits(0);
        site.partwise("resume 2 --job job.toml").exits(0);

        let ids = |table| db.one(&format!("SELECT count(*), sum(id) FROM {table}"));
        assert_eq!(ids("copy"), "59|1827");
        assert_eq!(ids("loaded"), "30|465");
        for table in ["changed", "replaced", "mirrored"] {
            assert_eq!(ids(table), "60|1830", "{table}");
        }
        assert_eq!(db.count("old"), 0);
        let moved = archive.try_rows("SELECT count(*), sum(id) FROM old");
        assert_eq!(moved.unwrap(), ["60|1830"]);
        assert_eq!(
            db.rows("SELECT shop, n, amount FROM total ORDER BY 1"),
            db.rows(
                "SELECT shop, count(*), sum(amount) FROM source WHERE id <> 3 GROUP BY 1 ORDER BY 1"
            )
        );
        assert_files_of_the_north(&site);
        assert_eq!(alerts.requests().len(), 2);
        if kind == Kind::Sqlite {
            assert_prints_as_before(2, &site);
        }

        site.write("told.toml", fixture(2, "told.toml"));
        site.partwise("run told.toml").exits(0);
        let requests = alerts.requests();
        let mut bodies = requests.iter().map(|request| &request.body);
        assert!(bodies.any(|body| body.contains("told run 3 is completed")));
    }
}

fn assert_files_of_the_north(site: &Site) {
    let ids = || (1..60).step_by(2);
    let fixed: String = ids().map(|id| format!("{id:03}\n")).collect();
    assert_eq!(site.read("out/north.txt"), fixed);
    assert_eq!(site.names_in("out/north").len(), 30);
    let listed: String = ids().map(|id| format!("{id}\n")).collect();
    for file in ["out/north.parquet", "out/north.jsonl"] {
        let reader = Site::empty();
        let job = format!(
            "[[step]]\nname = 'read'\nread = {{ files = {:?}, select = 'id' }}
             write = {{ file = 'ids.csv', header = false }}",
            site.path(file)
        );
        reader.write("job.toml", job);
        reader.run();
        assert_eq!(reader.read("ids.csv"), listed, "{file}");
    }
}
