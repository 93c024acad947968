//! Which of several symbols at one address names a frame.

/// The symbol with the least rank is the one to use, so that whoever names a frame, while
/// recording or later, gives it the same name.
///
/// That is `read` rather than `__libc_read`, and a program's own function rather than one of
/// Rust's standard library that the compiler merged with it.
pub fn alias_rank(symbol: &[u8]) -> impl Ord + use<> {
    const STANDARD: [&str; 7] =
        ["4core", "3std", "5alloc", "$LT$core.", "$LT$std.", "$LT$alloc.", "$LT$$RF$T"];
    // Far enough to hold the first crate's name, in both of Rust's manglings.
    let start = &symbol[..symbol.len().min(36)];
    let has = |text: &&str| memchr::memmem::find(start, text.as_bytes()).is_some();
    (symbol.starts_with(b"_"), STANDARD.iter().any(has), symbol.len())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_name_that_a_reader_would_look_for_comes_first() {
        for [better, worse] in [
            ["read", "__read"],
            ["free", "cfree"],
            [
                "_ZN6ledger7reports5count17h0123456789abcdefE",
                "_ZN4core3cmp3max17h0123456789abcdefE",
            ],
            ["_RNvNtCs0123456789a_6ledger7reports5count", "_RNvNtCs0123456789a_3std2io4read"],
        ] {
            assert!(super::alias_rank(better.as_bytes()) < super::alias_rank(worse.as_bytes()));
        }
    }
}
