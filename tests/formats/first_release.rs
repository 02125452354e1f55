//! `fixtures/1`: one run, with a copy, a backfill, totals, an export and a load half way.

use super::{assert_prints_as_before, fixture, restored};
use crate::support::*;

#[test]
fn a_run_that_format_1_left_half_way_is_finished() {
    for kind in [Kind::Sqlite, Kind::Postgres] {
        let (db, store, site) = restored(1, kind);
        site.write("in.csv", fixture(1, "in.csv"));
        assert!(
            store.count("partwise_partial") > 1
                && db.count("partwise_checkpoint WHERE seq > 0") > 2
        );
        assert!((1..59).contains(&db.count("copy")));
        site.partwise("throttle 1 --rate 100000").exits(0);
        site.partwise("resume 1 --job job.toml").exits(0);

        db.assert_incremented(1);
        for (table, wanted) in [("copy", "59|1827"), ("loaded", "60|1830")] {
            assert_eq!(
                db.one(&format!("SELECT count(*), sum(id) FROM {table}")),
                wanted
            );
        }
        let direct = "SELECT shop, count(*), count(DISTINCT day), sum(amount), max(day), \
            round(avg(id), 2) FROM source GROUP BY shop";
        assert_eq!(
            db.count(&format!(
                "({direct} INTERSECT SELECT shop, n, days, amount, last, mean FROM total) AS same"
            )),
            2
        );
        let rows = db
            .rows("SELECT id || ',' || shop FROM source ORDER BY id")
            .join("\n");
        assert_eq!(site.read("out.csv"), format!("id,shop\n{rows}\n"));

        if kind == Kind::Sqlite {
            assert_prints_as_before(1, &site);
        }
    }
}
