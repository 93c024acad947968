//! Lists stores, and copies what is needed into nameless temporary files.

use super::Need;
use super::key::Key;
use crate::load::{Fetched, Source, Spool, is_address};
use crate::net::client;
use crate::net::store::{Object, Store};
use crate::{Error, Notice, NoticeKind};
use std::collections::BTreeMap;
use std::io::{self, Seek};
use std::path::PathBuf;
use std::time::Duration;

/// An agent renews a live epoch's object every minute or so. After this long, it has gone too.
const LIVE_FOR: Duration = Duration::from_secs(300);
/// What is fetched from below a prefix, besides the agent's objects.
const ENDINGS: [&str; 5] = [".sprof", ".sprof.gz", ".tar", ".tar.gz", ".tgz"];
/// A larger object passes through a file of its own.
const IN_MEMORY_BYTES: usize = 1 << 20;

/// The addresses among some inputs. Asked again, it fetches only what has changed.
pub(crate) struct Fetcher {
    stores: Vec<Store>,
    needs: Vec<Need>,
    has_other_inputs: bool,
    /// For what will never change. The rest gets a new one each time, so that its room is freed.
    lasting: Spool,
    /// By address and length.
    held: BTreeMap<(String, u64), Source>,
}

struct Listed<'a> {
    store: &'a Store,
    object: Object,
    key: Option<Key>,
}

impl<'a> Listed<'a> {
    fn new(store: &'a Store, object: Object) -> Self {
        Self { store, key: Key::parse(&object.key), object }
    }

    fn id(&self) -> (String, u64) {
        (self.store.address(&self.object.key), self.object.bytes)
    }

    fn rank(&self) -> Option<(u64, bool)> {
        self.key.as_ref().map(Key::rank)
    }

    fn may_grow(&self) -> bool {
        self.key.as_ref().is_none_or(|key| key.is_live)
    }

    fn is_live(&self) -> bool {
        self.key.as_ref().is_some_and(|key| key.is_live)
            && self.object.modified.elapsed().unwrap_or_default() < LIVE_FOR
    }

    /// An agent may replace an object with a longer one between the listing and this.
    async fn download(mut self, spool: &Spool) -> io::Result<Source> {
        let mut copy = tempfile::spooled_tempfile(IN_MEMORY_BYTES);
        while let Err(error) = self.store.get(&self.object.key, &mut copy).await {
            let Some(key) = self.key.clone().filter(|_| error.kind() == io::ErrorKind::NotFound)
            else {
                return Err(error);
            };
            let (mut later, root) = (Vec::new(), self.object.key.strip_suffix(&key.path()));
            for folder in root
                .iter()
                .flat_map(|root| key.folders().into_iter().map(move |f| [*root, &f].concat()))
            {
                let found = self.store.list(&folder).await?;
                later.extend(found.into_iter().map(|object| Self::new(self.store, object)));
            }
            later.retain(|it| it.key.as_ref().is_some_and(|it| it.epoch == key.epoch));
            let best = later.into_iter().max_by_key(Self::rank);
            self = best.filter(|best| best.rank() > self.rank()).ok_or(error)?;
        }
        copy.rewind()?;
        Source::fetched(self.id().0, copy, spool)
    }
}

fn last_part(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or(key)
}

/// Goes folder by folder as far as the days, so that those which are not needed are never listed.
fn list(store: &Store, needs: &[Need]) -> io::Result<(Vec<Object>, bool)> {
    let (mut folders, mut objects, mut skipped) = (vec![store.prefix.clone()], Vec::new(), false);
    while !folders.is_empty() {
        let look = async |folder: String| match last_part(&folder).starts_with("date=") {
            true => Ok((Vec::new(), store.list(&folder).await?)),
            false => store.children(&folder).await,
        };
        for found in client::all(std::mem::take(&mut folders).into_iter().map(look)) {
            let (below, more) = found?;
            for folder in below {
                let is_needed = needs.iter().any(|need| need.looks_in(&folder));
                folders.extend(is_needed.then_some(folder));
                skipped |= !is_needed;
            }
            objects.extend(more);
        }
    }
    if objects.is_empty() && !skipped && !store.prefix.is_empty() {
        return Ok((Vec::from_iter(client::block_on(store.find(&store.prefix))?), false));
    }
    objects.retain(|object| ENDINGS.iter().any(|ending| object.key.ends_with(ending)));
    Ok((objects, skipped))
}

