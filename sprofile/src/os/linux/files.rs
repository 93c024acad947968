//! Files and folders, through the calling thread's [`descriptors`](super::descriptors).
//!
//! Our threads open nothing through `std::fs`. Its calls that take only a path are theirs to use.

use super::check;
use super::descriptors::Private;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub(crate) type File = Private<std::fs::File>;

impl File {
    /// Takes the `flags` and `mode` of `open(2)`.
    pub fn open(path: impl AsRef<Path>, flags: i32, mode: u32) -> io::Result<Self> {
        Self::open_c(&CString::new(path.as_ref().as_os_str().as_bytes())?, flags, mode)
    }

    /// The same, for use in a job.
    pub fn open_c(path: &CStr, flags: i32, mode: u32) -> io::Result<Self> {
        // SAFETY: the path is a C string, and the descriptor is new.
        Self::new(|| unsafe {
            let opened = check(libc::open(path.as_ptr(), flags | libc::O_CLOEXEC, mode))?;
            Ok(std::fs::File::from_raw_fd(opened))
        })
    }

    pub fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        self.with(|file| file.read_at(into, offset))
    }

    pub fn metadata(&self) -> io::Result<std::fs::Metadata> {
        self.with(std::fs::File::metadata)
    }

    /// Gives `each` the next names in this folder, and says whether there were any.
    pub(super) fn next_names(
        &self,
        room: &mut [u8],
        mut each: impl FnMut(&CStr),
    ) -> io::Result<bool> {
        /// Where `struct linux_dirent64` has its length and its name.
        const LEN: usize = 16;
        const NAME: usize = 19;
        // SAFETY: writes at most the length given.
        let len = self.with(|folder| unsafe {
            let (folder, into) = (folder.as_raw_fd(), room.as_mut_ptr());
            check(libc::syscall(libc::SYS_getdents64, folder, into, room.len()))
        })?;
        let mut rest = &room[..len as usize];
        while let Some(&[low, high]) = rest.get(LEN..LEN + 2)
            && let Some(entry) = rest.split_off(..usize::from(u16::from_le_bytes([low, high])))
            && let Some(Ok(name)) = entry.get(NAME..).map(CStr::from_bytes_until_nul)
        {
            if name != c"." && name != c".." {
                each(name);
            }
        }
        Ok(len > 0)
    }
}

impl Read for &File {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.with(|mut file| file.read(into))
    }
}

/// Makes a range of a file that is open for appending the whole of it. This is a job.
pub(crate) fn move_to_start(
    file: &std::fs::File,
    range: Range<u64>,
    buffer: &mut [u8],
) -> io::Result<()> {
    // SAFETY: takes no pointer.
    let set_flags =
        |flags: i32| check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, flags) });
    // While it appends, Linux ignores a write's offset.
    set_flags(0)?;
    let moved = range.clone().step_by(buffer.len()).try_for_each(|from| {
        let len = (range.end - from).min(buffer.len() as u64) as usize;
        file.read_exact_at(&mut buffer[..len], from)?;
        file.write_all_at(&buffer[..len], from - range.start)
    });
    set_flags(libc::O_APPEND)?;
    moved.and_then(|()| file.set_len(range.end - range.start))
}

pub(crate) fn read(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    (&File::open(path, libc::O_RDONLY, 0)?).read_to_end(&mut bytes).map(|_| bytes)
}

/// The names in a folder, read as they are asked for.
pub(crate) fn list(dir: &Path) -> io::Result<impl Iterator<Item = OsString> + use<>> {
    let (folder, mut room) = (File::open(dir, libc::O_DIRECTORY, 0)?, vec![0; 32 << 10]);
    let next = move || {
        let mut names = Vec::new();
        let keep = |name: &CStr| names.push(OsStr::from_bytes(name.to_bytes()).to_owned());
        folder.next_names(&mut room, keep).ok()?.then_some(names)
    };
    Ok(std::iter::from_fn(next).flatten())
}
