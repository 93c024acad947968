//! Log file names: `<service>-<host>-<pid>-<UTC time>-<run id>-<n>.sprof`.

use crate::model::time::SECOND;
use sprofile_format::{EXTENSION, Process, RunId};

/// A service's or host's name as it can stand in a file name.
pub(super) fn safe(name: &str) -> String {
    let keep = |(at, c): (usize, char)| match c {
        '.' | '-' if at == 0 => '_',
        '.' | '-' => c,
        _ if c.is_ascii_alphanumeric() => c,
        _ => '_',
    };
    name.chars().take(80).enumerate().map(keep).collect()
}

pub(super) fn file_name(process: &Process, run: RunId, wall: u64, number: u32) -> String {
    let (service, host, pid) = (safe(&process.service), safe(&process.host), process.pid);
    format!("{service}-{host}-{pid}-{}-{run}-{number}.{EXTENSION}", utc(wall / SECOND))
}

/// The parts of a name that `file_name` could have made.
pub(super) struct Parts<'a> {
    /// Both can hold hyphens, so only the log itself says where one ends.
    pub service_and_host: &'a str,
    pub run: &'a str,
    pub number: u32,
}

pub(super) fn parse(name: &str) -> Option<Parts<'_>> {
    let mut parts = name.strip_suffix(EXTENSION)?.strip_suffix('.')?.rsplitn(5, '-');
    let (number, run, time) = (parts.next()?.parse().ok()?, parts.next()?, parts.next()?);
    parts.next()?.parse::<u32>().ok()?;
    let is_ours = run.len() == 16
        && u64::from_str_radix(run, 16).is_ok()
        && time.len() == 16
        && time.ends_with('Z');
    Some(Parts { service_and_host: parts.next().filter(|_| is_ours)?, run, number })
}

fn utc(seconds: u64) -> String {
    let (mut days, mut year, mut month) = (seconds / 86_400, 1970u64, 0);
    let is_leap = |year: u64| {
        u64::from(year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400)))
    };
    while days >= 365 + is_leap(year) {
        days -= 365 + is_leap(year);
        year += 1;
    }
    let months = [31, 28 + is_leap(year), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    while days >= months[month] {
        days -= months[month];
        month += 1;
    }
    let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    format!("{year}{:02}{:02}T{hour:02}{minute:02}{second:02}Z", month + 1, days + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_safe_and_parse_back() {
        let mut process = Process::default();
        (process.service, process.host, process.pid) = ("../my api".into(), "web-1".into(), 7);
        let name = file_name(&process, RunId(0xAB), 1_709_251_199 * SECOND, 3);
        assert_eq!(name, "_._my_api-web-1-7-20240229T235959Z-00000000000000ab-3.sprof");
        let parts = parse(&name).unwrap();
        assert_eq!(
            (parts.service_and_host, parts.run, parts.number),
            ("_._my_api-web-1", "00000000000000ab", 3)
        );
        assert!(parse("api-all.sprof").is_none());
        assert_eq!(utc(4_107_542_400), "21000301T000000Z");
    }
}
