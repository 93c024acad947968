use std::{fmt, io};

/// Why a log could not be read or written. Damage is not an error: see [`Damage`](crate::Damage).
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The underlying reader or writer failed.
    Io(io::Error),
    /// The input does not look like a log.
    NotALog,
    /// The log has this format version, which is newer than [`VERSION`](crate::VERSION).
    NewerVersion(u16),
    /// Writing this would pass one of the [`limits`](crate::limits).
    Limit(&'static str),
    /// The writer was used before [`start_epoch`](crate::Writer::start_epoch).
    NoEpoch,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::NotALog => f.write_str("not an sprofile log"),
            Self::NewerVersion(version) => write!(
                f,
                "the log has format version {version} and this reader knows up to {}; upgrade it",
                crate::VERSION
            ),
            Self::Limit(what) => write!(f, "past the format's limit on {what}"),
            Self::NoEpoch => f.write_str("no epoch is open; call start_epoch first"),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}
