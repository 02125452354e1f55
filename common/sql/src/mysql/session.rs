//! Opens a session, and overrides the server's settings that would change or hide rows.

use std::sync::Arc;
use std::time::Duration;

use jiff::ToSpan;
use jiff::tz::TimeZone;
use partwise_base::{Class, Result};
use sqlx::ConnectOptions;
use sqlx::mysql::MySqlConnectOptions;

use super::dialect::offset_name;
use super::{MySql, MySqlDialect, classify};
use crate::connection::Connection;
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
        ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO'), \
    autocommit = 1, completion_type = 0, unique_checks = 1, sql_auto_is_null = 0, \
    sql_select_limit = 18446744073709551615, net_write_timeout = 86400, max_sort_length = 65536";

/// Whether the zone has had another offset in the years that a job is likely to ask about.
fn has_other_offsets(clock: &Clock) -> bool {
    let now = jiff::Timestamp::now();
    let mut seasons =
        (0..40).filter_map(|quarters| now.checked_sub((quarters * 91 * 24).hours()).ok());
    seasons.any(|time| clock.zone.to_offset(time).seconds() != clock.offset)
}

impl MySql {
    pub async fn connect(address: &Address) -> Result<Self> {
        let options = address
            .url
            .parse::<MySqlConnectOptions>()
            .map_err(classify)?;
        let options = options
            .pipes_as_concat(false)
            .charset("utf8mb4")
            .timezone(offset_name(address.clock.offset))
            .disable_statement_logging();
        let mut this = Self {
            connection: options.connect().await.map_err(classify)?,
            dialect: Arc::new(MySqlDialect {
                clock: address.clock.clone(),
                follows_zone: false,
            }),
            session: 0,
            is_mariadb: false,
            most_packet_bytes: usize::MAX,
            doubt: None,
            lock_timeout: address.lock_timeout.unwrap_or(LOCK_TIMEOUT),
            locks: Vec::new(),
        };
        let mut setup = String::from(SETTINGS);
        if let Some(time) = address.lock_timeout {
            let seconds = time.as_secs_f64().ceil().max(1.0);
            setup +=
                &format!(", innodb_lock_wait_timeout = {seconds}, lock_wait_timeout = {seconds}");
        }
        setup += "; SELECT CONNECTION_ID(), @@max_allowed_packet, VERSION()";
        let facts = this.query(&setup).await?.remove(0);
        let number = |at: usize| facts[at].cell().as_integer().unwrap_or_default();
        this.session = number(0) as i64;
        this.most_packet_bytes = number(1) as usize;
        this.is_mariadb = facts[2].to_string().contains("MariaDB");
        this.follow_zone(address).await?;
        Ok(this)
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
