//! How typed names match recorded ones.

/// Whether `pattern`, in which `*` stands for any text, matches the whole of `text`.
pub(crate) fn whole(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    let find = |text: &str, part: &str| Some(text.find(part)? + part.len());
    inner.is_some_and(|inner| {
        middle.split('*').try_fold(0, |at, part| Some(at + find(&inner[at..], part)?)).is_some()
    })
}

/// Whether `pattern` is in `text` without cutting a word or number: `shard 1` is in
/// `shard 1 of 4`, and not in `shard 10`.
pub(super) fn words(pattern: &str, text: &str) -> bool {
    let alphanumeric = char::is_alphanumeric;
    text.match_indices(pattern).any(|(at, _)| {
        let cut_before = text[..at].ends_with(alphanumeric) && pattern.starts_with(alphanumeric);
        let rest = &text[at + pattern.len()..];
        !(cut_before || rest.starts_with(alphanumeric) && pattern.ends_with(alphanumeric))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_does_not_match_a_longer_one() {
        assert!(whole("web1", "web1") && !whole("web1", "web10"));
        assert!(whole("web*", "web10") && whole("*b*0", "web10") && !whole("a*a", "a"));
        assert!(words("shard 1", "shard 1 of 4") && !words("shard 1", "shard 10"));
        assert!(words("a.csv", "/in/a.csv") && !words("a.csv", "/in/data.csv"));
    }
}
