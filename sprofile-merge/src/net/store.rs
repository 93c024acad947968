//! A bucket in S3, GCS or Azure, or the file system, with credentials from the environment.

use super::{client, redact};
use crate::Error;
use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig, WriteMultipart};
use std::io::{self, Read, Write};
use std::time::{Duration, SystemTime};

/// A larger file goes up in parts of this size.
const PART_BYTES: u64 = 8 << 20;

/// Keys are whole paths within the bucket. Its errors hold no secret.
pub(crate) struct Store {
    objects: Box<dyn ObjectStore>,
    /// The address up to the first key.
    root: String,
    /// The rest of the address, with no slash at either end.
    pub prefix: String,
}

#[derive(Clone)]
pub(crate) struct Object {
    pub key: String,
    pub bytes: u64,
    pub modified: SystemTime,
}

impl From<object_store::ObjectMeta> for Object {
    fn from(meta: object_store::ObjectMeta) -> Self {
        Self { key: meta.location.into(), bytes: meta.size, modified: meta.last_modified.into() }
    }
}

fn failed(error: object_store::Error) -> io::Error {
    let kind = match error {
        object_store::Error::NotFound { .. } => io::ErrorKind::NotFound,
        _ => io::ErrorKind::Other,
    };
    let mut text = redact::describe(&error);
    if text.ends_with("URL scheme is not allowed") {
        text += "; for an endpoint without TLS, set AWS_ALLOW_HTTP, or its like, to true";
    }
    io::Error::new(kind, text)
}

/// Taken as it is spelled, `%` included.
fn path(key: &str) -> io::Result<Path> {
    Path::parse(key).map_err(io::Error::other)
}

fn connect(scheme: &str, bucket: &str) -> Option<object_store::Result<Box<dyn ObjectStore>>> {
    client::choose_cryptography();
    // The default is three minutes, in which a user would be told nothing.
    let retry_timeout = 2 * client::CONNECT_TIMEOUT + Duration::from_secs(1);
    let retry = RetryConfig { max_retries: 5, retry_timeout, ..RetryConfig::default() };
    let url = format!("{scheme}://{bucket}");
    // The builders are alike, but share no trait.
    macro_rules! build {
        ($builder:ty, $prefix:literal) => {{
            let mut builder = <$builder>::from_env().with_url(url).with_retry(retry);
            // By default a whole object must come in 30 s. Only silence should end a request so soon.
            for (name, value) in [("timeout", "1h"), ("read_timeout", "30s")] {
                let is_set = std::env::var_os([$prefix, &name.to_uppercase()].concat()).is_some();
                if let (false, Ok(key)) = (is_set, name.parse()) {
                    builder = builder.with_config(key, value);
                }
            }
            builder.build().map(|store| Box::new(store) as _)
        }};
    }
    Some(match (scheme, bucket) {
        ("file", "") => Ok(Box::new(LocalFileSystem::new().with_fsync(true))),
        (_, "") => return None,
        ("s3", _) => build!(AmazonS3Builder, "AWS_"),
        ("gs", _) => build!(GoogleCloudStorageBuilder, "GOOGLE_"),
        ("az", _) => build!(MicrosoftAzureBuilder, "AZURE_"),
        _ => return None,
    })
}

impl Store {
    /// Connects to nothing yet. A bad address is not repeated, as it may hold a secret by mistake.
    pub fn open(address: &str) -> Result<Self, Error> {
        let (scheme, rest) = address.split_once("://").unwrap_or_default();
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if scheme != "file" && (rest.contains('?') || bucket.contains(['@', ':'])) {
            return Err(Error::Usage(
                "a store's address takes no password, port or query; give credentials and the \
                 endpoint in AWS_*, GOOGLE_* or AZURE_* variables"
                    .into(),
            ));
        }
        let (Ok(prefix), Some(objects)) = (path(prefix), connect(scheme, bucket)) else {
            return Err(Error::Usage(
                "a store's address is s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, \
                 az://CONTAINER/PREFIX or file:///FOLDER"
                    .into(),
            ));
        };
        let root = format!("{scheme}://{bucket}/");
        let objects = objects
            .map_err(|error| Error::Refused(format!("cannot use {root}: {}", failed(error))))?;
        Ok(Self { objects, root, prefix: prefix.into() })
    }

    /// Takes the last part off the address, and returns it.
    pub fn pop(&mut self) -> String {
        let whole = std::mem::take(&mut self.prefix);
        let (folder, name) = whole.rsplit_once('/').unwrap_or(("", &whole));
        self.prefix = folder.into();
        name.into()
    }

    /// The key of something below the address.
    pub fn key(&self, relative: &str) -> String {
        format!("{}/{relative}", self.prefix).trim_matches('/').into()
    }

    /// The reverse.
    pub fn relative<'a>(&self, key: &'a str) -> &'a str {
        key.strip_prefix(&self.prefix).unwrap_or(key).trim_start_matches('/')
    }

    pub fn address(&self, key: &str) -> String {
        format!("{}{key}", self.root)
    }

    /// Everything below a folder.
    pub async fn list(&self, folder: &str) -> io::Result<Vec<Object>> {
        let listing = self.objects.list(Some(&path(folder)?));
        listing.map_ok(Object::from).try_collect().await.map_err(failed)
    }

    /// The folders and objects directly in one.
    pub async fn children(&self, folder: &str) -> io::Result<(Vec<String>, Vec<Object>)> {
        let found = self.objects.list_with_delimiter(Some(&path(folder)?)).await.map_err(failed)?;
        let folders = found.common_prefixes.into_iter().map(String::from).collect();
        Ok((folders, found.objects.into_iter().map(Object::from).collect()))
    }

    pub async fn find(&self, key: &str) -> io::Result<Option<Object>> {
        match self.objects.head(&path(key)?).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found.map_err(failed)?.into())),
        }
    }

    pub async fn get(&self, key: &str, out: &mut impl Write) -> io::Result<()> {
        let mut body = self.objects.get(&path(key)?).await.map_err(failed)?.into_stream();
        while let Some(bytes) = body.try_next().await.map_err(failed)? {
            out.write_all(&bytes)?;
        }
        Ok(())
    }

    /// The object appears whole or not at all.
    pub async fn put(&self, key: &str, mut input: impl Read) -> io::Result<()> {
        let mut next = || {
            let mut part = Vec::new();
            input.by_ref().take(PART_BYTES).read_to_end(&mut part).map(|_| part)
        };
        let (path, mut part) = (path(key)?, next()?);
        if (part.len() as u64) < PART_BYTES {
            return self.objects.put(&path, part.into()).await.map(drop).map_err(failed);
        }
        let upload = self.objects.put_multipart(&path).await.map_err(failed)?;
        let mut upload = WriteMultipart::new_with_chunk_size(upload, PART_BYTES as usize);
        let sent = async {
            while !part.is_empty() {
                upload.put(part.into());
                upload.wait_for_capacity(1).await.map_err(failed)?;
                part = next()?;
            }
            Ok(())
        };
        match sent.await {
            Ok(()) => upload.finish().await.map(drop).map_err(failed),
            Err(error) => {
                // The first error says more than this one would.
                let _ = upload.abort().await;
                Err(error)
            }
        }
    }

    pub async fn delete(&self, key: &str) -> io::Result<()> {
        match self.objects.delete(&path(key)?).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            deleted => deleted.map_err(failed),
        }
    }
}
