//! PostgreSQL's tables.

use partwise_base::Result;
use partwise_data::{Kind, Value};
use partwise_syntax::{Engine, Sources};

use super::types::{self, BaseType};
use super::{Postgres, SQL};
use crate::connection::Connection;
use crate::schema::{name_parts, unquoted};
use crate::{ColumnInfo, Table, UpdateRules};

const YES: Value = Value::Bool(true);

pub async fn table(database: &mut Postgres, name: &str) -> Result<Option<Table>> {
    let (schema, bare) = name_parts(name);
    let parts = || schema.into_iter().chain([bare]);
    let quoted = |part: &str| SQL.quote(&unquoted(part));
    // A parameter's value comes in backticks, and must not find another tenant's table.
    let folded = |part: &str| match part.starts_with('`') {
        true => quoted(part),
        false => quoted(part).to_lowercase(),
    };
    let exact = parts().map(quoted).collect::<Vec<_>>().join(".");
    let folded = parts().map(folded).collect::<Vec<_>>().join(".");
    let sql = format!(
        "SELECT oid, oid::regclass::text,
                relkind IN ('r', 'p') AND NOT relrowsecurity AND NOT relhasrules, relkind = 'v',
                relhasrules, EXISTS (
                    SELECT FROM pg_index WHERE indrelid = pg_class.oid AND NOT indimmediate)
         FROM pg_class WHERE oid = coalesce(to_regclass({}), to_regclass({}))
           AND relkind IN ('r', 'p', 'v', 'm', 'f')",
        SQL.text(&exact),
        SQL.text(&folded)
    );
    let Some(found) = database.query(&sql).await?.pop() else {
        return Ok(None);
    };
    let oid = &found[0];
    let mut table = Table {
        name: name.into(),
        sql: found[1].to_string(),
        identity: oid.to_string(),
        columns: columns(database, oid).await?,
        takes_copy: found[2] == YES,
        ..Table::default()
    };
    table.beneath.is_view = found[3] == YES;
    table.refuses_on_conflict = found[5] == YES;
    if found[4] == YES {
        note_rules(database, &mut table).await?;
    }
    look_beneath(database, &mut table).await?;

    let sql = format!(
        "SELECT indexrelid, attname, indisunique, indisprimary, pg_get_expr(indpred, indrelid)
         FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am m ON m.oid = relam
         CROSS JOIN unnest(indkey) WITH ORDINALITY AS k(number, place)
         LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number
         WHERE indrelid = {oid} AND indisvalid AND amname = 'btree' AND place <= indnkeyatts
         ORDER BY indexrelid, place"
    );
    let table = table.with_indexes(&database.query(&sql).await?);
    let sql = format!(
        "SELECT c.oid, child.attname, parent.attname
         FROM pg_constraint c CROSS JOIN unnest(conkey, confkey) WITH ORDINALITY AS k(own, other, place)
         JOIN pg_attribute child ON child.attrelid = {oid} AND child.attnum = own
         JOIN pg_attribute parent ON parent.attrelid = {oid} AND parent.attnum = other
         WHERE conrelid = {oid} AND confrelid = {oid} ORDER BY c.oid, place"
    );
    Ok(Some(table.with_references(&database.query(&sql).await?)))
}

/// The table's own rules for INSERT and UPDATE.
async fn note_rules(database: &mut Postgres, table: &mut Table) -> Result<()> {
    let sql = format!(
        "SELECT ev_type = '2', is_instead, pg_get_ruledef(oid) ~ '\\mRETURNING\\M' FROM pg_rewrite
         WHERE ev_class = {} AND ev_type IN ('2', '3') AND ev_enabled <> 'D'",
        table.identity
    );
    let mut rules = database.query(&sql).await?;
    table.refuses_on_conflict |= !rules.is_empty();
    rules.retain(|rule| rule[0] == YES);
    table.update_rules = match &rules[..] {
        [] => UpdateRules::Returning,
        [only] if only[1] == YES && only[2] == YES => UpdateRules::Returning,
        _ if rules.iter().any(|rule| rule[1] == YES) => UpdateRules::Hiding,
        _ => UpdateRules::Counting,
    };
    Ok(())
}

