//! What an ELF file says about itself, read without loading the rest of it.

use object::read::ReadCache;
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// How much a file can tell about an address, least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Detail {
    Exports,
    Names,
    Lines,
}

#[derive(Clone)]
pub(super) struct Elf {
    pub path: PathBuf,
    pub build_id: Vec<u8>,
    pub detail: Detail,
    /// The name of its separate debug file.
    pub debug_link: Option<PathBuf>,
    /// The path and build id of DWARF that `dwz` moved to a shared file.
    pub supplement: Option<(PathBuf, Vec<u8>)>,
}

type Parsed<'a> = object::File<'a, &'a ReadCache<File>>;

fn parse<T>(path: &Path, read: impl FnOnce(Parsed) -> T) -> Option<T> {
    // The path may come from a log, and opening a FIFO or a device could block or do harm.
    path.is_file().then_some(())?;
    let cache = ReadCache::new(File::open(path).ok()?);
    object::File::parse(&cache).ok().map(read)
}

impl Elf {
    pub fn open(path: &Path) -> Option<Self> {
        parse(path, |file| {
            let has = |name| file.section_by_name(name).is_some_and(|s| s.file_range().is_some());
            let detail = match (has(".debug_line"), has(".symtab")) {
                (true, _) => Detail::Lines,
                (false, true) => Detail::Names,
                (false, false) => Detail::Exports,
            };
            let supplement = file.gnu_debugaltlink().ok().flatten();
            Self {
                path: path.into(),
                build_id: file.build_id().ok().flatten().unwrap_or_default().into(),
                detail,
                debug_link: file.gnu_debuglink().ok().flatten().map(|(name, _)| to_path(name)),
                supplement: supplement.map(|(path, id)| (to_path(path), id.into())),
            }
        })
    }

    /// Functions in address order. Assembly often has no size, and then runs to the next symbol.
    pub fn functions(&self) -> Vec<(Range<u64>, String)> {
        let read = |file: Parsed| -> Vec<_> {
            let mut functions: Vec<_> = (file.symbols().chain(file.dynamic_symbols()))
                .filter(|s| s.kind() == SymbolKind::Text && s.is_definition() && s.size() > 0)
                .filter_map(|s| {
                    Some((
                        s.address()..s.address().checked_add(s.size())?,
                        s.name().ok()?.to_owned(),
                    ))
                })
                .collect();
            functions.sort_by_key(|(range, _)| range.start);
            functions.extend(without_size(&file, &functions));
            functions
        };
        let mut functions = parse(&self.path, read).unwrap_or_default();
        functions.sort_by(|(a, a_name), (b, b_name)| {
            let rank = |name: &str| sprofile_format::alias_rank(name.as_bytes());
            let by_name = || (rank(a_name), a_name).cmp(&(rank(b_name), b_name));
            a.start.cmp(&b.start).then_with(by_name)
        });
        functions
    }

    /// Its constants, which a separate debug file lacks.
    pub fn constants(&self) -> Vec<u8> {
        let read = |file: Parsed| Some(file.section_by_name(".rodata")?.data().ok()?.to_vec());
        parse(&self.path, read).flatten().unwrap_or_default()
    }
}

/// The labels in code that lie in none of the `sized` functions, which are in address order.
fn without_size(file: &Parsed, sized: &[(Range<u64>, String)]) -> Vec<(Range<u64>, String)> {
    let mut starts = Vec::from_iter(file.symbols().map(|symbol| symbol.address()));
    starts.sort_unstable();
    let labels = file.symbols().filter(|s| s.size() == 0 && s.kind() != SymbolKind::Section);
    let extent = |symbol: object::Symbol<'_, '_, _>| {
        let (start, section) =
            (symbol.address(), file.section_by_index(symbol.section_index()?).ok()?);
        let is_code = section.kind() == SectionKind::Text;
        let before = sized[..sized.partition_point(|(range, _)| range.start <= start)].last();
        let next = starts.get(starts.partition_point(|&other| other <= start));
        let end = section.address().saturating_add(section.size()).min(*next.unwrap_or(&u64::MAX));
        // `$x` and `$d` only mark code and data.
        let name = symbol.name().ok().filter(|name| !name.is_empty() && !name.starts_with('$'))?;
        (is_code && start < end && before.is_none_or(|(range, _)| range.end <= start))
            .then(|| (start..end, name.to_owned()))
    };
    labels.filter_map(extent).collect()
}

pub(super) fn to_path(bytes: &[u8]) -> PathBuf {
    #[cfg(unix)]
    return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into();
    #[cfg(not(unix))]
    String::from_utf8_lossy(bytes).into_owned().into()
}
