//! A request's ids, start and name, as the words that stand in a thread's contexts.

pub(crate) const NAME_BYTES: usize = 64;
/// The words before the name.
pub(crate) const FIXED: usize = 6;

/// Names a [`Request`](crate::Request) from any thread. It does not keep the request from ending.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RequestHandle {
    /// The trace's two halves, the span, its parent, the start, and the bytes below; then the name.
    pub(crate) words: [[u8; 8]; FIXED + NAME_BYTES / 8],
}

pub(crate) const NAME_LEN: usize = 0;
pub(crate) const FLAGS: usize = 1;
pub(crate) const REMOTE: usize = 2;

impl RequestHandle {
    #[inline]
    pub(crate) fn word(&self, at: usize) -> u64 {
        u64::from_le_bytes(self.words[at])
    }

    #[inline]
    pub(crate) fn byte(&self, at: usize) -> u8 {
        self.words[FIXED - 1][at]
    }

    pub(crate) fn trace(&self) -> u128 {
        u128::from(self.word(0)) << 64 | u128::from(self.word(1))
    }

    #[inline]
    pub(crate) fn span(&self) -> u64 {
        self.word(2)
    }

    pub(crate) fn name(&self) -> &[u8] {
        &self.words[FIXED..].as_flattened()[..usize::from(self.byte(NAME_LEN)).min(NAME_BYTES)]
    }
}

#[cfg(recorder)]
impl RequestHandle {
    /// Where these are among its words.
    pub(crate) const TRACE_LOW: usize = 1;
    pub(crate) const SPAN: usize = 2;
    pub(crate) const START: usize = 4;

    /// Enough of its trace id to tell it from those in flight.
    pub(crate) fn trace_low(&self) -> u64 {
        self.word(Self::TRACE_LOW)
    }

    pub(crate) fn from_words(source: impl IntoIterator<Item = u64>) -> Self {
        let mut words = [[0; 8]; _];
        words.iter_mut().zip(source).for_each(|(word, value)| *word = value.to_le_bytes());
        Self { words }
    }

    pub(crate) fn keep_only_name(words: &mut [u64]) {
        if let Some([ids @ .., bytes]) = words.first_chunk_mut::<FIXED>() {
            (*ids, *bytes) = (Default::default(), *bytes & 0xFF << (8 * NAME_LEN));
        }
    }

    /// The words in use.
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        let name = usize::from(self.byte(NAME_LEN)).min(NAME_BYTES);
        self.words[..FIXED + name.div_ceil(8)].as_flattened()
    }

    pub(crate) fn parent(&self) -> u64 {
        self.word(3)
    }

    /// On the monotonic clock.
    pub(crate) fn start(&self) -> u64 {
        self.word(Self::START)
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.byte(REMOTE) != 0
    }
}
