//! Function names.

/// Demangles a Rust or C++ symbol, leaving out hashes, compiler suffixes and parameter lists.
pub(crate) fn demangle(symbol: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        let name = format!("{rust:#}");
        // Such as `.llvm.123` and `.0`, which differ between builds.
        let suffix = name.find('.').filter(|&dot| !name[dot..].contains([':', '>', ')', ']']));
        return name[..suffix.unwrap_or(name.len())].into();
    }
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let cpp = || cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&options).ok();
    // Without the prefix, `f` would be read as the type `float`.
    symbol.starts_with("_Z").then(cpp).flatten().unwrap_or_else(|| symbol.into())
}

/// Line tables name an inlined Rust function without its path: `next<u8>`. Its source file gives
/// the crate and module, as far as the usual layout holds.
pub(crate) fn qualify(symbol: &str, file: &str) -> Option<String> {
    let bare = symbol.split('<').next().filter(|name| !name.is_empty() && !name.contains("::"))?;
    if rustc_demangle::try_demangle(symbol).is_ok() {
        return None;
    }
    let (package, inside) = file.strip_suffix(".rs")?.rsplit_once("/src/")?;
    let folder = package.rsplit('/').next()?;
    // A downloaded crate's folder ends in its version.
    let versioned = |&(at, _): &(usize, &str)| {
        folder[at + 1..].split_once('.').is_some_and(|(major, _)| major.parse::<u32>().is_ok())
    };
    let name = &folder[..folder.match_indices('-').find(versioned).map_or(folder.len(), |v| v.0)];
    let path = inside.strip_prefix("bin/").map_or_else(|| format!("{name}/{inside}"), Into::into);
    let mut parts: Vec<_> = path.split('/').collect();
    if let [_, .., "lib" | "main" | "mod"] = parts[..] {
        parts.pop();
    }
    Some(format!("{}::{bare}", parts.join("::").replace('-', "_")))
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

/// The trait in `<Type as Trait>::method`, and all that follows it.
pub(super) fn trait_of(function: &str) -> Option<&str> {
    let mut depth = 0;
    for (at, c) in function.strip_prefix('<')?.char_indices() {
        let (before, rest) = function.split_at(at + 1);
        match c {
            '<' => depth += 1,
            '>' if before.ends_with('-') => {}
            '>' if depth == 0 => return None,
            '>' => depth -= 1,
            ' ' if depth == 0 && rest.starts_with(" as ") => return Some(&rest[4..]),
            _ => {}
        }
    }
    None
}

/// The crate, or C++ namespace, that defines a function.
pub(crate) fn crate_of(function: &str) -> Option<&str> {
    let of_trait = trait_of(function).and_then(first_segment);
    let standard = |name: &str| matches!(name, "std" | "core" | "alloc");
    match first_segment(function) {
        // Only the trait's own crate can implement it for a standard type.
        Some(name) if standard(name) => of_trait.filter(|name| !standard(name)).or(Some(name)),
        of_type => of_type.or(of_trait),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_hashes() {
        for (symbol, name) in [
            ("_ZN3app5parse17h0123456789abcdefE", "app::parse"),
            ("_ZN3app5parse17h0123456789abcdefE.llvm.42", "app::parse"),
            ("_ZN3app5parse17h0123456789abcdefE.0", "app::parse"),
            ("_RNvCs1234_3app5parse", "app::parse"),
            ("_ZN7rocksdb2DB3GetEi", "rocksdb::DB::Get"),
            ("f", "f"),
            ("_Zjunk", "_Zjunk"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }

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
