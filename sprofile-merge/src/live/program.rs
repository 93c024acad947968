//! Whether the loader would preload a library into a program.

use object::elf::{FileHeader64, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache};
use rustix::fs::{Access, access, getxattr};
use rustix::process::{getgid, getuid};
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// As in the kernel.
const MOST_INTERPRETERS: usize = 4;

/// Why `command` cannot be recorded, and what to do. What cannot be examined is left to `exec`.
pub(super) fn obstacle(command: &OsStr) -> Option<String> {
    let mut path = find(command)?;
    for _ in 0..MOST_INTERPRETERS {
        let Some(next) = script_interpreter(&path) else { break };
        path = next;
    }
    let name = path.display();
    let file = path.metadata().ok()?;
    let has_capabilities = getxattr(&path, "security.capability", &mut [0; 64]).is_ok();
    let privilege = if file.mode() & 0o4000 != 0 && file.uid() != getuid().as_raw() {
        Some("is setuid")
    } else if file.mode() & 0o2010 == 0o2010 && file.gid() != getgid().as_raw() {
        Some("is setgid")
    } else {
        (has_capabilities && !getuid().is_root()).then_some("has file capabilities")
    };
    if let Some(privilege) = privilege {
        return Some(format!(
            "{name} {privilege}, so the loader would ignore the recorder; record a plain copy of \
             it, or run record as the user that it becomes"
        ));
    }
    let ours = || linkage(Path::new("/proc/self/exe"));
    match linkage(&path)? {
        Linkage::Static => Some(format!(
            "{name} is statically linked, so nothing can be preloaded into it; use a dynamically \
             linked build, or build sprofile into it. To record only the programs that it starts, \
             put `env` before it"
        )),
        theirs if ours().is_some_and(|ours| ours != Linkage::Static && ours != theirs) => {
            Some(format!(
                "{name} is built for another processor or C library than this sprofile-merge; use \
                 a build that matches, or build sprofile into it"
            ))
        }
        _ => None,
    }
}

fn find(command: &OsStr) -> Option<PathBuf> {
    let runs = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    if command.as_bytes().contains(&b'/') {
        return Some(command.into()).filter(runs);
    }
    std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(command)).find(runs)
}

fn head(path: &Path) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    File::open(Some(path).filter(|path| path.is_file())?)
        .ok()?
        .take(256)
        .read_to_end(&mut head)
        .ok()?;
    Some(head)
}

fn script_interpreter(path: &Path) -> Option<PathBuf> {
    let head = head(path)?;
    let mut words = head.strip_prefix(b"#!")?.split(u8::is_ascii_whitespace);
    Some(OsStr::from_bytes(words.find(|word| !word.is_empty())?).into())
}

#[derive(PartialEq)]
enum Linkage {
    Static,
    /// The loader's file name, which tells the processor and the C library.
    Dynamic(Vec<u8>),
    Not64Bit,
}

/// `None` if it is not an ELF file.
fn linkage(path: &Path) -> Option<Linkage> {
    head(path)?.strip_prefix(b"\x7FELF")?;
    let data = &ReadCache::new(File::open(path).ok()?);
    let Ok(header) = FileHeader64::<Endianness>::parse(data) else {
        return Some(Linkage::Not64Bit);
    };
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, data).ok()?;
    let Some(segment) = segments.iter().find(|segment| segment.p_type(endian) == PT_INTERP) else {
        return Some(Linkage::Static);
    };
    let loader = segment.interpreter(endian, data).ok()??;
    Some(Linkage::Dynamic(loader.rsplit(|&byte| byte == b'/').next()?.into()))
}