impl Fetcher {
    /// It fetches whatever any of `needs` needs.
    pub fn new(inputs: &[PathBuf], needs: Vec<Need>) -> Result<Self, Error> {
        let addresses = inputs.iter().filter(|input| is_address(input));
        let stores = addresses.map(|address| Store::open(&address.to_string_lossy()));
        let stores: Vec<_> = stores.collect::<Result<_, _>>()?;
        let (has_other_inputs, (lasting, held)) = (stores.len() < inputs.len(), Default::default());
        Ok(Self { stores, needs, has_other_inputs, lasting, held })
    }

    /// Each epoch's best copy if it is needed, and all that the agent did not write.
    fn needed(&self, notices: &mut Vec<Notice>) -> Result<Vec<Listed<'_>>, Error> {
        let (mut epochs, mut others, mut skipped_any) = (BTreeMap::new(), Vec::new(), false);
        for store in &self.stores {
            let address = store.address(&store.prefix);
            let (objects, skipped) = list(store, &self.needs)
                .map_err(|error| Error::Refused(format!("cannot list {address}: {error}")))?;
            if objects.is_empty() && !skipped {
                notices.push(Notice::skipped(&address, "it holds no log"));
            }
            skipped_any |= skipped;
            for listed in objects.into_iter().map(|object| Listed::new(store, object)) {
                match listed.key.as_ref().map(|key| key.epoch) {
                    Some(epoch) if epochs.get(&epoch).and_then(Listed::rank) > listed.rank() => {}
                    Some(epoch) => _ = epochs.insert(epoch, listed),
                    None => others.push(listed),
                }
            }
        }
        let keys = Vec::from_iter(epochs.values().filter_map(|listed| listed.key.as_ref()));
        let are_all = others.is_empty() && !self.has_other_inputs;
        let chosen = Vec::from_iter(self.needs.iter().map(|need| need.choose(&keys, are_all)));
        skipped_any |= !epochs.is_empty();
        for (at, listed) in epochs.into_values().enumerate() {
            others.extend(chosen.iter().any(|needed| needed[at]).then_some(listed));
        }
        if others.is_empty() && skipped_any {
            let text = "the store has logs, but none of that --service, --host or time";
            notices.push(Notice::new(NoticeKind::Advice, text));
        }
        Ok(others)
    }

    /// `progress` is told the bytes done, and the bytes in all.
    pub fn fetch(&mut self, progress: impl Fn(u64, u64)) -> Result<Fetched, Error> {
        let (mut notices, passing) = (Vec::new(), Spool::default());
        let needed = self.needed(&mut notices)?;
        let (total, done) =
            (needed.iter().map(|it| it.object.bytes).sum(), std::cell::Cell::new(0));
        let copy = async |listed: Listed<'_>| {
            let (id, is_live) = (listed.id(), listed.is_live());
            let spool = if listed.may_grow() { &passing } else { &self.lasting };
            let source = match self.held.get(&id) {
                Some(held) => Ok(held.clone()),
                None => listed.download(spool).await,
            };
            done.set(done.get() + id.1);
            progress(done.get(), total);
            (id, source.map(|source| source.with_liveness(is_live)))
        };
        let mut held = BTreeMap::new();
        for (id, source) in client::all(needed.into_iter().map(copy)) {
            match source {
                Ok(source) => _ = held.insert(id, source),
                Err(error) => notices.push(Notice::unreadable(&id.0, error)),
            }
        }
        self.held = held;
        Ok(Fetched { sources: self.held.values().cloned().collect(), notices })
    }
}
