//! A folder of a test's own, in the bucket of the S3 server.

use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::runtime::Runtime;

use super::{Site, server};

pub struct Bucket {
    /// `http://KEY:SECRET@HOST/BUCKET`
    pub server: String,
    folder: String,
    client: AmazonS3,
    runtime: Runtime,
}

/// The key, the secret, the endpoint and the bucket.
fn parts(url: &str) -> [String; 4] {
    let (keys, rest) = url.trim_start_matches("http://").split_once('@').unwrap();
    let (key, secret) = keys.split_once(':').unwrap();
    let (host, bucket) = rest.split_once('/').unwrap();
    [key, secret, &format!("http://{host}"), bucket].map(String::from)
}

impl Bucket {
    pub fn new() -> Self {
        partwise_sql::install_tls();
        let server = server("PARTWISE_TEST_S3");
        let [key, secret, endpoint, bucket] = parts(&server);
        let client = AmazonS3Builder::new()
            .with_access_key_id(key)
            .with_secret_access_key(secret)
            .with_endpoint(endpoint)
            .with_bucket_name(bucket)
            .with_allow_http(true)
            .with_disable_bulk_delete(true);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        Self {
            server,
            folder: uuid::Uuid::new_v4().simple().to_string(),
            client: client.build().unwrap(),
            runtime: runtime.enable_all().build().unwrap(),
        }
    }

    pub fn url(&self) -> String {
        format!("s3://{}/{}", parts(&self.server)[3], self.folder)
    }

    /// Gives a site the keys, and the folder as `${BUCKET}`. `server` may be a proxy's URL.
    pub fn serve(&self, site: Site, server: &str) -> Site {
        let [key, secret, endpoint, _] = parts(server);
        site.with("AWS_ACCESS_KEY_ID", &key)
            .with("AWS_SECRET_ACCESS_KEY", &secret)
            .with("AWS_ENDPOINT_URL", &endpoint)
            .with("BUCKET", &self.url())
    }

    fn key(&self, name: &str) -> Path {
        Path::parse(format!("{}/{name}", self.folder)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let payload = contents.as_ref().to_vec().into();
        self.runtime
            .block_on(self.client.put(&self.key(name), payload))
            .unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        let bytes = async { self.client.get(&self.key(name)).await?.bytes().await };
        String::from_utf8(self.runtime.block_on(bytes).unwrap().into()).unwrap()
    }

    /// All of them, hidden ones too, in order.
    pub fn names(&self) -> Vec<String> {
        let listing = self.client.list(Some(&self.key(""))).try_collect();
        let objects: Vec<_> = self.runtime.block_on(listing).unwrap();
        let name = |it: &object_store::ObjectMeta| {
            it.location.as_ref()[self.folder.len() + 1..].to_owned()
        };
        let mut names: Vec<String> = objects.iter().map(name).collect();
        names.sort();
        names
    }
}
