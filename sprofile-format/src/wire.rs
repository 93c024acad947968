//! How values become bytes. The only module that knows bincode.

use crate::limits;

/// A chunk passed its checksum but breaks the specification.
#[derive(Debug)]
pub(crate) struct Malformed;

/// A number below this is stored as one byte; this byte itself precedes a `u16`.
pub(crate) const WIDE: u8 = 251;

pub(crate) trait Wire: Sized {
    /// For a number: the value of one that is stored in one byte or three.
    const FROM_SHORT: Option<fn(u16) -> Self> = None;

    fn put(&self, out: &mut Vec<u8>);
    fn take(input: &mut &[u8]) -> Result<Self, Malformed>;
}

// Only fixed-size values go through bincode, so no length from the input reaches an allocator
// unchecked. The one- and three-byte forms of a number are nearly all that a log holds, so they are
// read here.
macro_rules! scalars {
    ($($type:ty $(= $from_short:expr)?),*) => {$(
        impl Wire for $type {
            $(const FROM_SHORT: Option<fn(u16) -> Self> = Some($from_short);)?

            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                bincode::encode_into_std_write(self, out, bincode::config::standard())
                    .expect("a Vec takes every write");
            }

            #[inline(always)]
            fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
                $(if let Some(short) = take_short(input) {
                    return Ok($from_short(short));
                })?
                let (value, used) = decode(input)?;
                *input = &input[used..];
                Ok(value)
            }
        }
    )*};
}
scalars!(u32 = u32::from, u64 = u64::from, i64 = from_zigzag, bool, [u8; 8]);

#[inline(never)]
fn decode<T: bincode::Decode<()>>(input: &[u8]) -> Result<(T, usize), Malformed> {
    bincode::decode_from_slice(input, bincode::config::standard()).map_err(|_| Malformed)
}

/// Which of the two forms comes next is unpredictable, so it is chosen without a branch.
#[inline(always)]
fn take_short(input: &mut &[u8]) -> Option<u16> {
    let &[first @ ..=WIDE, low, high] = input.first_chunk()? else { return None };
    let (wide, narrow) = ((u16::from_le_bytes([low, high]), 3), (first.into(), 1));
    let (value, used) = std::hint::select_unpredictable(first == WIDE, wide, narrow);
    *input = &input[used..];
    Some(value)
}

fn from_zigzag(value: u16) -> i64 {
    i64::from(value >> 1) ^ -i64::from(value & 1)
}

pub(crate) fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    (bytes.len() as u64).put(out);
    out.extend_from_slice(bytes);
}

#[inline]
pub(crate) fn take_bytes<'a>(input: &mut &'a [u8], limit: usize) -> Result<&'a [u8], Malformed> {
    let len = take_len(input, limit)?;
    input.split_off(..len).ok_or(Malformed)
}

/// A count of items that follow. Each takes at least a byte, so the input's length bounds it too.
#[inline]
pub(crate) fn take_len(input: &mut &[u8], limit: usize) -> Result<usize, Malformed> {
    let len = u64::take(input)?;
    if len > limit.min(input.len()) as u64 { Err(Malformed) } else { Ok(len as usize) }
}

/// A number of rows, which it takes off `budget`.
pub(crate) fn take_count(input: &mut &[u8], budget: &mut usize) -> Result<usize, Malformed> {
    take_len(input, *budget).inspect(|len| *budget -= len)
}

impl Wire for Box<[u8]> {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(&self[..self.len().min(limits::STRING_BYTES)], out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        take_bytes(input, limits::STRING_BYTES).map(Into::into)
    }
}

/// The longest prefix of `text` that the format can hold.
pub(crate) fn clip(text: &str) -> &str {
    (0..=text.len().min(limits::STRING_BYTES)).rev().find_map(|end| text.get(..end)).unwrap_or("")
}

impl Wire for String {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(clip(self).as_bytes(), out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        str::from_utf8(take_bytes(input, limits::STRING_BYTES)?).map(Into::into).or(Err(Malformed))
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok((A::take(input)?, B::take(input)?))
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        let items = &self[..self.len().min(limits::LIST_ITEMS)];
        (items.len() as u64).put(out);
        items.iter().for_each(|item| item.put(out));
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        (0..take_len(input, limits::LIST_ITEMS)?).map(|_| T::take(input)).collect()
    }
}

/// Encodes a struct as its fields in order. Fields missing from the end keep their defaults, so a
/// record grows by appending to the list.
macro_rules! fields {
    ($type:ty: $($field:ident),+) => {
        impl $crate::wire::Wire for $type {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::wire::Wire::put(&self.$field, out);)+
            }

            fn take(input: &mut &[u8]) -> Result<Self, $crate::wire::Malformed> {
                let mut value = Self::default();
                $(if !input.is_empty() {
                    value.$field = $crate::wire::Wire::take(input)?;
                })+
                Ok(value)
            }
        }
    };
}

/// Rows stored column by column, which compresses far better than row by row.
pub(crate) trait Columns: Sized {
    fn put_rows(rows: &[Self], out: &mut Vec<u8>);
    /// Takes their number off `budget`.
    fn take_rows(input: &mut &[u8], budget: &mut usize) -> Result<Vec<Self>, Malformed>;
}

/// Implements [`Columns`]. The first column gives the number of rows. Another is left empty when
/// it holds only defaults, and left out when no later one follows.
macro_rules! columns {
    ($type:ty: $first:ident $(, $field:ident)*) => {
        impl $crate::wire::Columns for $type {
            #[allow(unused_mut, unused_variables, reason = "with one column")]
            fn put_rows(rows: &[Self], out: &mut Vec<u8>) {
                use $crate::wire::Wire;
                let blank = Self::default();
                (rows.len() as u64).put(out);
                rows.iter().for_each(|row| row.$first.put(out));
                let mut end = out.len();
                $(if rows.iter().all(|row| row.$field == blank.$field) {
                    0u64.put(out);
                } else {
                    (rows.len() as u64).put(out);
                    rows.iter().for_each(|row| row.$field.put(out));
                    end = out.len();
                })*
                out.truncate(end);
            }

            fn take_rows(
                input: &mut &[u8],
                budget: &mut usize,
            ) -> Result<Vec<Self>, $crate::wire::Malformed> {
                use $crate::column::*;
                let mut rows = Vec::new();
                rows.resize_with($crate::wire::take_count(input, budget)?, Self::default);
                take_column(input, &mut rows, |row, value| row.$first = value)?;
                $(take_optional_column(input, &mut rows, |row, value| row.$field = value)?;)*
                Ok(rows)
            }
        }
    };
}

/// Declares an enum stored as a number. Numbers from a later release read as the first variant.
macro_rules! codes {
    ($(#[$meta:meta])* $name:ident {
        $(#[$first_meta:meta])* $first:ident = 0,
        $($(#[$variant_meta:meta])* $variant:ident = $code:literal,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum $name {
            $(#[$first_meta])*
            #[default]
            $first = 0,
            $($(#[$variant_meta])* $variant = $code,)*
        }

        impl $crate::wire::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $crate::wire::Wire::put(&(*self as u32), out);
            }

            fn take(input: &mut &[u8]) -> Result<Self, $crate::wire::Malformed> {
                Ok(match <u32 as $crate::wire::Wire>::take(input)? {
                    $($code => Self::$variant,)*
                    _ => Self::$first,
                })
            }
        }
    };
}
