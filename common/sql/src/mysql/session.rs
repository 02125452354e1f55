//! Opens a session, and overrides the server's settings that would change or hide rows.

use std::sync::Arc;
use std::time::Duration;

use jiff::ToSpan;
use jiff::tz::TimeZone;
use partwise_base::{Class, Result, bail};
use partwise_data::Value;

use super::dialect::offset_name;
use super::errors::Flavour;
use super::wire::Wire;
use super::{MySql, MySqlDialect, MySqlUrl};
use crate::activity::{SessionId, Trace};
use crate::connection::Connection;
use crate::server::Role;
use crate::{Address, Clock};

/// How long a named lock is waited for. InnoDB waits as long for a row.
const LOCK_TIMEOUT: Duration = Duration::from_secs(50);

/// Strict, so that nothing is cut; READ COMMITTED, so that neighbouring ranges lock no gaps.
/// A mode is taken out by putting another in its place, which leaves the list well formed.
const SETTINGS: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
    SET SESSION sql_mode = CONCAT(REPLACE(REPLACE(REPLACE(@@sql_mode, \
            'NO_BACKSLASH_ESCAPES', 'STRICT_ALL_TABLES'), \
            'EMPTY_STRING_IS_NULL', 'STRICT_ALL_TABLES'), \
            'PAD_CHAR_TO_FULL_LENGTH', 'STRICT_ALL_TABLES'), \
        ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION'), \
    autocommit = 1, completion_type = 0, unique_checks = 1, sql_auto_is_null = 0, \
    sql_select_limit = 18446744073709551615, net_write_timeout = 86400";
/// By default only the start of a long text is sorted by. A sort fails unless its buffer has room
/// for 15 rows at this length, which this one has for 32 such columns. Small sorts take less.
const WHOLE_SORT_KEYS: &str = "max_sort_length = 65536, \
    sort_buffer_size = CAST(GREATEST(@@sort_buffer_size, 33554432) AS UNSIGNED)";
/// A session waits while its step reads elsewhere. If its process has frozen, the next owner ends it.
const NO_IDLE_LIMITS: &str = "wait_timeout = CAST(GREATEST(@@wait_timeout, 28800) AS UNSIGNED) \
    /*M!100300 , idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0, \
    idle_write_transaction_timeout = 0 */";
const QUESTIONS: &str = "SELECT CONNECTION_ID(), @@max_allowed_packet, VERSION(), \
    @@read_only OR @@innodb_read_only, CONCAT_WS(' ', @@hostname, @@port, @@server_id, @@datadir)";

/// Whether the zone has had another offset in the years that a job is likely to ask about.
fn has_other_offsets(clock: &Clock) -> bool {
    let now = jiff::Timestamp::now();
    let mut seasons =
        (0..40).filter_map(|quarters| now.checked_sub((quarters * 91 * 24).hours()).ok());
    seasons.any(|time| clock.zone.to_offset(time).seconds() != clock.offset)
}

fn is_true(value: &Value) -> bool {
    value.cell().as_integer() == Some(1)
}

/// An administrator may write to a server that is read-only for all others.
async fn may_write_anyway(database: &mut MySql) -> Result<bool> {
    const PRIVILEGES: [&str; 4] = [
        "ALL PRIVILEGES",
        "CONNECTION_ADMIN",
        "READ_ONLY ADMIN",
        "SUPER",
    ];
    let grants = database.query("SHOW GRANTS").await?;
    let mut grants = grants.iter().map(|row| row[0].to_string());
    Ok(grants.any(|it| it.contains(" ON *.* ") && PRIVILEGES.iter().any(|one| it.contains(one))))
}

pub async fn check_writable(database: &mut MySql) -> Result<()> {
    let sql =
        "SELECT @@read_only + 0, @@log_bin AND @@sql_log_bin AND @@binlog_format = 'STATEMENT'";
    let facts = database.query(sql).await?.remove(0);
    if is_true(&facts[0]) && !may_write_anyway(database).await? {
        bail!(
            Outage[ReadOnly],
            "it is read-only, as a replica is; turn read_only off, or put the primary in its URL"
        );
    }
    if is_true(&facts[1]) {
        bail!(
            Permanent,
            "its binlog_format is STATEMENT, under which the server refuses Partwise's READ \
             COMMITTED transactions; set it to ROW or MIXED"
        );
    }
    let name = "CONCAT('partwise ', CONNECTION_ID())";
    let probe = format!("DO GET_LOCK({name}, 0); DO RELEASE_LOCK({name})");
    match database.execute(&probe).await {
        Err(cause) if cause.class == Class::Permanent => bail!(
            Permanent,
            "it forbids GET_LOCK, as some versions of Galera do, and chunks take turns by that; \
             use a version that has it: {cause}"
        ),
        outcome => outcome.map(drop),
    }
}

impl MySql {
    pub async fn connect(url: &MySqlUrl, address: &Address) -> Result<Box<dyn Connection>> {
        let server = &url.server;
        let connect = |host| server.in_time(Self::connect_to(url, host, address));
        Ok(Box::new(server.find(connect).await?))
    }

    async fn connect_to(url: &MySqlUrl, host: usize, address: &Address) -> Result<(Self, Role)> {
        let mut this = Self {
            wire: Wire::log_in(url, &url.server.hosts[host]).await?,
            inserts: Vec::new(),
            dialect: Arc::new(MySqlDialect {
                clock: address.clock.clone(),
                follows_zone: false,
            }),
            id: SessionId::default(),
            most_packet_bytes: usize::MAX,
            doubt: None,
            lock_timeout: address.lock_timeout.unwrap_or(LOCK_TIMEOUT),
            locks: Vec::new(),
        };
        let mut setup = format!("{SETTINGS}, {WHOLE_SORT_KEYS}, {NO_IDLE_LIMITS}");
        if let Some(time) = address.lock_timeout {
            let seconds = time.as_secs_f64().ceil().max(1.0);
            setup +=
                &format!(", innodb_lock_wait_timeout = {seconds}, lock_wait_timeout = {seconds}");
        }
        // In a statement of their own, since only then is a backslash sure to escape.
        let dialect = this.dialect();
        let offset = dialect.text(&offset_name(address.clock.offset));
        setup += &format!("; SET time_zone = {offset}, NAMES utf8mb4");
        if let Some(collation) = &url.collation {
            setup += &format!(" COLLATE {}", dialect.text(collation));
        }
        let facts = this
            .query(&format!("{setup}; {QUESTIONS}"))
            .await?
            .remove(0);
        let number = |at: usize| facts[at].cell().as_integer().unwrap_or_default();
        this.id.host = host;
        this.id.trace = Trace::Process(number(0) as i64);
        this.id.server.name = facts[4].to_string();
        this.most_packet_bytes = number(1) as usize;
        this.wire.flavour = match facts[2].to_string().contains("MariaDB") {
            true => Flavour::MariaDb,
            false => Flavour::MySql,
        };
        this.follow_zone(address).await?;
        let role = Role {
            is_standby: is_true(&facts[3]),
            is_read_only: is_true(&facts[3]),
        };
        Ok((this, role))
    }

    /// Moves the session from the fixed offset to the named zone, if the server has that.
    async fn follow_zone(&mut self, address: &Address) -> Result<()> {
        let clock = &address.clock;
        if clock.zone == TimeZone::UTC || clock.keeps_offset {
            return Ok(());
        }
        let zone = clock.zone_name();
        let sql = format!("SET time_zone = {}", self.dialect().text(zone));
        match self.execute(&sql).await {
            Ok(_) => {
                self.dialect = Arc::new(MySqlDialect {
                    clock: clock.clone(),
                    follows_zone: true,
                })
            }
            Err(cause) if cause.class != Class::Permanent => return Err(cause),
            Err(_) if has_other_offsets(clock) => {
                self.doubt = Some(format!(
                    "the server of database {} does not know the time zone {zone}, so the job's \
                     SQL sees every TIMESTAMP at {}, also on days with another offset; load its \
                     time zone tables, with mysql_tzinfo_to_sql",
                    address.name,
                    offset_name(clock.offset)
                ))
            }
            Err(_) => {}
        }
        Ok(())
    }
}
