//! What some stores hold, for a command that goes on running.

use super::{Fetch, Fetched};
use crate::{Error, Notice, NoticeKind};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// The stores are asked no more often than this.
const EVERY: Duration = Duration::from_secs(10);

pub(crate) struct Polled(Mutex<(Fetch, Fetched, Instant)>);

impl Polled {
    pub fn new(mut fetch: Fetch) -> Result<Self, Error> {
        let fetched = fetch()?;
        Ok(Self((fetch, fetched, Instant::now()).into()))
    }

    /// While a store cannot be reached, it is what was there before, with a notice.
    pub fn current(&self) -> Fetched {
        let (fetch, fetched, since) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if since.elapsed() > EVERY {
            match fetch() {
                Ok(newer) => *fetched = newer,
                Err(error) => {
                    let text = format!("{error}; newer logs are missing");
                    fetched.notices = vec![Notice::new(NoticeKind::Unreadable, text)];
                }
            }
            *since = Instant::now();
        }
        fetched.clone()
    }

    /// Changes when [`current`](Self::current) does.
    pub fn version(&self) -> u64 {
        let (Fetched { sources, notices }, mut hasher) = (self.current(), DefaultHasher::new());
        for source in sources {
            let bytes = source.open().and_then(|mut it| it.seek(std::io::SeekFrom::End(0))).ok();
            (&source.name, bytes, source.is_live()).hash(&mut hasher);
        }
        notices.len().hash(&mut hasher);
        hasher.finish()
    }
}
