//! The `traceparent` header of W3C Trace Context.

pub(super) fn format(trace: u128, span: u64, flags: u8) -> String {
    format!("00-{trace:032x}-{span:016x}-{flags:02x}")
}

/// The trace, the caller's span and the flags.
pub(super) fn parse(header: &[u8]) -> Option<(u128, u64, u8)> {
    let mut parts = header.trim_ascii().splitn(5, |&byte| byte == b'-');
    let mut field = |digits: usize| {
        let part = parts.next().filter(|part| part.len() == digits)?;
        part.iter().try_fold(0u128, |value, &byte| {
            let digit = char::from(byte).to_digit(16).filter(|_| !byte.is_ascii_uppercase())?;
            Some(value << 4 | u128::from(digit))
        })
    };
    let (version, trace, span, flags) = (field(2)?, field(32)?, field(16)?, field(2)?);
    // A later version may add fields. Flags other than "sampled" and "random" are not passed on.
    let valid = version != 0xFF && (version > 0 || parts.next().is_none());
    (valid && trace != 0 && span != 0).then_some((trace, span as u64, flags as u8 & 3))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

    #[test]
    fn good_headers() {
        let fields = (0x4bf92f3577b34da6a3ce929d0e0e4736, 0x00f067aa0ba902b7, 1);
        assert_eq!(format(fields.0, fields.1, fields.2), GOOD);
        for header in [GOOD.into(), format!(" {GOOD}\t"), format!("cc{}-more", &GOOD[2..])] {
            assert_eq!(parse(header.as_bytes()), Some(fields), "{header}");
        }
    }

    #[test]
    fn malformed_headers() {
        let mut headers = vec![
            GOOD.to_uppercase(),
            format!("ff{}", &GOOD[2..]),
            format!("{GOOD}-"),
            format!("{GOOD},{GOOD}"),
            format!("cc{}.more", &GOOD[2..]),
            format(0, 1, 1),
            format(1, 0, 1),
        ];
        for at in 0..GOOD.len() {
            headers.push(GOOD[..at].into());
            headers.extend(["+", "g", "é"].map(|bad| [&GOOD[..at], bad, &GOOD[at + 1..]].concat()));
        }
        for header in headers {
            assert_eq!(parse(header.as_bytes()), None, "{header}");
        }
    }
}
