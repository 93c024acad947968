//! A crate of the workspace that is not its main one.

#[inline(never)]
pub fn stir(values: &[u64]) -> u64 {
    mixer::mix(values, 50_000) + values[9]
}

#[inline(never)]
pub fn count_cats() -> u64 {
    (0..50_000).fold(0, |sum, n| std::hint::black_box(sum + n))
}

#[inline(never)]
pub fn count_dogs() -> u64 {
    (0..50_000).fold(0, |sum, n| std::hint::black_box(sum + n))
}
