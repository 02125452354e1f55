//! `create = true`. `tests/matrix/` takes every type through it.

use super::*;

fn a_new_table_has_its_key_and_goes_on_numbering(to: &Db) {
    let from = Db::new(Kind::MySql);
    from.run(
        "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(9) NOT NULL, note TEXT);
         INSERT INTO t VALUES (7, 'a', NULL), (41, 'b', 'c')",
    );
    let site = across(&from, to, "", "table = 't'", "table = 'u', create = true");
    site.partwise("plan job.toml")
        .exits(0)
        .says("CREATE TABLE")
        .says("PRIMARY KEY");
    site.partwise("try job.toml").exits(0).says("41");
    assert!(to.session().try_rows("SELECT * FROM u").is_err());
    site.killed_at("after-create", 0);
    site.run();
    assert_same(&from, "t", to, "u");
    assert_eq!(
        to.run("INSERT INTO u (name) VALUES ('next')")
            .one("SELECT max(id) FROM u"),
        "42"
    );
    for row in ["7, 'again'", "8, NULL"] {
        assert!(
            to.session()
                .try_rows(&format!("INSERT INTO u (id, name) VALUES ({row})"))
                .is_err()
        );
    }
}
on_each_database!(a_new_table_has_its_key_and_goes_on_numbering);

#[test]
fn a_sequence_goes_on_above_the_copied_ids_and_is_never_set_back() {
    let [from, to] = [Kind::MySql, Kind::Postgres].map(Db::new);
    from.run(
        "CREATE TABLE t (id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, n INT);
         INSERT INTO t VALUES (1, 0), (18446744073709551614, 0)",
    );
    to.run("CREATE TABLE ahead (id serial, n int); SELECT setval('ahead_id_seq', 50); CREATE TABLE behind (id serial, n int)");
    for (table, filter, next) in [
        ("made", "1 = 1", "2"),
        ("ahead", "id = 1", "51"),
        ("behind", "id = 1", "2"),
    ] {
        let read = format!("table = 't', where = '{filter}'");
        across(
            &from,
            &to,
            "",
            &read,
            &format!("table = '{table}', create = true"),
        )
        .run();
        assert_eq!(
            to.one(&format!("INSERT INTO {table} (n) VALUES (1) RETURNING id")),
            next
        );
    }
}

fn a_file_and_its_totals_get_tables_of_their_types(db: &Db) {
    let site = Site::new(db, &step(
        "read = { files = 'in.csv', columns = { code = {}, day = { type = 'date' }, paid = { type = 'decimal' } } }
         write = [
           { table = 'line', create = true, key = 'code' },
           { table = 'total', create = true, group_by = 'day', aggregate = { lines = 'count(*)' }, mode = 'add' },
         ]",
    ));
    site.write(
        "in.csv",
        "code,day,paid\n007,2024-02-29,12345678901234567.891\na,2024-02-29,\nA,,0\n",
    );
    site.partwise("plan job.toml").exits(0).says("UNIQUE");
    site.run();
    assert!(
        db.one("SELECT * FROM line WHERE code = '007'")
            .starts_with("007|2024-02-29|12345678901234567.891")
    );
    assert_eq!([db.count("line"), db.count("total")], [3, 2]);
}
on_each_database!(a_file_and_its_totals_get_tables_of_their_types);
