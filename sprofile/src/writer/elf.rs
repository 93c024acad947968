//! An index of an ELF file's function symbols, at 12 bytes each. Names stay in the file until one
//! is needed. The file is read, never mapped: it may be truncated at any time.

use crate::os::loader::build_id;
use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::pod::{self, Pod};
use sprofile_format::alias_rank;

const MOST_SYMBOLS: usize = 1 << 22;
const MOST_ALIASES: usize = 64;
const LONGEST_NAME: usize = 4096;
const BLOCK_BYTES: u64 = 2048 * size_of::<Sym64<Le>>() as u64;

pub(crate) trait Source {
    /// Fills as much of `into` as it can, and says how much that is.
    fn read(&self, offset: u64, into: &mut [u8]) -> usize;
}

fn bytes(source: &impl Source, offset: u64, len: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(len).ok().filter(|&len| len <= 1 << 22)?];
    (source.read(offset, &mut bytes) == bytes.len()).then_some(bytes)
}

fn items<T: Pod>(source: &impl Source, offset: u64, count: u64) -> Option<Vec<T>> {
    let bytes = bytes(source, offset, count * size_of::<T>() as u64)?;
    pod::slice_from_all_bytes(&bytes).ok().map(<[T]>::to_vec)
}

fn header(source: &impl Source) -> Option<FileHeader64<Le>> {
    let header = items::<FileHeader64<Le>>(source, 0, 1)?.pop()?;
    (header.e_ident.magic == elf::ELFMAG && header.e_ident.class == elf::ELFCLASS64)
        .then_some(header)
}

/// A file's build id; empty if it has none.
pub(crate) fn file_build_id(source: &impl Source) -> Option<Vec<u8>> {
    let header = header(source)?;
    let segments = items::<ProgramHeader64<Le>>(
        source,
        header.e_phoff.get(Le),
        header.e_phnum.get(Le).into(),
    )?;
    let mut notes =
        segments.iter().filter(|segment| segment.p_type.get(Le) == elf::PT_NOTE).take(16);
    let id = notes.find_map(|segment| {
        let notes = bytes(source, segment.p_offset.get(Le), segment.p_filesz.get(Le))?;
        build_id(&notes, segment.p_align.get(Le)).map(Vec::from)
    });
    Some(id.unwrap_or_default())
}

#[derive(Clone, Copy)]
struct Symbol {
    address: u32,
    size: u32,
    name: u32,
}

pub(crate) struct SymbolTable {
    symbols: Vec<Symbol>,
    names_at: u64,
    /// Whether these are all the functions, not just the exported ones.
    pub is_full: bool,
}

impl SymbolTable {
    pub fn load(source: &impl Source) -> Option<Self> {
        let header = header(source)?;
        let sections = items::<SectionHeader64<Le>>(
            source,
            header.e_shoff.get(Le),
            header.e_shnum.get(Le).into(),
        )?;
        let of = |kind| sections.iter().find(|section| section.sh_type.get(Le) == kind);
        let table = of(elf::SHT_SYMTAB).or(of(elf::SHT_DYNSYM))?;
        let names_at = sections.get(table.sh_link.get(Le) as usize)?.sh_offset.get(Le);
        let (start, size) = (table.sh_offset.get(Le), table.sh_size.get(Le));
        let mut symbols = Vec::new();
        for done in (0..size).step_by(BLOCK_BYTES as usize) {
            let block = bytes(source, start.checked_add(done)?, BLOCK_BYTES.min(size - done))?;
            symbols.extend(pod::slice_from_all_bytes(&block).ok()?.iter().filter_map(function));
            if symbols.len() > MOST_SYMBOLS {
                return None;
            }
        }
        symbols.sort_unstable_by_key(|symbol| (symbol.address, symbol.name));
        symbols.shrink_to_fit();
        Some(Self { symbols, names_at, is_full: table.sh_type.get(Le) == elf::SHT_SYMTAB })
    }

    /// The name of the function that covers `address`. The nearest one before it is no answer: in a
    /// stripped library that is usually another function.
    pub fn name(&self, source: &impl Source, address: u64) -> Option<Vec<u8>> {
        let address = u32::try_from(address).ok()?;
        let before =
            &self.symbols[..self.symbols.partition_point(|symbol| symbol.address <= address)];
        let start = before.last()?.address;
        let aliases = before
            .iter()
            .rev()
            .take(MOST_ALIASES)
            .filter(|symbol| symbol.address == start && address - start < symbol.size);
        let names = aliases.filter_map(|symbol| {
            let mut name = vec![0; LONGEST_NAME];
            let len = source.read(self.names_at.checked_add(symbol.name.into())?, &mut name);
            name.truncate(len_to_nul(&name[..len]));
            Some(name).filter(|name| !name.is_empty())
        });
        names.min_by(|a, b| (alias_rank(a), a).cmp(&(alias_rank(b), b)))
    }
}

fn len_to_nul(bytes: &[u8]) -> usize {
    bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len())
}

fn function(symbol: &Sym64<Le>) -> Option<Symbol> {
    let is_function = matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC);
    let (address, size) =
        (symbol.st_value.get(Le).try_into().ok()?, symbol.st_size.get(Le).try_into().ok()?);
    (is_function && size > 0 && symbol.st_shndx.get(Le) != elf::SHN_UNDEF).then(|| Symbol {
        address,
        size,
        name: symbol.st_name.get(Le),
    })
}
