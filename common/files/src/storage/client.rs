//! The connection to S3: its settings, the runtime that serves it, and what its errors mean.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::path::Path;
use std::sync::{LazyLock, Mutex, mpsc};
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::client::{HttpError, HttpErrorKind};
use object_store::{ClientConfigKey, RetryConfig, RetryError};
use partwise_base::{Class, Error, Result, bail, environment, error, lock};
use tokio::runtime::Runtime;

use super::BUCKET_SCHEME;

/// After so long with no answer, the server counts as out of reach.
const SILENCE: &str = "30s";
const THREADS: usize = 2;
const LONGEST_KEY: usize = 1024;

/// Readers and writers of files block, so the requests run on threads of their own.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(THREADS)
        .thread_name("s3")
        .enable_all()
        .build()
});
static CLIENTS: Mutex<BTreeMap<String, AmazonS3>> = Mutex::new(BTreeMap::new());

/// A request that is under way.
pub struct Pending<T>(mpsc::Receiver<T>);

pub fn start<T: Send + 'static>(
    request: impl Future<Output = T> + Send + 'static,
) -> Result<Pending<T>> {
    let runtime = RUNTIME.as_ref();
    let runtime = runtime.map_err(|cause| error!(Permanent, "no thread for S3: {cause}"))?;
    let (sender, receiver) = mpsc::channel();
    runtime.spawn(async move { drop(sender.send(request.await)) });
    Ok(Pending(receiver))
}

impl<T> Pending<T> {
    pub fn wait(self) -> Result<T> {
        let answer = self.0.recv();
        answer.map_err(|_| error!(Transient, "a request to S3 ended without an answer"))
    }
}

pub fn wait_for<T: Send + 'static>(
    request: impl Future<Output = object_store::Result<T>> + Send + 'static,
) -> Result<T> {
    start(request)?.wait()?.map_err(classify)
}

fn connect(bucket: &str) -> Result<AmazonS3> {
    let mut builder = AmazonS3Builder::from_env();
    for secret in [Key::SecretAccessKey, Key::Token] {
        environment::hide(&builder.get_config_value(&secret).unwrap_or_default());
    }
    // The library would go on to the machine's own role, which may be another account's.
    if std::env::var_os("AWS_PROFILE").is_some()
        && builder.get_config_value(&Key::AccessKeyId).is_none()
    {
        bail!(
            Usage,
            "AWS_PROFILE is not read; export its keys, as `aws configure export-credentials \
             --format env` prints them"
        );
    }
    let endpoint = [Key::S3Endpoint, Key::Endpoint].iter();
    let endpoint = endpoint
        .flat_map(|key| builder.get_config_value(key))
        .next();
    if endpoint.is_some_and(|url| url.starts_with("http://")) {
        builder = builder.with_allow_http(true);
    }
    // Longer outages are for the step's own `retry_for`, under which `status` shows them.
    let retry = RetryConfig {
        max_retries: 3,
        retry_timeout: Duration::from_secs(10),
        ..RetryConfig::default()
    };
    let built = builder
        .with_bucket_name(bucket)
        .with_retry(retry)
        .with_disable_bulk_delete(true)
        .with_config(Key::Client(ClientConfigKey::ReadTimeout), SILENCE)
        // A large object may take any time, as long as it keeps coming.
        .with_config(Key::Client(ClientConfigKey::Timeout), "30days")
        .build();
    built.map_err(|cause| error!(Usage, "the AWS_* variables do not fit together: {cause}"))
}

/// For a name that a row gives. It has no `..`, no empty part and no control character.
pub fn check_object_name(path: &Path) -> Result<()> {
    Object::at(path)
        .map(drop)
        .map_err(|cause| match cause.class {
            Class::Permanent => cause.with_class(Class::BadRow),
            _ => cause,
        })
}

/// An object, or a folder of them.
#[derive(Clone)]
pub struct Object {
    pub client: AmazonS3,
    pub key: object_store::path::Path,
}

impl Object {
    pub fn at(path: &Path) -> Result<Self> {
        let text = path.to_string_lossy();
        let rest = text.strip_prefix(BUCKET_SCHEME).unwrap_or(&text);
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let is_in_a_name = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
        if !bucket.starts_with(char::is_alphanumeric) || !bucket.chars().all(is_in_a_name) {
            bail!(
                Usage,
                "{bucket:?} is not a bucket's name; write s3://bucket/folder/"
            );
        }
        if key.len() > LONGEST_KEY {
            bail!(
                Permanent,
                "an object's name has at most {LONGEST_KEY} bytes"
            );
        }
        let key = object_store::path::Path::parse(key)
            .map_err(|cause| error!(Permanent, "it cannot be an object's name: {cause}"))?;
        let mut clients = lock(&CLIENTS);
        let client = match clients.get(bucket) {
            Some(client) => client.clone(),
            None => connect(bucket)?,
        };
        clients.insert(bucket.into(), client.clone());
        Ok(Self { client, key })
    }
}

fn find<T: std::error::Error + 'static>(cause: &object_store::Error) -> Option<&T> {
    std::iter::successors(cause.source(), |&it| it.source()).find_map(|it| it.downcast_ref())
}

pub fn status_of(cause: &object_store::Error) -> Option<u16> {
    Some(find::<RetryError>(cause)?.status()?.as_u16())
}

/// The code in a refusal. The rest of its body may quote the request's signature.
fn code_of(cause: &object_store::Error) -> Option<&str> {
    let body = find::<RetryError>(cause)?.body()?;
    Some(body.split_once("<Code>")?.1.split_once("</Code>")?.0)
}

pub fn classify(cause: object_store::Error) -> Error {
    let root = std::iter::successors(cause.source(), |&it| it.source()).last();
    let root = root.map_or(cause.to_string(), ToString::to_string);
    let code = code_of(&cause).map_or(String::new(), |code| format!(" {code}"));
    let is_unanswered = find::<HttpError>(&cause).is_some_and(|it| {
        it.kind() != HttpErrorKind::InvalidRequest && !distrusts_certificate(&cause)
    });
    let asks_for_a_role = std::env::var_os("AWS_ACCESS_KEY_ID").is_none();
    match status_of(&cause) {
        Some(412) => super::changed_while_read(),
        Some(status @ (401 | 403)) => error!(
            Permanent,
            "S3 refuses ({status}{code}); check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and the \
             account's rights"
        ),
        Some(404) => error!(
            Permanent,
            "S3 has no such bucket or object (404{code}); check the name and AWS_ENDPOINT_URL"
        ),
        // S3 may report its own failure in the body of a 200.
        Some(status @ (200 | 408 | 429 | 500 | 502..=504)) => {
            error!(Outage, "S3 answers {status}{code}")
        }
        Some(status) => error!(
            Permanent,
            "S3 answers {status}{code}; check AWS_REGION and AWS_ENDPOINT_URL"
        ),
        None if is_unanswered && asks_for_a_role => error!(
            Outage,
            "S3, or the source of this machine's role, is out of reach: {root}; if it has no role, \
             set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        ),
        None if is_unanswered => error!(Outage, "S3 is out of reach: {root}"),
        None => error!(Permanent, "S3: {root}"),
    }
}

/// TLS reports that as invalid data, inside other errors of I/O.
fn distrusts_certificate(cause: &object_store::Error) -> bool {
    let outermost = find::<std::io::Error>(cause);
    let mut nested = std::iter::successors(outermost, |it| it.get_ref()?.downcast_ref());
    nested.any(|it| it.kind() == std::io::ErrorKind::InvalidData)
}
