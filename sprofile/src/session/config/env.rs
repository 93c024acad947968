//! The `SPROFILE_*` variables.

use super::{Clock, Config, Mode};
use std::ffi::OsString;
use std::time::{Duration, SystemTime};

type Setter = fn(Config, &str) -> Result<Config, String>;

const VARIABLES: &[(&str, Setter)] = &[
    ("SPROFILE_ENABLED", |config, text| Ok(Config { enabled: switch(text)?, ..config })),
    ("SPROFILE_INTERVAL", |config, text| Ok(config.interval(duration(text)?))),
    ("SPROFILE_SERVICE", |config, text| Ok(config.service(text))),
    ("SPROFILE_TAGS", tags),
    ("SPROFILE_ATTACH", |config, text| Ok(config.attachable(switch(text)?))),
    ("SPROFILE_PAUSED", |config, text| Ok(config.paused(switch(text)?))),
    ("SPROFILE_UNTIL", |config, text| Ok(Config { until: Some(unix_time(text)?), ..config })),
    ("SPROFILE_MODE", |config, text| Ok(config.mode(mode(text)?))),
    ("SPROFILE_CLOCK", |config, text| Ok(config.clock(clock(text)?))),
    ("SPROFILE_MAX_SIZE", |config, text| Ok(config.max_size(size(text)?))),
    ("SPROFILE_ALLOCATION_INTERVAL", |config, text| Ok(config.allocation_interval(size(text)?))),
    ("SPROFILE_CGROUP_DIR", |config, text| Ok(Config { cgroup_dir: Some(text.into()), ..config })),
    ("SPROFILE_MAX_AGE", |config, text| Ok(config.max_age(duration(text)?))),
];

pub(super) fn apply(
    mut config: Config,
    get: impl Fn(&str) -> Option<OsString>,
    mut warn: impl FnMut(&str),
) -> Config {
    if let Some(dir) = get("SPROFILE_DIR").filter(|dir| !dir.is_empty()) {
        config.log.dir = dir.to_str().map_or(dir.clone(), |dir| bare(dir).into()).into();
    }
    for &(name, set) in VARIABLES {
        let Some(value) = get(name) else { continue };
        let value = value.to_string_lossy();
        let text = bare(&value);
        if text.is_empty() {
            continue;
        }
        // Checked alone first, so that a fault in the code's options is not blamed on a variable.
        let alone = set(Config::new(), text).and_then(|alone| alone.check());
        match alone.and_then(|()| set(config.clone(), text)) {
            Ok(changed) => config = changed,
            Err(problem) => warn(&format!("ignoring {name}={value:?}: {problem}")),
        }
    }
    config
}

/// Environment files often leave a carriage return or quotes in a value.
fn bare(text: &str) -> &str {
    let text = text.trim();
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text)
}

fn switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("use 1 or 0".into()),
    }
}

fn mode(text: &str) -> Result<Mode, String> {
    [Mode::Lean, Mode::Lite, Mode::Full, Mode::Passive]
        .into_iter()
        .find(|mode| mode.name().eq_ignore_ascii_case(text))
        .ok_or_else(|| "use lean, lite, full or passive".into())
}

fn clock(text: &str) -> Result<Clock, String> {
    match text.to_lowercase().as_str() {
        "auto" => Ok(Clock::Auto),
        "timer" => Ok(Clock::Timer),
        "perf" => Ok(Clock::Perf),
        _ => Err("use auto, timer or perf".into()),
    }
}

fn tags(config: Config, text: &str) -> Result<Config, String> {
    text.split(',').filter(|tag| !tag.trim().is_empty()).try_fold(config, |config, tag| {
        let pair = tag.split_once('=').filter(|(key, _)| !key.trim().is_empty());
        let (key, value) = pair.ok_or("use key=value pairs with commas between them")?;
        Ok(config.tag(key.trim(), bare(value)))
    })
}

