//! A profile of what one epoch has gained.

use super::Sums;
use super::feed::Feed;
use crate::{Keep, Overview, Profile, Query, Sink, Span};
use sprofile_format::Batch;

struct Ignore;

impl Sink for Ignore {}

impl Query {
    /// `read` passes on each of the epoch's batches, and whether it is new. There is no live heap.
    pub(crate) fn profile_growth<T>(
        &self,
        keep: Keep,
        read: impl FnOnce(&mut dyn FnMut(&Batch, bool)) -> T,
    ) -> (Profile, T) {
        let (catalog, mut sums) = (self.catalog(), Sums::new(keep));
        let mut feed = Feed::new(self, Span::ALWAYS, &catalog);
        let outcome = read(&mut |batch, is_new| {
            if is_new {
                feed.batch(batch, "", &mut sums);
            } else if batch.first {
                feed.batch(batch, "", &mut Ignore);
            }
        });
        drop(feed);
        (sums.finish(catalog, Overview::default()), outcome)
    }
}
