//! Text and numbers as people read them.

use jiff::{Timestamp, Zoned, tz::TimeZone};
use std::borrow::Cow;

/// Whether a character could end a line, drive a terminal or reorder the text around it.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn respell(text: &str, wanted: impl Fn(char) -> bool, spell: fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(&wanted) {
        return text.into();
    }
    text.chars().map(|c| if wanted(c) { spell(c) } else { c.into() }).collect()
}

/// Spells out the characters that are not safe to show.
pub(crate) fn escape(text: &str) -> Cow<'_, str> {
    respell(text, is_unsafe, |c| c.escape_default().collect())
}

/// The same for JSON text, whose own rules let some of them through.
pub(crate) fn escape_json(json: &str) -> Cow<'_, str> {
    respell(json, |c| c > ' ' && is_unsafe(c), |c| format!("\\u{:04x}", u32::from(c)))
}

/// Three significant digits, or fewer where the number is whole.
fn rounded(value: f64, unit: &str) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

/// Such as `12.5 ms`, `3.20 s` or `2h 05m`.
pub(crate) fn duration(ns: u64) -> String {
    let seconds = ns.saturating_add(500_000_000) / 1_000_000_000;
    match ns {
        0 => "0".into(),
        1..999_500 => format!("{} µs", ns.div_ceil(1000)),
        999_500..999_500_000 if ns.is_multiple_of(1_000_000) => format!("{} ms", ns / 1_000_000),
        999_500..999_500_000 => rounded(ns as f64 / 1e6, "ms"),
        _ if seconds < 120 => rounded(ns as f64 / 1e9, "s"),
        _ if seconds < 3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        _ if seconds < 360_000 => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d {:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// Such as `12.5 MiB`.
pub(crate) fn bytes(bytes: u64) -> String {
    let units = ["KiB", "MiB", "GiB", "TiB"].into_iter().zip(1..5);
    let mut scaled = units.map(|(unit, power)| (bytes as f64 / 1024_f64.powi(power), unit));
    match scaled.rfind(|&(value, _)| value >= 1.0) {
        Some((value, unit)) => rounded(value, unit),
        None => format!("{bytes} B"),
    }
}

/// Bytes, in whichever unit of time makes it a readable amount.
pub(crate) fn rate(bytes_per_second: f64) -> String {
    let (scale, unit) = if bytes_per_second >= 65536.0 { (1.0, "s") } else { (3600.0, "h") };
    format!("{}/{unit}", bytes((bytes_per_second * scale) as u64))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Such as `12,345`.
pub(crate) fn number(n: u64) -> String {
    if n < 1000 { n.to_string() } else { format!("{},{:03}", number(n / 1000), n % 1000) }
}

/// Such as `1 thread` or `3 processes`.
pub(crate) fn count(n: u64, noun: &str) -> String {
    let ending = match n {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", number(n))
}

/// Unix nanoseconds in the user's time zone, which `TZ` sets.
pub(crate) fn local(time_ns: u64) -> Zoned {
    let time = Timestamp::from_nanosecond(time_ns.into()).unwrap_or_default();
    time.to_zoned(TimeZone::system())
}

/// Such as `2026-12-24 23:00:05 CET`.
pub(crate) fn date_time(time_ns: u64) -> String {
    local(time_ns).strftime("%F %T %Z").to_string()
}

/// Such as `2026-12-24 23:00:05 to 23:10:00 CET`.
pub(crate) fn period(span: crate::Span) -> String {
    let (from, to) = (local(span.from_ns), local(span.to_ns));
    if from.date() == to.date() && from.offset() == to.offset() {
        format!("{} to {}", from.strftime("%F %T"), to.strftime("%T %Z"))
    } else {
        format!("{} to {}", date_time(span.from_ns), date_time(span.to_ns))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(escape("a\n\x1b[2J\u{202e}é\\"), r"a\n\u{1b}[2J\u{202e}é\");
    }

    #[test]
    fn numbers_round_into_the_next_unit() {
        let shown = [999_499, 999_500, 10_000_000, 999_600_000, 119_600_000_000].map(duration);
        assert_eq!(shown, ["1000 µs", "1.00 ms", "10 ms", "1.00 s", "2m 00s"]);
        assert_eq!([1023, 1536, 5 << 30].map(bytes), ["1023 B", "1.50 KiB", "5.00 GiB"]);
        assert_eq!(count(1_002_003, "process"), "1,002,003 processes");
    }
}
