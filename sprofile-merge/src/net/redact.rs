//! Takes secrets out of what libraries and servers say, before it is shown.

use regex::Regex;
use std::sync::LazyLock;

const MAX_CHARS: usize = 400;
/// A variable with one of these in its name holds a secret.
const SECRET_NAMES: [&str; 5] = ["KEY", "TOKEN", "SECRET", "PASSWORD", "HEADERS"];
/// Anything shorter would match ordinary words.
const SHORTEST_SECRET: usize = 8;

/// An error with its causes, each once.
pub(crate) fn describe(error: &dyn std::error::Error) -> String {
    let mut said = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !said.contains(&cause) {
            said = format!("{said}: {cause}");
        }
    }
    text(&said)
}

pub(crate) fn text(said: &str) -> String {
    let variables = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str().filter(|name| !name.ends_with("_FILE"))?;
        SECRET_NAMES.iter().any(|part| name.contains(part)).then(|| value.into_string().ok())?
    });
    without(said, variables)
}

fn without(said: &str, secrets: impl Iterator<Item = String>) -> String {
    static RULES: LazyLock<[(Regex, &str); 3]> = LazyLock::new(|| {
        [
            // A store that refuses a request quotes it, with the session's token.
            (r"(?s)(<\?xml|<Error).*?<Code>([^<]*)</Code>.*", "$2"),
            (r"://\S*@", "://"),
            (r"(://[^?\s]*)\?\S*", "$1"),
        ]
        .map(|(pattern, kept)| (Regex::new(pattern).expect("the pattern is valid"), kept))
    });
    let apply = |said: String, (rule, kept): &(Regex, &str)| rule.replace_all(&said, *kept).into();
    let mut said = RULES.iter().fold(said.to_owned(), apply);
    for secret in secrets {
        // A server may quote only the token in `Authorization=Bearer%20TOKEN,Other=VALUE`.
        let decoded = percent_encoding::percent_decode_str(&secret).decode_utf8_lossy();
        let parts = [&*secret].into_iter().chain(decoded.split([',', '=', ' ', '&']));
        for part in parts.filter(|part| part.len() >= SHORTEST_SECRET) {
            said = said.replace(part, "[secret]");
        }
    }
    // The cause comes last.
    let said = Vec::from_iter(said.trim().chars());
    match said.len().checked_sub(MAX_CHARS) {
        Some(excess @ 1..) => {
            said[..100].iter().chain(&['…']).chain(&said[100 + excess..]).collect()
        }
        _ => said.iter().collect(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_helps_is_left() {
        for (said, shown) in [
            ("GET https://me:p/w@h/a?sig=x failed", "GET https://h/a failed"),
            ("403: <?xml?>\n<Error><Code>Denied</Code><Token>t</Token></Error>", "403: Denied"),
            ("401: no user has opensesame", "401: no user has [secret]"),
        ] {
            let secrets = ["Authorization=Bearer%20opensesame,Org=7".to_owned()];
            assert_eq!(super::without(said, secrets.into_iter()), shown);
        }
        let long = super::without(&format!("{} denied", "x".repeat(999)), [].into_iter());
        assert!(long.len() < 500 && long.ends_with(" denied"));
    }
}
