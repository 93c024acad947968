//! What a function's name says about it.

/// Line tables name an inlined Rust function without its path: `next<u8>`. Its source file gives
/// the crate and module, as far as the usual layout holds.
pub(crate) fn qualify(symbol: &str, file: &str) -> Option<String> {
    let bare = symbol.split('<').next().filter(|name| !name.is_empty() && !name.contains("::"))?;
    if rustc_demangle::try_demangle(symbol).is_ok() {
        return None;
    }
    let (package, inside) = file.strip_suffix(".rs")?.rsplit_once("/src/")?;
    let folder = package.rsplit('/').next()?;
    let name = without_version(folder);
    let path = inside.strip_prefix("bin/").map_or_else(|| format!("{name}/{inside}"), Into::into);
    let mut parts: Vec<_> = path.split('/').collect();
    if let [_, .., "lib" | "main" | "mod"] = parts[..] {
        parts.pop();
    }
    Some(format!("{}::{bare}", parts.join("::").replace('-', "_")))
}

/// A downloaded package's folder ends in its version.
pub(super) fn without_version(folder: &str) -> &str {
    let versioned = |&(at, _): &(usize, &str)| {
        folder[at + 1..].split_once('.').is_some_and(|(major, _)| major.parse::<u32>().is_ok())
    };
    &folder[..folder.match_indices('-').find(versioned).map_or(folder.len(), |(at, _)| at)]
}

/// The first segment of the path that `text` starts with, past any `<`, `&` or `dyn`.
fn first_segment(text: &str) -> Option<&str> {
    let mut rest = text;
    let prefixes = ["<", "&", "*", "[", "(", "mut ", "const ", "dyn "];
    while let Some(shorter) = prefixes.iter().find_map(|prefix| rest.strip_prefix(prefix)) {
        rest = shorter;
    }
    let end = rest.find(|c: char| !c.is_alphanumeric() && c != '_')?;
    (end > 0 && rest[end..].starts_with("::")).then(|| &rest[..end])
}

/// The type, the trait and the rest of `<Type as Trait>rest` or `<Type>rest`.
pub(super) fn split_qualified(name: &str) -> Option<(&str, Option<&str>, &str)> {
    let (text, mut depth, mut as_at) = (name.strip_prefix('<')?, 0, None);
    for (at, c) in text.char_indices() {
        let (before, rest) = text.split_at(at);
        match c {
            '<' => depth += 1,
            '>' if before.ends_with('-') => {}
            '>' if depth == 0 => {
                let of_trait = as_at.map(|as_at| &before[as_at + " as ".len()..]);
                return Some((&before[..as_at.unwrap_or(at)], of_trait, &rest[1..]));
            }
            '>' => depth -= 1,
            ' ' if depth == 0 && rest.starts_with(" as ") => as_at = as_at.or(Some(at)),
            _ => {}
        }
    }
    None
}

/// The trait in `<Type as Trait>::method`.
pub(super) fn trait_of(function: &str) -> Option<&str> {
    split_qualified(function)?.1
}

/// The crate, or C++ namespace, that defines a function.
pub(crate) fn crate_of(function: &str) -> Option<&str> {
    if let Some((of_type, None, _)) = split_qualified(function)
        && (!of_type.contains("::") || of_type.starts_with(['[', '*']))
    {
        // Only the standard library can give methods to a primitive type.
        return Some("core");
    }
    let of_trait = trait_of(function).and_then(first_segment);
    let standard = |name: &str| matches!(name, "std" | "core" | "alloc");
    match first_segment(function) {
        // Only the trait's own crate can implement it for a standard type.
        Some(name) if standard(name) => of_trait.filter(|name| !standard(name)).or(Some(name)),
        of_type => of_type.or(of_trait),
    }
}

/// The function that a closure, or the body of an `async fn`, is written in.
pub(crate) fn owner(function: &str) -> &str {
    let closures = ["::{{closure}}", "::{closure#", "::{async_fn#", "::{async_block#"];
    let mut name = function;
    while name.ends_with('}')
        && let Some(at) = name.rfind("::{")
        && closures.iter().any(|closure| name[at..].starts_with(closure))
    {
        name = &name[..at];
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_inlined_name_takes_its_path_from_its_file() {
        for (symbol, file, name) in [
            ("next<u8>", "/rustc/59807616/library/core/src/iter/mod.rs", Some("core::iter::next")),
            ("scan", "/c/src/index/csv-core-0.1.13/src/reader.rs", Some("csv_core::reader::scan")),
            ("sum", "/app/src/bin/job/main.rs", Some("job::sum")),
            ("_ZN3app5parse17h0123456789abcdefE", "/app/src/lib.rs", None),
            ("copy", "/zlib/src/inflate.c", None),
        ] {
            assert_eq!(qualify(symbol, file).as_deref(), name);
        }
    }

    #[test]
    fn a_function_belongs_to_the_crate_that_wrote_it() {
        for (function, name) in [
            ("app::parse", Some("app")),
            ("<app::Row as core::fmt::Debug>::fmt", Some("app")),
            ("<alloc::vec::Vec<T> as app::Encode>::put", Some("app")),
            ("<&T as core::fmt::Debug>::fmt", Some("core")),
            ("<std::fs::File>::open::<<T as app::X>::Y>", Some("std")),
            ("memcpy", None),
        ] {
            assert_eq!(crate_of(function), name, "{function}");
        }
    }
}
