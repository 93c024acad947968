//! Inputs and outputs that are addresses in object storage.

use crate::export::output;
use crate::load::{Fetch, is_address};
use crate::{At, Error, Filter, Logs};
use std::io::Write;
use std::path::{Path, PathBuf};

#[cfg(feature = "fleet")]
use crate::remote::{self, Fetcher, Need};

#[cfg(not(feature = "fleet"))]
fn lacking() -> Error {
    Error::Usage("this build has no object storage; install it with the feature fleet".into())
}

/// For the addresses among `inputs`, if there are any. It fetches what any of `filters` needs.
#[cfg_attr(not(feature = "fleet"), expect(unused_variables))]
pub(super) fn fetcher(
    inputs: &[PathBuf],
    filters: &[Filter],
    at: &At,
) -> Result<Option<Fetch>, Error> {
    if !inputs.iter().any(|input| is_address(input)) {
        return Ok(None);
    }
    #[cfg(not(feature = "fleet"))]
    return Err(lacking());
    #[cfg(feature = "fleet")]
    {
        let at = if let At::Time(time) = at { Some(time) } else { None };
        let mut fetcher =
            Fetcher::new(inputs, filters.iter().map(|it| Need::new(it, at)).collect())?;
        Ok(Some(Box::new(move || fetcher.fetch(crate::text::console::progress_bar()))))
    }
}

/// [`output::write_file`], to a path or an address.
pub(super) fn write_file(
    path: &Path,
    inputs: &Logs,
    fill: impl FnOnce(&mut (dyn Write + Send)) -> Result<(), Error>,
) -> Result<(), Error> {
    if !is_address(path) {
        return output::write_file(path, inputs, fill);
    }
    inputs.refuse_to_replace(path)?;
    #[cfg(not(feature = "fleet"))]
    return Err(lacking());
    #[cfg(feature = "fleet")]
    remote::write_file(path, |path| output::write_file(path, inputs, fill))
}

/// The same for a folder of Parquet files.
#[cfg(feature = "parquet")]
pub(super) fn write_parquet(export: &crate::export::Export<'_>, path: &Path) -> Result<(), Error> {
    use crate::export::parquet;
    if !is_address(path) {
        return parquet::write_folder(export, path, path);
    }
    #[cfg(not(feature = "fleet"))]
    return Err(lacking());
    #[cfg(feature = "fleet")]
    {
        let (folders, is_replaced) = parquet::replaceable(export);
        remote::write_folder(path, folders, is_replaced, |root| {
            parquet::write_folder(export, root, path)
        })
    }
}