async fn columns(database: &mut Postgres, oid: &Value) -> Result<Vec<ColumnInfo>> {
    // Each layer is the type under a domain, or an array's element. The deepest one counts.
    let sql = format!(
        r"WITH RECURSIVE layer(number, type, size, is_in_array, depth) AS (
             SELECT attnum, atttypid, atttypmod, false, 0 FROM pg_attribute
             WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped
             UNION ALL
             SELECT number, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
                    CASE typtype WHEN 'd' THEN typtypmod ELSE size END,
                    is_in_array OR typtype <> 'd', depth + 1
             FROM layer JOIN pg_type t ON t.oid = type
             WHERE typtype = 'd' OR typelem <> 0 AND typname LIKE '\_%')
         SELECT DISTINCT ON (attnum)
                attname, type, lower(base.typname), format_type(type, size), is_in_array,
                CASE base.typtype WHEN 'e' THEN to_json(ARRAY(
                    SELECT enumlabel FROM pg_enum WHERE enumtypid = type ORDER BY enumsortorder)) END,
                format_type(atttypid, -1), attnotnull,
                atthasdef OR attidentity <> '' OR own.typdefault IS NOT NULL, attgenerated <> '',
                attidentity <> '' OR pg_get_expr(adbin, adrelid) ~ '^nextval\([^()]*\)$',
                size >= 0, format_type(type, -1), format_type(atttypid, atttypmod),
                (SELECT c.oid::regcollation::text FROM pg_collation c
                 WHERE NOT collisdeterministic AND (c.oid = attcollation OR c.oid IN (
                     SELECT used FROM pg_index, unnest(indkey, indcollation) AS k(number, used)
                     WHERE indrelid = attrelid AND indisunique AND k.number = attnum)) LIMIT 1)
         FROM layer JOIN pg_attribute ON attrelid = {oid} AND attnum = number
         JOIN pg_type base ON base.oid = type JOIN pg_type own ON own.oid = atttypid
         LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
         ORDER BY attnum, depth DESC"
    );
    let mut columns = Vec::new();
    for row in database.query(&sql).await? {
        let base = BaseType {
            oid: row[1].cell().as_integer().unwrap_or(0) as u32,
            name: row[2].to_string(),
            sized: row[3].to_string(),
            is_in_array: row[4] == YES,
            labels: match &row[5] {
                Value::Text(json) => Some(serde_json::from_str(json)?),
                _ => None,
            },
        };
        let mut column = ColumnInfo {
            type_name: row[6].to_string(),
            nullable: row[7] != YES,
            has_default: row[8] == YES,
            generated: row[9] == YES,
            counts_up: row[10] == YES,
            ..base.column(&row[0].to_string())
        };
        let mut unsized_type = row[12].to_string();
        if column.kind == Kind::Array {
            unsized_type += "[]";
        }
        column.fold = fold(&column, &unsized_type, &row[14]);
        let has_size = row[11] == YES;
        let is_size_unknown = matches!(column.kind, Kind::Interval | Kind::Decimal(None))
            || column.element.is_some_and(|kind| kind != Kind::Other);
        if has_size && is_size_unknown {
            column.narrowing = Some((row[13].to_string(), unsized_type));
        }
        columns.push(column);
    }
    types::localize(database, &mut columns).await?;
    Ok(columns)
}

/// `collation` is one under which different texts are equal, if the column or its index has one.
fn fold(column: &ColumnInfo, type_name: &str, collation: &Value) -> Option<String> {
    // Equal values of these print differently, as 1.0 and 1.00 do, but hash alike.
    const HASHED: &[&str] = &[
        "citext", "float4", "float8", "interval", "jsonb", "numeric", "numrange",
    ];
    let value = format!("CAST({{}} AS {type_name})");
    match column.kind {
        Kind::Text(_) | Kind::Padded(_) if *collation != Value::Null => {
            Some(format!("hashtextextended({value} COLLATE {collation}, 0)"))
        }
        Kind::Text(_) if column.base_type == "citext" => Some("lower({})".into()),
        Kind::Padded(_) => Some("rtrim({})".into()),
        Kind::Interval | Kind::Json | Kind::Array | Kind::Other
            if HASHED.contains(&&*column.base_type) =>
        {
            Some(format!("hash_array_extended(ARRAY[{value}], 0)"))
        }
        Kind::Address { .. } | Kind::Mac(_) | Kind::Array | Kind::Other => {
            Some(format!("{value}::text"))
        }
        _ => None,
    }
}

