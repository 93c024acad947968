//! From a symbol to a function's name.
//!
//! Rust has two manglings. The legacy one has `app::Grid<T>::sum` where v0 has
//! `<app::Grid<u32>>::sum`. Both are shown as `app::Grid::sum`, so that logs from before and after
//! a compiler upgrade compare.

use super::names::{crate_of, split_qualified};

/// Demangles a Rust or C++ symbol, leaving out hashes, compiler suffixes, Rust's generic arguments
/// and C++'s parameter lists.
pub(crate) fn demangle(symbol: &str) -> String {
    let Some(name) = rust_name(symbol) else {
        return cpp_name(symbol, cpp_demangle::DemangleOptions::new().no_params());
    };
    match (V0::parse(symbol), split_qualified(&name)) {
        // Legacy mangling does not say for which type a trait's own method was compiled.
        (Some(V0::Provided), Some((_, Some(of_trait), rest))) => {
            plain(&format!("{of_trait}{rest}"))
        }
        _ => plain(&name),
    }
}

/// The same, with all that tells overloads and generic instances apart.
pub(crate) fn demangle_in_full(symbol: &str) -> String {
    let Some(name) = rust_name(symbol) else {
        return cpp_name(symbol, cpp_demangle::DemangleOptions::new());
    };
    // Legacy mangling keeps an instance's types only in its hash.
    let hash = symbol.rsplit_once("17h").and_then(|(_, rest)| rest.get(..8));
    match hash.filter(|_| V0::parse(symbol).is_none()) {
        Some(hash) => format!("{name}::h{hash}"),
        None => name,
    }
}

/// The crate whose source holds a Rust symbol's function. Its name may not say: any crate can
/// write `<Vec<u8> as From<app::Row>>::from`.
pub(crate) fn defining_crate(symbol: &str) -> Option<String> {
    match V0::parse(symbol) {
        Some(V0::In(name)) => Some(name.into()),
        Some(V0::Provided) => crate_of(&demangle(symbol)).map(Into::into),
        None => crate_of(&rust_name(symbol)?).map(Into::into),
    }
}

fn rust_name(symbol: &str) -> Option<String> {
    let mut name = format!("{:#}", rustc_demangle::try_demangle(symbol).ok()?);
    // Such as `.llvm.123` and `.0`, which differ between builds.
    let last_part = name.rfind([':', '>', ')', ']', '}']).unwrap_or(0);
    name.truncate(name[last_part..].find('.').map_or(name.len(), |dot| last_part + dot));
    Some(name)
}

fn cpp_name(symbol: &str, options: cpp_demangle::DemangleOptions) -> String {
    let options = options.no_return_type();
    let cpp = || cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&options).ok();
    // Without the prefix, `f` would be read as the type `float`.
    symbol.starts_with("_Z").then(cpp).flatten().unwrap_or_else(|| symbol.into())
}

/// What a v0 symbol says and its demangled name does not.
enum V0<'a> {
    /// The function, or its `impl` block, is in this crate.
    In(&'a str),
    /// It is a method whose body is in its trait.
    Provided,
}

impl<'a> V0<'a> {
    /// Reads the path's tags up to its root. The rustc book has the grammar.
    fn parse(symbol: &'a str) -> Option<Self> {
        let past_disambiguator = |text: &'a str| match text.strip_prefix('s') {
            Some(number) => number.split_once('_').map(|(_, rest)| rest),
            None => Some(text),
        };
        let mut rest = symbol.strip_prefix("_R")?;
        loop {
            rest = match rest.split_at_checked(1)? {
                ("I", rest) => rest,
                ("N", rest) => rest.get(1..)?,
                ("M" | "X", rest) => past_disambiguator(rest)?,
                ("Y", _) => return Some(Self::Provided),
                ("C", rest) => {
                    let rest = past_disambiguator(rest)?;
                    let (length, name) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
                    let name = name.strip_prefix('_').unwrap_or(name);
                    return name.get(..length.parse().ok()?).map(Self::In);
                }
                _ => return None,
            };
        }
    }
}

