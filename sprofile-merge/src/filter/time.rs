//! Times as people type them.

use crate::{Error, Span, human};
use jiff::{SignedDuration, SpanRelativeTo, Timestamp, Zoned, civil, tz::TimeZone};
use std::fmt;
use std::str::FromStr;

/// A time, which may be relative to the logs. It parses from RFC 3339, `2026-12-24 23:00`,
/// `02:15`, a Unix time in seconds, milliseconds, microseconds or nanoseconds, `90s` (from the
/// logs' start) or `-10m` (from their end).
///
/// Without an offset it is in the system's time zone, which `TZ` overrides. A time of day is the
/// last such time within the logs, or else the nearest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Moment {
    typed: String,
    form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    Exact(u64),
    Clock(civil::Time),
    AfterStart(u64),
    BeforeEnd(u64),
}

fn unix_ns(time: Timestamp) -> u64 {
    time.as_nanosecond().clamp(0, u64::MAX.into()) as u64
}

fn in_zone(time: civil::DateTime) -> Option<u64> {
    Some(unix_ns(time.to_zoned(TimeZone::system()).ok()?.timestamp()))
}

/// Parses `90s`, `1.5h` or `1h30m` to nanoseconds.
pub(crate) fn parse_duration(text: &str) -> Option<u64> {
    let text = text.trim();
    let with_days = || {
        let span = text.parse::<jiff::Span>().ok()?;
        span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()
    };
    if text == "0" {
        return Some(0);
    }
    // jiff takes a comma for a decimal point, which would make `1,500ms` a thousand times less.
    let grouped = |rest: &str| rest.bytes().take_while(u8::is_ascii_digit).count() == 3;
    if text.split(',').skip(1).any(grouped) {
        return None;
    }
    text.parse::<SignedDuration>().ok().or_else(with_days)?.as_nanos().try_into().ok()
}

/// Parses a Unix time to nanoseconds. Its length gives its unit, so that `90` and `20261224` are
/// not taken for times in 1970.
fn parse_unix(text: &str) -> Option<u64> {
    let text = text.strip_prefix('@').unwrap_or(text);
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    let is_time = digits && matches!(whole.len(), 10 | 13 | 16 | 19);
    is_time.then(|| format!("{:0<19.19}", [whole, fraction].concat()).parse().ok())?
}

impl Form {
    fn parse(text: &str) -> Option<Self> {
        if let Some(back) = text.strip_prefix('-') {
            return parse_duration(back).map(Self::BeforeEnd);
        }
        if !text.contains([':', '-']) {
            return parse_unix(text)
                .map(Self::Exact)
                .or_else(|| parse_duration(text).map(Self::AfterStart));
        }
        // As reports print it.
        let text = text.strip_suffix(" UTC").map_or(text.into(), |time| format!("{time}Z"));
        // Read in any other way, the zone in `02:00[Asia/Tokyo]` would be ignored.
        if text.contains('[') {
            return text.parse().ok().map(|time: Zoned| Self::Exact(unix_ns(time.timestamp())));
        }
        if let Ok(time) = text.parse() {
            return Some(Self::Exact(unix_ns(time)));
        }
        if let Ok(time) = text.parse() {
            return in_zone(time).map(Self::Exact);
        }
        // jiff would accept an offset here, and ignore it.
        let plain = text.chars().all(|c| c.is_ascii_digit() || c == ':' || c == '.');
        let padded = if text.find(':') == Some(1) { format!("0{text}") } else { text };
        padded.parse().ok().filter(|_| plain).map(Self::Clock)
    }
}

impl FromStr for Moment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let form = Form::parse(text.trim()).ok_or_else(|| {
            Error::Usage(
                "not a time; write 2026-12-24T23:00:00Z, '2026-12-24 23:00', 02:15, a Unix time \
                 such as 1798153200, 90s (from the start) or -10m (from the end)"
                    .into(),
            )
        })?;
        Ok(Self { typed: text.into(), form })
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.typed)
    }
}

impl Moment {
    /// The moment at a number of nanoseconds since the Unix epoch.
    pub fn from_unix_ns(time_ns: u64) -> Self {
        Self { typed: human::local(time_ns).timestamp().to_string(), form: Form::Exact(time_ns) }
    }

    /// In Unix nanoseconds, to the millisecond as logs are. `logs` gives their span, if needed.
    /// A time of day that ends a range is the first one after the range's start, `after`.
    pub(crate) fn resolve(&self, logs: impl FnOnce() -> Span, after: Option<u64>) -> u64 {
        let time_ns = match self.form {
            Form::Exact(time_ns) => time_ns,
            Form::AfterStart(ns) => logs().from_ns.saturating_add(ns),
            Form::BeforeEnd(ns) => logs().to_ns.saturating_sub(ns),
            Form::Clock(clock) => {
                let logs = after.map_or_else(logs, |after| Span::new(after, after));
                let day = human::local(logs.to_ns).date();
                let days = [day.tomorrow().ok(), Some(day), day.yesterday().ok()];
                let times = days.into_iter().filter_map(|day| in_zone(day?.to_datetime(clock)));
                let distance = |&time: &u64| time.abs_diff(time.clamp(logs.from_ns, logs.to_ns));
                let later = |&time: &u64| after.is_none_or(|after| time > after);
                times.filter(later).min_by_key(distance).unwrap_or(logs.to_ns)
            }
        };
        time_ns - time_ns % 1_000_000
    }

    /// Whether it is the same in any logs.
    #[cfg(feature = "fleet")]
    pub(crate) fn is_exact(&self) -> bool {
        matches!(self.form, Form::Exact(_))
    }

    pub(crate) fn is_time_of_day(&self) -> bool {
        matches!(self.form, Form::Clock(_))
    }
}
