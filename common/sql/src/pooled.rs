//! Users' statements behind a pooler, where nothing of theirs may outlive its transaction.

use std::borrow::Cow;

use jiff::tz::TimeZone;
use partwise_base::{Error, Result, error};
use partwise_syntax::{Remnant, Statement};

use crate::Database;
use crate::address::Location;

impl Database {
    fn needs_a_session(&self, why: &str) -> Error {
        error!(
            Permanent,
            "database {} is behind a pooler, where {why}. Or connect directly; or, if the pooler is \
             in session mode, say so with pool_mode=session in the URL",
            self.address().name
        )
    }

    /// A statement as it must be sent in a chunk's transaction. A chunk runs all of its step's
    /// statements, so none needs what an earlier chunk has left.
    pub fn confine<'s>(&mut self, statement: &'s Statement) -> Result<Cow<'s, Statement>> {
        if !self.is_pooled() {
            return Ok(Cow::Borrowed(statement));
        }
        self.check_inside(statement)?;
        match statement.remnant() {
            Some(Remnant::Setting) => return statement.set_locally().map(Cow::Owned),
            Some(Remnant::TemporaryTable) => self.has_temporary_tables = true,
            _ => {}
        }
        Ok(Cow::Borrowed(statement))
    }

    /// Refuses a statement that cannot be confined.
    pub fn check_inside(&self, statement: &Statement) -> Result<()> {
        match statement.remnant().filter(|_| self.is_pooled()) {
            Some(Remnant::Other(instead)) => Err(self.needs_a_session(&format!(
                "this statement would reach other clients' sessions; in its place, write {instead}"
            ))),
            _ => Ok(()),
        }
    }

    /// For a step that runs outside a transaction, such as one with `VACUUM`. Returns a warning.
    pub fn check_outside(&self, statement: &Statement) -> Result<Option<String>> {
        let address = self.address();
        let (Location::Postgres(url), true) = (&address.location, self.is_pooled()) else {
            return Ok(None);
        };
        if statement.remnant().is_some() || statement.is_a_setting() {
            return Err(self.needs_a_session(
                "a step with VACUUM or CONCURRENTLY has no transaction to keep a setting or a \
                 temporary table in; use ALTER ROLE … SET",
            ));
        }
        if !statement.commits_by_itself() {
            return Ok(None);
        }
        // Without its search path, it might find another schema's table.
        if !url.settings.is_empty() {
            return Err(self.needs_a_session(
                "VACUUM and CONCURRENTLY cannot have the settings of its URL; make those with \
                 ALTER ROLE … SET",
            ));
        }
        let has_settings = address.lock_timeout.is_some() || address.clock.zone != TimeZone::UTC;
        Ok(has_settings.then(|| {
            format!(
                "database {} is behind a pooler, so VACUUM and CONCURRENTLY run without the job's \
                 lock_timeout and timezone",
                address.name
            )
        }))
    }
}