/// Spells a demangled Rust name in the one way that both manglings can.
fn plain(name: &str) -> String {
    const DROP: &str = "core::ptr::drop_in_place";
    // Both give the type that is dropped, and the name says nothing without it.
    if let Some(dropped) = name.strip_prefix(DROP)
        && let Some((dropped, None, "")) = split_qualified(dropped.trim_start_matches(':'))
    {
        return format!("{DROP}<{}>", without_arguments(dropped));
    }
    let name = name.rfind("::<impl ").map_or(name, |at| &name[at + 2..]);
    let Some((of_type, of_trait, rest)) = split_qualified(name) else {
        return without_arguments(name);
    };
    let (of_type, of_trait) = match of_type.strip_prefix("impl ") {
        Some(block) => block.split_once(" for ").map_or((block, None), |(a, b)| (b, Some(a))),
        None => (of_type, of_trait),
    };
    let (of_type, rest) = (plain_type(of_type), without_arguments(rest));
    let is_path = of_type.contains("::") && !of_type.contains([' ', '&', '(']);
    match of_trait {
        Some(of_trait) => format!("<{of_type} as {}>{rest}", without_arguments(of_trait)),
        None if is_path => format!("{of_type}{rest}"),
        None => format!("<{of_type}>{rest}"),
    }
}

/// A slice, an array or a pointer loses its element, as other types lose their arguments.
fn plain_type(name: &str) -> String {
    match name.as_bytes() {
        [b'[', .., b']'] if name.contains(';') => "[T; N]".into(),
        [b'[', .., b']'] => "[T]".into(),
        [b'*', b'm', ..] => "*mut T".into(),
        [b'*', ..] => "*const T".into(),
        _ => without_arguments(name),
    }
}

/// Leaves out generic arguments and closures' numbers.
fn without_arguments(name: &str) -> String {
    let (mut kept, mut rest) = (String::new(), name);
    while let Some(at) = rest.find(['<', '{']) {
        let (before, group) = rest.split_at(at);
        kept += before;
        if let Some((_, _, after)) = split_qualified(group) {
            match kept.strip_suffix("::") {
                Some(path) => kept.truncate(path.len()),
                None if kept.ends_with(|c: char| c.is_alphanumeric() || c == '_') => {}
                // Not arguments, but a type within a type.
                None => kept += &group[..group.len() - after.len()],
            }
            rest = after;
        } else if let Some((word, after)) = numbered(group) {
            match word.strip_prefix("shim:") {
                Some(kind) => kept = format!("{}{{{{{kind}.shim}}}}", kept.trim_end_matches(':')),
                None => kept += &format!("{{{{{word}}}}}"),
            }
            rest = after;
        } else {
            kept += &group[..1];
            rest = &group[1..];
        }
    }
    kept + rest
}

/// The word in a leading `{closure#0}`, and what follows it.
fn numbered(text: &str) -> Option<(&str, &str)> {
    let (inside, after) = text.strip_prefix('{')?.split_once('}')?;
    Some((inside.split_once('#')?.0, after))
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
            (
                "_ZN1F35call$u7b$$u7b$vtable.shim$u7d$$u7d$17h0123456789abcdefE.1",
                "F::call{{vtable.shim}}",
            ),
            ("_ZN7rocksdb2DB3GetEi", "rocksdb::DB::Get"),
            ("f", "f"),
            ("_Zjunk", "_Zjunk"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn both_spellings_become_one() {
        for [legacy, v0, name] in [
            ["a::Grid<T>::sum", "<a::Grid<fn() -> u8>>::sum::<u8>", "a::Grid::sum"],
            ["a::f::{{closure}}", "a::f::<u8>::{closure#2}", "a::f::{{closure}}"],
            ["core::num::<impl u64>::pow", "<u64>::pow", "<u64>::pow"],
            ["core::slice::<impl [T]>::fill", "<[a::Row]>::fill", "<[T]>::fill"],
            ["a::m::<impl a::Row<T>>::get", "<a::Row<u8>>::get", "a::Row::get"],
            ["a::<impl b::To<T> for u8>::to", "<u8 as b::To<i8>>::to", "<u8 as b::To>::to"],
            ["<a::V<T,A> as b::Eq>::eq", "<a::V<u8> as b::Eq>::eq", "<a::V as b::Eq>::eq"],
        ] {
            assert_eq!([plain(legacy), plain(v0)], [name; 2]);
        }
    }

    #[test]
    fn overloads_differ_in_full() {
        assert_eq!(["_Z5blendi", "_Z5blendd"].map(demangle), ["blend"; 2]);
        assert_eq!(
            ["_Z5blendi", "_Z5blendd"].map(demangle_in_full),
            ["blend(int)", "blend(double)"]
        );
    }

    #[test]
    fn any_text_is_safe_to_spell() {
        let parts =
            ["<", ">", "::", "{", "}", "#", "é", "impl ", " as ", " for ", "-", "[", "shim:"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let text: String = (0..8).filter_map(|_| random.choice(parts)).collect();
            assert!(plain(&text).matches('é').count() <= text.matches('é').count());
        }
    }
}