/// Sums terms such as `1.5s` or `1h 30m`. `scale` gives the size of a lower-case unit.
fn quantity(text: &str, scale: fn(&str) -> Option<f64>) -> Option<f64> {
    let text = text.to_lowercase();
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut total) = (text.as_str(), 0.0);
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|c| !in_number(c)).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
        if unit.trim().is_empty() && number != text {
            return None;
        }
        total += number.parse::<f64>().ok()? * scale(unit.trim())?;
        rest = tail;
    }
    Some(total)
}

fn duration(text: &str) -> Result<Duration, String> {
    let seconds = quantity(text, |unit| match unit {
        "us" | "µs" => Some(1e-6),
        "ms" | "msec" | "millisecond" | "milliseconds" => Some(1e-3),
        "s" | "sec" | "secs" | "second" | "seconds" => Some(1.0),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(60.0),
        "h" | "hr" | "hour" | "hours" => Some(3600.0),
        "d" | "day" | "days" => Some(86_400.0),
        _ => None,
    });
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or_else(|| "use a number and a unit, such as 100ms, 1.5s, 10m, 2h or 7d".into())
}

fn unix_time(text: &str) -> Result<SystemTime, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .and_then(|seconds| SystemTime::UNIX_EPOCH.checked_add(seconds))
        .ok_or_else(|| "use seconds since 1970, as `date +%s` prints them".into())
}

fn size(text: &str) -> Result<u64, String> {
    let bytes = quantity(text, |unit| {
        let unit = unit.strip_suffix('b').unwrap_or(unit);
        let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000f64), |unit| (unit, 1024.0));
        let power = ["", "k", "m", "g", "t"].iter().position(|&other| other == prefix)?;
        Some(base.powi(power as i32))
    });
    bytes.map(|bytes| bytes as u64).ok_or_else(|| "use a size such as 500MB or 2GiB".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> (Config, Vec<String>) {
        let mut warnings = Vec::new();
        let get = |asked: &str| (asked == name).then(|| value.into());
        let code = Config::new().interval(Duration::from_secs(7)).tag("a", "code").tag("z", "9");
        (apply(code, get, |text| warnings.push(text.to_owned())), warnings)
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        for (text, ms) in
            [("100ms", 100), (" 1.5 S\r", 1500), ("\"1h 30m\"", 5_400_000), ("2 minutes", 120_000)]
        {
            assert_eq!(with("SPROFILE_INTERVAL", text).0.interval.as_millis(), ms, "{text}");
        }
        for (text, bytes) in [("500MB", 500_000_000), ("2 GiB", 2 << 30), ("1Mi", 1 << 20)] {
            assert_eq!(with("SPROFILE_MAX_SIZE", text).0.log.max_size, bytes, "{text}");
        }
        assert_eq!(with("SPROFILE_MAX_SIZE", "70000").0.log.max_size, 70_000);
        assert_eq!(with("SPROFILE_MODE", "Lite").0.mode, Mode::Lite);
        assert!(!with("SPROFILE_ENABLED", "OFF").0.enabled);
        assert_eq!(with("SPROFILE_DIR", "'my logs'\r").0.log.dir.to_str(), Some("my logs"));
        let tags = with("SPROFILE_TAGS", "a = 1, b=x=y,").0.tags;
        assert_eq!(format!("{tags:?}"), r#"[("z", "9"), ("a", "1"), ("b", "x=y")]"#);
    }

    #[test]
    fn a_bad_value_warns_and_leaves_the_codes_choice() {
        for text in ["100", "fast", "-1s", "0ms", "1,5s", "1e400s", "1 000ms", "25h", "1..2s"] {
            let (config, warnings) = with("SPROFILE_INTERVAL", text);
            assert_eq!(config.interval, Duration::from_secs(7), "{text}");
            assert!(matches!(&warnings[..], [one] if one.contains("SPROFILE_INTERVAL")), "{text}");
        }
        for (name, text) in [("SPROFILE_MAX_SIZE", "500 000"), ("SPROFILE_TAGS", "a=1,oops")] {
            let (config, warnings) = with(name, text);
            assert_eq!((config.log.max_size, config.tags.len(), warnings.len()), (1 << 30, 2, 1));
        }
        assert!(with("SPROFILE_MODE", "").1.is_empty());
    }
}
