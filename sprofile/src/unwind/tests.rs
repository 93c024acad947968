mod followed;
#[cfg(target_arch = "x86_64")]
mod prologues;
mod tables;
#[cfg(target_arch = "x86_64")]
mod walks;

use crate::model::Module;
use crate::os::memory::{Live, Pages};
use crate::os::{self, loader};
use gimli::{BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, UnwindSection};

type Bytes = EndianSlice<'static, LittleEndian>;

fn live() -> Live<'static> {
    Live::new(os::tid(), Box::leak(Pages::new()))
}

/// A loaded module's unwind tables, as gimli reads them.
struct Oracle {
    module: Module,
    bases: BaseAddresses,
    /// The address of `section`.
    start: u64,
    section: EhFrame<Bytes>,
    functions: Vec<gimli::FrameDescriptionEntry<Bytes>>,
}

impl Oracle {
    /// This program, and the libraries that it started with.
    fn all() -> Vec<Self> {
        let modules = loader::modules().unwrap().1.into_iter();
        modules.filter(|module| module.fixed && module.unwind_index != 0).map(Self::new).collect()
    }

    fn new(module: Module) -> Self {
        let segment = os::memory::permanent_around(module.unwind_index);
        let from = |address: u64| {
            assert!(segment.contains(&address));
            // SAFETY: a read-only segment that stays mapped.
            unsafe { std::slice::from_raw_parts(address as _, (segment.end - address) as usize) }
        };
        let bases = BaseAddresses::default().set_eh_frame_hdr(module.unwind_index);
        let index =
            EhFrameHdr::new(from(module.unwind_index), LittleEndian).parse(&bases, 8).unwrap();
        let start = index.eh_frame_ptr().pointer();
        let (section, bases) = (EhFrame::new(from(start), LittleEndian), bases.set_eh_frame(start));
        let table = index.table().unwrap();
        let mut entries = table.iter(&bases);
        let functions = std::iter::from_fn(|| entries.next().unwrap())
            .map(|(_, entry)| table.pointer_to_offset(entry).unwrap())
            .map(|at| section.fde_from_offset(&bases, at, EhFrame::cie_from_offset).unwrap())
            .collect();
        Self { module, bases, start, section, functions }
    }

    fn rows(
        &self,
        function: &gimli::FrameDescriptionEntry<Bytes>,
        mut visit: impl FnMut(&gimli::UnwindTableRow<usize>),
    ) {
        let mut context = gimli::UnwindContext::new();
        let mut rows = function.rows(&self.section, &self.bases, &mut context).unwrap();
        while let Some(row) = rows.next_row().unwrap() {
            if row.start_address() < row.end_address().min(function.end_address()) {
                visit(row);
            }
        }
    }
}
