//! What MySQL's and MariaDB's errors mean.

use partwise_base::Class::{self, BadRow, Contention, Outage, Permanent, Transient};
use partwise_base::{Code, Error};

use crate::connection::SAVEPOINT;

/// From 1900 on, the two give the same numbers to different errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    /// Until the login has ended.
    Unknown,
    MySql,
    MariaDb,
}

/// An error's number, its name in the server's own list, and its class. Errors that are not listed
/// go by their SQL state.
type Known = (u16, &'static str, Class);

const IN_BOTH: &[Known] = &[
    (1205, "LOCK_WAIT_TIMEOUT", Contention),
    (1213, "LOCK_DEADLOCK", Contention),
    (1637, "TOO_MANY_CONCURRENT_TRXS", Contention),
    (1689, "LOCK_ABORTED", Contention),
    (3058, "USER_LOCK_DEADLOCK", Contention),
    (1040, "CON_COUNT_ERROR", Outage),
    (1053, "SERVER_SHUTDOWN", Outage),
    (1135, "CANT_CREATE_THREAD", Outage),
    (1203, "TOO_MANY_USER_CONNECTIONS", Outage),
    (1226, "USER_LIMIT_REACHED", Outage),
    (1461, "MAX_PREPARED_STMT_COUNT_REACHED", Outage),
    (1836, "READ_ONLY_MODE", Outage),
    (1874, "INNODB_READ_ONLY", Outage),
    (3032, "SERVER_OFFLINE_MODE", Outage),
    (1021, "DISK_FULL", Transient),
    (1037, "OUTOFMEMORY", Transient),
    (1041, "OUT_OF_RESOURCES", Transient),
    (1114, "RECORD_FILE_FULL", Transient),
    (1180, "ERROR_DURING_COMMIT", Transient),
    (1206, "LOCK_TABLE_FULL", Transient),
    (1317, "QUERY_INTERRUPTED", Transient),
    (1412, "TABLE_DEF_CHANGED", Transient),
    (1615, "NEED_REPREPARE", Transient),
    (3015, "ENGINE_OUT_OF_MEMORY", Transient),
    // These share their states with bad rows or with outages.
    (1052, "NON_UNIQ_ERROR", Permanent),
    (1153, "NET_PACKET_TOO_LARGE", Permanent),
    (1242, "SUBQUERY_NO_1_ROW", BadRow),
    (1265, "WARN_DATA_TRUNCATED", BadRow),
    (1300, "INVALID_CHARACTER_STRING", BadRow),
    (1366, "TRUNCATED_WRONG_VALUE_FOR_FIELD", BadRow),
    (1369, "VIEW_CHECK_FAILED", BadRow),
    (1411, "WRONG_VALUE_FOR_TYPE", BadRow),
    (1525, "WRONG_VALUE", BadRow),
    (1526, "NO_PARTITION_FOR_GIVEN_VALUE", BadRow),
    (1591, "NO_PARTITION_FOR_GIVEN_VALUE_SILENT", BadRow),
    (1644, "SIGNAL_EXCEPTION", BadRow),
    (1748, "ROW_DOES_NOT_MATCH_GIVEN_PARTITION_SET", BadRow),
];
const IN_MYSQL: &[Known] = &[
    // Group Replication has chosen another member's transaction.
    (3101, "TRANSACTION_ROLLBACK_DURING_COMMIT", Contention),
    (3572, "LOCK_NOWAIT", Contention),
    (3169, "SESSION_WAS_KILLED", Outage),
    (4031, "CLIENT_INTERACTION_TIMEOUT", Outage),
    (4081, "DA_GLOBAL_CONN_LIMIT", Outage),
    (3024, "QUERY_TIMEOUT", Transient),
    (3675, "DISK_FULL_NOWAIT", Transient),
    (3643, "WRONG_SRID_FOR_COLUMN", BadRow),
    (3819, "CHECK_CONSTRAINT_VIOLATED", BadRow),
];
const IN_MARIADB: &[Known] = &[
    (1927, "CONNECTION_KILLED", Outage),
    (1969, "STATEMENT_TIMEOUT", Transient),
    (4025, "CONSTRAINT_FAILED", BadRow),
];

/// One number for every option of the server that forbids a statement. Its text names the option.
const OPTION_PREVENTS_STATEMENT: u16 = 1290;
const OUT_OF_SORT_MEMORY: u16 = 1038;
/// Also for a savepoint that does not exist.
const SP_DOES_NOT_EXIST: u16 = 1305;

pub fn classify(number: u16, state: &str, message: &str, flavour: Flavour) -> Error {
    match number {
        OPTION_PREVENTS_STATEMENT if message.contains("read-only") => {
            Error::new(Outage, message).with_code(Code::ReadOnly)
        }
        OUT_OF_SORT_MEMORY => Error::new(
            Permanent,
            format!("{message}; or sort by fewer TEXT columns, or by their starts"),
        ),
        SP_DOES_NOT_EXIST if message.starts_with(&format!("{SAVEPOINT} ")) => Error::new(
            Permanent,
            "a procedure has ended the chunk's transaction; take ROLLBACK, COMMIT, START \
             TRANSACTION, SET autocommit and DDL out of it, and let no handler hide a deadlock. \
             All but a rollback commit rows that would be written again, so remove those before \
             you run again",
        ),
        _ => Error::new(class(number, state, flavour), message).with_code(code(number)),
    }
}

fn class(number: u16, state: &str, flavour: Flavour) -> Class {
    let own = match flavour {
        Flavour::Unknown => &[],
        Flavour::MySql => IN_MYSQL,
        Flavour::MariaDb => IN_MARIADB,
    };
    if let Some(&(_, _, class)) = IN_BOTH.iter().chain(own).find(|it| it.0 == number) {
        return class;
    }
    match state.get(..2) {
        Some("08") => Outage,
        Some("22" | "23" | "44") => BadRow,
        _ => Permanent,
    }
}

fn code(number: u16) -> Code {
    match number {
        1213 | 3101 => Code::Deadlock,
        1040 | 1203 | 1226 => Code::TooManyConnections,
        1836 | 1874 => Code::ReadOnly,
        1044 | 1045 | 1142 | 1143 | 1227 => Code::Denied,
        // A column, a table or a routine.
        1054 | 1146 | 1305 => Code::MissingObject,
        _ => Code::Other,
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// `perror` comes with the server that the tests run on, and has its list.
    #[test]
    fn each_number_has_its_name_in_the_servers_own_list() {
        let perror = |arguments: Vec<String>| {
            let output = Command::new("perror").args(arguments).output();
            String::from_utf8(output.expect("perror, of the server's package").stdout).unwrap()
        };
        let own = match perror(vec!["1040".into()]).contains("MariaDB") {
            true => IN_MARIADB,
            false => IN_MYSQL,
        };
        let known = [IN_BOTH, own].concat();
        let list = perror(known.iter().map(|it| it.0.to_string()).collect());
        for (number, name, _) in known {
            let entries = [
                format!("{number} (ER_{name})"),
                format!("{number} (OBSOLETE_ER_{name})"),
                format!("{number} ({name})"),
            ];
            assert!(entries.iter().any(|it| list.contains(it)), "{name}");
        }
    }
}
