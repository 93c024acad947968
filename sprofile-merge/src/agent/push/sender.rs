//! Sends one request, and says what became of it.

use super::{Protocol, Rules};
use crate::Error;
use crate::net::{client, redact};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Response, Url, redirect};
use std::time::{Duration, SystemTime};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 4 << 20;

pub(in crate::agent) struct Sender {
    pub(super) rules: &'static Rules,
    pub(super) url: Url,
    client: Client,
}

pub(super) enum Outcome {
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

impl Sender {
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
        Ok(Self { rules, url, client })
    }

    pub(super) async fn post(&self, body: Vec<u8>) -> Outcome {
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
        let kind = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        let (message, has_refused) = match kind {
            Some(kind) if kind.starts_with(b"text/plain") && !status.is_success() => {
                (String::from_utf8_lossy(&body).into(), false)
            }
            _ => (self.rules.reply)(status, &body),
        };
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
