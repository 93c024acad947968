//! A bounded queue of requests for one server, and the rules for trying again.

use super::{Protocol, Push, Rules};
use crate::Error;
use crate::agent::metrics::Pushes;
use crate::agent::{Shared, Trouble, lock};
use crate::net::{client, redact};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Response, Url, redirect};
use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant, SystemTime};

/// Past this, the oldest requests are dropped.
const QUEUE_BYTES: u64 = 8 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 4 << 20;
/// Short enough that a stopping agent gets one more try.
const LONGEST_PAUSE: Duration = Duration::from_secs(16);
/// A server that asks for a longer pause is asked again after this.
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(3600);

pub(in crate::agent) struct Receiver {
    rules: &'static Rules,
    url: Url,
    client: Client,
    queue: VecDeque<Vec<u8>>,
    /// The failures in a row, and when the next try may be.
    pause: (u32, Instant),
    counts: Pushes,
    outage: Trouble,
    refusals: Trouble,
    overflow: Trouble,
}

enum Outcome {
    /// With any warning.
    Taken(String),
    Refused(String),
    /// Why, and how long the server asked us to wait.
    Later(String, Option<Duration>),
}

/// From `KEY=VALUE,KEY=VALUE`, with `%` escapes, as OpenTelemetry's variables have them.
fn headers(rules: &Rules) -> Result<HeaderMap, Error> {
    let mut headers = HeaderMap::new();
    let set =
        |name: &&'static str| Some((*name, std::env::var(name).ok().filter(|it| !it.is_empty())?));
    let (variable, text) = rules.variables.iter().find_map(set).unwrap_or_default();
    for pair in text.split(',').filter(|pair| !pair.trim().is_empty()) {
        let header = pair.split_once('=').and_then(|(name, value)| {
            client::secret_header(
                name,
                &Vec::from_iter(percent_encoding::percent_decode_str(value)),
            )
        });
        let advice = || format!("{variable} must be like Authorization=Bearer%20TOKEN,NAME=VALUE");
        headers.extend([header.ok_or_else(|| Error::Usage(advice()))?]);
    }
    for (name, value) in rules.headers {
        headers.insert(HeaderName::from_static(name), HeaderValue::from_static(value));
    }
    Ok(headers)
}

/// It is a number of seconds, or a date.
fn asked_pause(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until)
}

impl Receiver {
    pub fn new(protocol: Protocol, address: &str) -> Result<Self, Error> {
        let rules = protocol.rules();
        let (option, variable) =
            (format!("--{}", rules.name), rules.variables[rules.variables.len() - 1]);
        let mut url = client::address(&option, address, variable)?;
        let base = url.path().trim_end_matches('/').trim_end_matches(rules.path).to_owned();
        url.set_path(&(base + rules.path));
        // A redirect would take the headers to another server.
        let client = client::builder().redirect(redirect::Policy::none()).timeout(TIMEOUT);
        let client = client.default_headers(headers(rules)?).build();
        let client = client.map_err(|error| Error::Refused(client::failed(error)))?;
        let (queue, counts, outage, refusals, overflow) = Default::default();
        let pause = (0, Instant::now());
        Ok(Self { rules, url, client, queue, pause, counts, outage, refusals, overflow })
    }

    pub fn has_dropped(&self) -> bool {
        self.counts.refused + self.counts.dropped > 0
    }

    pub(super) fn queue(&mut self, push: &Push<'_>) {
        for request in (self.rules.requests)(push) {
            self.counts.queued_bytes += request.len() as u64;
            self.queue.push_back(request);
        }
        if self.counts.queued_bytes > QUEUE_BYTES {
            // A server that is up should get it all, however much there is.
            self.drain(&|| false);
        }
        while self.counts.queued_bytes > QUEUE_BYTES {
            self.pop();
            self.counts.dropped += 1;
            self.overflow
                .failed(&format!("too much waits for {}, so the oldest is dropped", self.url));
        }
    }

    fn pop(&mut self) {
        self.counts.queued_bytes -= self.queue.pop_front().map_or(0, |it| it.len() as u64);
    }

    /// Says whether nothing is left.
    pub fn send(&mut self, shared: &Shared, is_late: &dyn Fn() -> bool) -> bool {
        self.drain(is_late);
        lock(&shared.metrics).pushes.insert(self.rules.name, self.counts);
        self.queue.is_empty()
    }

    fn drain(&mut self, is_late: &dyn Fn() -> bool) {
        while Instant::now() >= self.pause.1 && !self.queue.is_empty() {
            // After a failure, one request finds out whether the server is back.
            let count = if self.pause.0 > 0 { 1 } else { client::AT_ONCE.min(self.queue.len()) };
            let batch = Vec::from_iter(self.queue.drain(..count));
            let outcomes = client::all(batch.iter().map(|body| self.post(body.clone())));
            let mut failure = None;
            for (body, outcome) in batch.into_iter().zip(outcomes).rev() {
                self.queue.push_front(body);
                match outcome {
                    Outcome::Later(why, asked) => failure = failure.max(Some((asked, why))),
                    Outcome::Taken(warning) => {
                        self.pop();
                        self.counts.taken += 1;
                        if !warning.is_empty() {
                            self.refusals.failed(&format!("{} says: {warning}", self.url));
                        }
                    }
                    Outcome::Refused(why) => {
                        self.pop();
                        self.counts.refused += 1;
                        self.refusals.failed(&format!(
                            "{} refused a profile, which is dropped: {why}",
                            self.url
                        ));
                    }
                }
            }
            self.pace(failure);
            if is_late() {
                break;
            }
        }
    }

    fn pace(&mut self, failure: Option<(Option<Duration>, String)>) {
        let Some((asked, why)) = failure else {
            self.pause.0 = 0;
            return self.outage.worked(&format!("pushing to {} works again", self.url));
        };
        let jitter = 0.5 + f64::from(RandomState::new().hash_one(()) as u16) / 131_072.0;
        let usual =
            LONGEST_PAUSE.min(Duration::from_secs(1 << self.pause.0.min(16))).mul_f64(jitter);
        let pause = asked.map_or(usual, |asked| asked.min(LONGEST_ASKED_PAUSE));
        self.pause = (self.pause.0 + 1, Instant::now() + pause);
        self.counts.retried += 1;
        self.outage.failed(&format!("cannot push to {}; it will be tried again: {why}", self.url));
    }

    async fn post(&self, body: Vec<u8>) -> Outcome {
        let mut response = match self.client.post(self.url.clone()).body(body).send().await {
            Ok(response) => response,
            Err(error) => return Outcome::Later(client::failed(error), None),
        };
        let (status, asked, mut body) = (response.status(), asked_pause(&response), Vec::new());
        while let Ok(Some(bytes)) = response.chunk().await {
            body.extend(bytes);
            if body.len() > MAX_REPLY_BYTES {
                return Outcome::Refused(format!("{status}, with a reply that is too long"));
            }
        }
        let (message, has_refused) = (self.rules.reply)(status, &body);
        let why = || redact::text(&format!("{status} {message}"));
        if status.is_success() && !has_refused {
            Outcome::Taken(if message.is_empty() { message } else { why() })
        } else if (self.rules.is_retried)(status) {
            Outcome::Later(why(), asked)
        } else {
            Outcome::Refused(why())
        }
    }
}
