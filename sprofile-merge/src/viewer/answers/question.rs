//! What the page asks, in the command's own words.

use crate::filter::parse_tag;
use crate::{Error, Filter, Logs, Moment, Query, Span, human};
use serde::Serialize;
use std::str::FromStr;

/// A `view`, and its options without their dashes. None of them names a file.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(in crate::viewer) struct Question(pub Vec<(String, String)>);

impl Question {
    pub fn new(view: &str) -> Self {
        Self::default().with("view", view)
    }

    pub fn with(mut self, option: &str, value: impl ToString) -> Self {
        self.0.push((option.into(), value.to_string()));
        self
    }

    /// From a view and its arguments, such as a finding has. An option may have no value.
    pub fn of_words(words: &[String]) -> Self {
        let mut question = Self::new(words.first().map_or("", String::as_str));
        for word in words.iter().skip(1) {
            match (word.strip_prefix("--"), question.0.last_mut()) {
                (Some(option), _) => question = question.with(option, ""),
                (None, Some((_, value))) => value.clone_from(word),
                (None, None) => {}
            }
        }
        question
    }

    pub fn all<'a>(&'a self, option: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |given| given.0 == option).map(|given| given.1.as_str())
    }

    pub fn get<'a>(&'a self, option: &'a str) -> Option<&'a str> {
        self.all(option).next()
    }

    fn parsed<T: FromStr<Err = Error>>(&self, option: &str) -> Result<Vec<T>, Error> {
        self.all(option).map(str::parse).collect()
    }

    /// The query that the command would make of `given`'s options and then these. The page offers
    /// only what has passed `given`, so its choices take the place of `given`'s.
    pub fn narrow(&self, given: &Query, logs: &Logs) -> Result<Query, Error> {
        fn choose<T>(known: &mut Vec<T>, chosen: Vec<T>) {
            if !chosen.is_empty() {
                *known = chosen;
            }
        }
        let mut query = Query { filter: fixed(&given.filter, logs)?, ..given.clone() };
        let filter = &mut query.filter;
        let allowed = filter.range(logs)?.span;
        for (option, known) in [
            ("service", &mut filter.services),
            ("host", &mut filter.hosts),
            ("process", &mut filter.processes),
            ("thread", &mut filter.threads),
            ("context", &mut filter.contexts),
            ("nest", &mut filter.nests),
            ("wait", &mut filter.waits),
            ("site", &mut filter.sites),
            ("request", &mut filter.requests),
        ] {
            choose(known, self.all(option).map(Into::into).collect());
        }
        choose(&mut filter.states, self.parsed("state")?);
        choose(&mut filter.include, self.parsed("include")?);
        filter.exclude.extend(self.parsed("exclude")?);
        query.shape.hide.extend(self.parsed("hide")?);
        let tags = self.all("tag").map(parse_tag).collect::<Result<Vec<_>, _>>()?;
        filter.tags.retain(|known| tags.iter().all(|tag| tag.0 != known.0));
        filter.tags.extend(tags);

        let (from, to) = (self.parsed("from")?.pop(), self.parsed("to")?.pop());
        if from.is_some() || to.is_some() {
            let asked = Filter { from, to, ..Filter::default() }.range(logs)?.span;
            let Span { from_ns, to_ns } = asked.within(allowed);
            if from_ns >= to_ns {
                let shown = human::period(given.filter.extent(logs).within(allowed));
                return Err(Error::Usage(format!("that range is outside those shown, {shown}")));
            }
            filter.from = Some(Moment::from_unix_ns(from_ns));
            filter.to = (to_ns < Span::ALWAYS.to_ns).then(|| Moment::from_unix_ns(to_ns));
        }
        if let Some(at) = self.parsed("at")?.pop() {
            (query.at, filter.to) = (at, None);
        }
        Ok(query)
    }
}

/// The filter with its times made absolute, since `-10m` would move with the choice of processes.
fn fixed(filter: &Filter, logs: &Logs) -> Result<Filter, Error> {
    let range = filter.range(logs)?;
    let from_ns = range.span.from_ns.max(range.newest_ns);
    Ok(Filter {
        from: (from_ns > 0).then(|| Moment::from_unix_ns(from_ns)),
        to: filter.to.as_ref().map(|_| Moment::from_unix_ns(range.span.to_ns)),
        last: false,
        ..filter.clone()
    })
}

/// The options that a page's commands start from.
pub(in crate::viewer) fn given(query: &Query, logs: &Logs) -> Result<Question, Error> {
    let (mut given, shape) = (Question::default(), &query.shape);
    for step in fixed(&query.filter, logs)?.steps().iter().chain(&shape.steps()) {
        let (option, value) = step[2..].split_once(' ').unwrap_or((&step[2..], ""));
        if option != "boilerplate" {
            given = given.with(option, value);
        }
    }
    for (option, patterns) in [("own", &shape.own), ("not-own", &shape.not_own)] {
        given = patterns.iter().fold(given, |given, pattern| given.with(option, pattern));
    }
    for (is_given, option, value) in [
        (!shape.hide_boilerplate, "boilerplate", "show"),
        (shape.instances, "instances", ""),
        (query.symbols.is_none(), "no-symbols", ""),
    ] {
        given.0.extend(is_given.then(|| (option.into(), value.into())));
    }
    Ok(given)
}
