//! Folders named `KEY=VALUE`, as query engines read them.

/// A longer name is cut.
pub(crate) const LONGEST: usize = 230;

/// A name as one part of a path, with the `%` escapes that engines undo, and cut to fit.
pub(crate) fn encode(name: &str) -> String {
    let mut encoded = String::new();
    for c in name.chars() {
        if encoded.len() > LONGEST {
            break;
        } else if c.is_ascii_alphanumeric() || "-_.".contains(c) {
            encoded.push(c);
        } else {
            encoded.extend(c.to_string().bytes().map(|byte| format!("%{byte:02X}")));
        }
    }
    encoded
}

/// The folder for a time's UTC day. These sort as their days do.
pub(crate) fn date(time_ns: u64) -> String {
    let time = jiff::Timestamp::from_nanosecond(time_ns.into()).unwrap_or_default();
    time.strftime("date=%F").to_string()
}
