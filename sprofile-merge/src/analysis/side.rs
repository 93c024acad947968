//! One side of a comparison.

use crate::filter::parse_tag;
use crate::{Error, Keep, Logs, Moment, Profile, Query};
use std::str::FromStr;

/// A range `FROM..TO`, or a tag `KEY=VALUE`.
#[derive(Clone, Debug)]
pub(crate) enum Side {
    Range(Option<Moment>, Option<Moment>),
    Tag((String, String)),
}

impl FromStr for Side {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bound = |text: &str| (!text.is_empty()).then(|| text.parse()).transpose();
        match text.split_once("..") {
            _ if text.contains('=') => parse_tag(text).map(Self::Tag),
            Some((from, to)) => Ok(Self::Range(bound(from)?, bound(to)?)),
            None => Err(Error::Usage(
                "give a range, as in 01:00..02:00, or a tag, as in version=1.4".into(),
            )),
        }
    }
}

/// The query for one side.
pub(crate) fn narrowed(query: &Query, side: Option<&Side>) -> Query {
    let mut query = query.clone();
    let filter = &mut query.filter;
    match side.cloned() {
        Some(Side::Range(from, to)) => {
            (filter.from, filter.to) = (from.or(filter.from.take()), to.or(filter.to.take()));
        }
        Some(Side::Tag(tag)) => {
            filter.tags.retain(|(key, _)| *key != tag.0);
            filter.tags.push(tag);
        }
        None => {}
    }
    query
}

/// One side's samples. An empty side would make everything look new or gone.
pub(crate) fn profile(
    logs: &Logs,
    query: &Query,
    side: Option<&Side>,
    keep: Keep,
) -> Result<Profile, Error> {
    let profile = narrowed(query, side).profile(logs, keep)?;
    if profile.overview.runs.is_empty() && profile.rows.is_empty() {
        return Err(Error::Refused("one side is empty, so there is nothing to compare".into()));
    }
    Ok(profile)
}
