//! Fetches debug files by build id from the servers in `DEBUGINFOD_URLS`, into the cache that
//! elfutils' own client uses.

use super::elf::Elf;
use crate::human::hex;
use crate::net::{client, redact};
use reqwest::{Client, StatusCode};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs};

/// An empty file in the cache says that no server had it. It is believed for this long.
const MISS_LIFE: Duration = Duration::from_secs(600);

pub(super) struct Debuginfod {
    /// Each address, and whether it has failed. One that has is not waited for again.
    servers: Vec<(String, AtomicBool)>,
    client: OnceLock<Result<Client, String>>,
}

fn number(variable: &str) -> Option<u64> {
    env::var(variable).ok()?.trim().parse().ok()
}

fn connect() -> Result<Client, String> {
    let mut builder = client::builder();
    if let seconds @ 1.. = number("DEBUGINFOD_TIMEOUT").unwrap_or(90) {
        builder = builder.read_timeout(Duration::from_secs(seconds));
    }
    if let Some(file) = env::var_os("DEBUGINFOD_HEADERS_FILE") {
        let lines = fs::read_to_string(file)
            .map_err(|error| format!("cannot read DEBUGINFOD_HEADERS_FILE: {error}"))?;
        let headers = lines.lines().filter_map(|line| line.split_once(':'));
        let headers = headers.filter_map(|(name, it)| client::secret_header(name, it.as_bytes()));
        builder = builder.default_headers(headers.collect());
    }
    builder.build().map_err(client::failed)
}

impl Debuginfod {
    pub fn from_env() -> Self {
        let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // The other words are options for checking signatures.
        let urls = urls.split_whitespace().filter(|word| word.starts_with("http"));
        let servers = urls.map(|url| (url.trim_end_matches('/').into(), false.into())).collect();
        Self { servers, client: OnceLock::new() }
    }

    pub fn is_in_use(&self) -> bool {
        !self.servers.is_empty()
    }

    /// The debug file, or else the program, which may still have its names.
    pub fn fetch(&self, id: &[u8], note: &dyn Fn(String)) -> Option<Elf> {
        let cache =
            super::search::debuginfod_cache().filter(|_| self.is_in_use() && !id.is_empty())?;
        let mut kinds = ["debuginfo", "executable"].into_iter();
        kinds.find_map(|kind| self.fetch_kind(id, kind, cache.join(hex(id)).join(kind), note))
    }

    fn fetch_kind(
        &self,
        id: &[u8],
        kind: &str,
        path: PathBuf,
        note: &dyn Fn(String),
    ) -> Option<Elf> {
        let open = |path: &Path| Elf::open(path).filter(|elf| elf.build_id == id);
        let cached = fs::metadata(&path).ok();
        let age = cached.as_ref().and_then(|file| file.modified().ok()?.elapsed().ok());
        if cached.is_some_and(|file| file.len() > 0 || age < Some(MISS_LIFE)) {
            return open(&path);
        }
        let mut misses = 0;
        for (server, has_failed) in self.servers.iter().filter(|it| !it.1.load(Ordering::Relaxed)) {
            let url = format!("{server}/buildid/{}/{kind}", hex(id));
            let why = match client::block_on(self.download(&url, &path)) {
                Ok(None) => {
                    misses += 1;
                    continue;
                }
                Ok(Some(file)) if open(file.path()).is_none() => "it sent another file".into(),
                Ok(Some(file)) => match file.persist(&path) {
                    Ok(_) => return open(&path),
                    Err(error) => error.to_string(),
                },
                Err(why) => why,
            };
            has_failed.store(true, Ordering::Relaxed);
            note(redact::text(&format!("no symbols come from the debuginfod at {server}: {why}")));
        }
        if misses > 0 && misses == self.servers.len() {
            // Without it, the servers are merely asked again.
            let _ = fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, ""));
        }
        None
    }

    /// Into a file beside `path`. Nothing if the server does not have it.
    async fn download(
        &self,
        url: &str,
        path: &Path,
    ) -> Result<Option<tempfile::NamedTempFile>, String> {
        let request = self.client.get_or_init(connect).clone()?.get(url);
        let response = request.send().await.map_err(client::failed)?;
        let most = number("DEBUGINFOD_MAXSIZE").filter(|&bytes| bytes > 0).unwrap_or(u64::MAX);
        if response.status() == StatusCode::NOT_FOUND || response.content_length() > Some(most) {
            return Ok(None);
        }
        let mut response = response.error_for_status().map_err(client::failed)?;
        let folder = path.with_file_name("");
        let unwritable = |error| {
            format!("cannot write in {} ({error}); set DEBUGINFOD_CACHE_PATH", folder.display())
        };
        let file =
            fs::create_dir_all(&folder).and_then(|()| tempfile::NamedTempFile::new_in(&folder));
        let mut file = file.map_err(unwritable)?;
        while let Some(bytes) = response.chunk().await.map_err(client::failed)? {
            file.write_all(&bytes).map_err(unwritable)?;
        }
        Ok(Some(file))
    }
}
