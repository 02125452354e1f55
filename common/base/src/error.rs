//! The one error type. Code branches on its class or its code, and never on its message.

use std::sync::Arc;
use std::{fmt, io};

use crate::{environment, words};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What to do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The command line or the job file is wrong.
    Usage,
    /// Trying again cannot help.
    Permanent,
    /// The fault lies in a row's values.
    BadRow,
    /// Worth another attempt.
    Transient,
    /// A lock was in the way. The chunk is tried again, at no cost in attempts.
    Contention,
    /// A server cannot be reached. It is waited for, at no cost in attempts.
    Outage,
    /// This process no longer owns the work.
    Superseded,
}

words! {
    /// Which error it is, for the causes that some code or advice tells apart. The store keeps it.
    pub enum Code {
        Other = "other",
        /// A table, column, function or SQLite file is not there.
        MissingObject = "missing_object",
        /// A NOT NULL column has no default, and the step has no value for it.
        UnfilledColumn = "unfilled_column",
        /// A pattern matches no file, or a folder is missing.
        MissingFiles = "missing_files",
        /// Another run has loaded a file that this step was to load once.
        LoadedElsewhere = "loaded_elsewhere",
        TooManyConnections = "too_many_connections",
        /// A socket has failed, and the server itself has said nothing.
        Unreachable = "unreachable",
        ReadOnly = "read_only",
        /// An HTTP service has answered 409.
        Conflict = "conflict",
        Deadlock = "deadlock",
        /// An outage outlasted `retry_for`.
        WaitedOut = "waited_out",
        TimedOut = "timed_out",
        SkipLimit = "skip_limit",
        ProcessDied = "process_died",
        AssertionFailed = "assertion_failed",
        /// A `command` or an `exec` could not start, or has ended badly.
        ProgramFailed = "program_failed",
        /// A server has refused the login, or the account lacks a right.
        Denied = "denied",
        MissingVariable = "missing_variable",
        /// A column's type is no longer the one in the plan.
        TypeChanged = "type_changed",
        /// The ledger shows work that the state store has forgotten.
        StoreBehind = "store_behind",
        /// The state store shows work that the ledger has forgotten.
        TargetBehind = "target_behind",
        /// What a scan has stored for its merge is no longer whole.
        LostPartials = "lost_partials",
        /// A server's crash has emptied an unlogged table.
        EmptiedTable = "emptied_table",
        /// The receipt of a file that this step was loading once has been removed.
        LostReceipt = "lost_receipt",
    }
}

#[derive(Clone)]
pub struct Error {
    pub class: Class,
    pub code: Code,
    pub message: String,
    /// A library's own error. It is not scrubbed of secrets, so it is never printed or stored.
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// Makes an [`Error`]: `error!(Permanent, "…")`, or with a code `error!(Permanent[SkipLimit],
/// "…")`.
#[macro_export]
macro_rules! error {
    ($class:ident $([$code:ident])?, $($message:tt)+) => {
        $crate::Error::new($crate::Class::$class, format!($($message)+))
            $(.with_code($crate::Code::$code))?
    };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+)) };
}

impl Error {
    /// Every message passes through here, so none holds a value from the environment.
    pub fn new(class: Class, message: impl Into<String>) -> Self {
        Self {
            class,
            code: Code::Other,
            message: environment::scrub(message.into()),
            source: None,
        }
    }

    pub fn superseded() -> Self {
        Self::new(Class::Superseded, "another process has taken over")
    }

    pub fn with_class(self, class: Class) -> Self {
        Self { class, ..self }
    }

    pub fn with_code(self, code: Code) -> Self {
        Self { code, ..self }
    }

    pub fn with_source(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self {
            source: Some(Arc::new(source)),
            ..self
        }
    }

    /// Changes the message, and keeps the class, the code and the source.
    pub fn reworded(self, reword: impl FnOnce(&str) -> String) -> Self {
        Self {
            message: environment::scrub(reword(&self.message)),
            ..self
        }
    }

    /// Where no row can be set aside, a bad one fails the step.
    pub fn bad_row_is_permanent(self) -> Self {
        match self.class {
            Class::BadRow => self.with_class(Class::Permanent),
            _ => self,
        }
    }

    /// Whether the same request may simply be made again later.
    pub fn is_temporary(&self) -> bool {
        matches!(self.class, Class::Outage | Class::Contention)
    }

    /// The error of a socket, where `From` takes it for a file's.
    pub fn from_socket(cause: io::Error) -> Self {
        if is_out_of_descriptors(&cause) {
            return cause.into();
        }
        let error = match cause.kind() {
            io::ErrorKind::UnexpectedEof => error!(Outage[Unreachable], "the server hung up"),
            // TLS reports a certificate that it distrusts as invalid data.
            io::ErrorKind::InvalidData => error!(Permanent, "{cause}"),
            _ => error!(Outage[Unreachable], "{cause}"),
        };
        error.with_source(cause)
    }
}

fn is_out_of_descriptors(cause: &io::Error) -> bool {
    /// The same on every Unix. `io::ErrorKind` has no name for it.
    const EMFILE: i32 = 24;
    cause.raw_os_error() == Some(EMFILE)
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ({}): {}", self.class, self.code, self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

pub trait Context<T> {
    /// Puts the place in front of the cause.
    fn at<P: fmt::Display>(self, place: impl FnOnce() -> P) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn at<P: fmt::Display>(self, place: impl FnOnce() -> P) -> Result<T> {
        self.map_err(|error| {
            error
                .into()
                .reworded(|cause| format!("{}: {cause}", place()))
        })
    }
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        use io::ErrorKind::{Interrupted, StaleNetworkFileHandle, TimedOut};
        let cause = match cause.downcast::<Self>() {
            Ok(own) => return own,
            Err(cause) => cause,
        };
        let error = match cause.kind() {
            Interrupted | TimedOut | StaleNetworkFileHandle => error!(Transient, "{cause}"),
            _ if is_out_of_descriptors(&cause) => {
                error!(
                    Permanent,
                    "{cause}; lower --slots, or raise the limit with `ulimit -n`"
                )
            }
            _ => error!(Permanent, "{cause}"),
        };
        error.with_source(cause)
    }
}

/// Carries an error through `Read` or `Write`, to come out as it went in.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(cause: serde_json::Error) -> Self {
        error!(
            Permanent,
            "stored data cannot be read ({cause}); is it from a newer Partwise?"
        )
        .with_source(cause)
    }
}