/// Goes through the table's partitions and children, or a view's tables, at any depth.
async fn look_beneath(database: &mut Postgres, table: &mut Table) -> Result<()> {
    // A view reads its tables with its owner's rights. Only partitions hold the table's own rows.
    let sql = format!(
        "WITH RECURSIVE beneath(id, reader, is_part) AS (
             SELECT {}::oid, NULL::oid, true
             UNION
             SELECT next.* FROM beneath JOIN pg_class c ON c.oid = id, LATERAL (
                 SELECT inhrelid, 0::oid, is_part FROM pg_inherits WHERE inhparent = id
                 UNION ALL
                 SELECT refobjid,
                        CASE WHEN reloptions::text ~ 'security_invoker=(t|on|1|y)' THEN NULL
                             ELSE relowner END,
                        is_part AND pg_relation_is_updatable(id, false) > 0
                 FROM pg_rewrite r JOIN pg_depend ON objid = r.oid
                 WHERE relkind = 'v' AND ev_class = id AND refobjid <> id
                   AND classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass
             ) AS next)
         SELECT id, id::regclass::text, relkind = 'f' AND is_part, relkind = 'f',
                relpersistence = 'u' AND relkind = 'r',
                CASE WHEN reader IS NULL THEN row_security_active(id)
                     ELSE relrowsecurity AND EXISTS (
                         SELECT FROM pg_roles r WHERE r.oid = reader AND NOT rolsuper AND NOT rolbypassrls
                         AND (relforcerowsecurity OR NOT pg_has_role(r.oid, relowner, 'USAGE'))) END,
                CASE relkind WHEN 'v' THEN pg_get_viewdef(id) END
         FROM beneath JOIN pg_class c ON c.oid = id",
        table.identity
    );
    for row in database.query(&sql).await? {
        let name = &row[1];
        table.beneath.tables.push(row[0].to_string());
        table.is_unlogged |= row[4] == YES;
        if row[2] == YES {
            table.unsafe_because = Some(format!(
                "{name} is a foreign table, which commits on its own server"
            ));
        } else if row[3] == YES {
            table.write_doubts.push(format!(
                "{} rests on the foreign table {name}; if rows go there, a crash may repeat them",
                table.name
            ));
        }
        if row[5] == YES {
            table.read_doubts.push(format!(
                "row-level security on {name} may hide rows from this account, and the step leaves \
                 those out; if it should see all, use an account with BYPASSRLS"
            ));
        }
        if let Value::Text(definition) = &row[6] {
            table
                .beneath
                .note_query(&Sources::of(definition, Engine::Postgres)?);
        }
    }

    // A trigger written in C, such as moddatetime, has the column that it sets among its arguments.
    let sql = format!(
        r"SELECT DISTINCT tgname, prosrc, relname, CASE WHEN lanname IN ('c', 'internal')
                 THEN split_part(encode(tgargs, 'escape'), '\000', 1) END, tgtype & 16 <> 0
          FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid JOIN pg_language l ON l.oid = prolang
          JOIN pg_class c ON c.oid = tgrelid
          WHERE tgrelid IN ({0}) AND NOT tgisinternal AND tgenabled <> 'D'
          UNION SELECT rulename, pg_get_ruledef(r.oid), relname, NULL, ev_type = '2'
          FROM pg_rewrite r JOIN pg_class c ON c.oid = ev_class
          WHERE ev_class IN ({0}) AND ev_type <> '1' AND ev_enabled <> 'D'",
        table.beneath.tables.join(", ")
    );
    for row in database.query(&sql).await? {
        let [trigger, body, own_table] = [0, 1, 2].map(|at| row[at].to_string());
        let is_on_update = row[4] == YES;
        match &row[3] {
            Value::Text(argument) => table
                .beneath
                .set_by_trigger
                .extend(is_on_update.then(|| argument.clone())),
            _ => table.note_trigger(&trigger, &body, &own_table, is_on_update, Engine::Postgres),
        }
    }
    Ok(())
}
