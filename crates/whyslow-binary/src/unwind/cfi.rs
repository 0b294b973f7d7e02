//! Finds an address's entry in `.eh_frame` or `.debug_frame`, and compiles its row into a rule.

use std::cell::OnceCell;
use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Vendor,
};
use object::read::elf::ProgramHeader;
use object::{Object, ObjectSection};

use super::rule::{Cfa, Restore, Rule};
use crate::{Image, InstructionSet, debug_files};

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = FrameDescriptionEntry<Slice<'a>>;

/// Each entry's first address and its offset in the section, sorted.
type Index = Vec<(u64, usize)>;

/// What an entry says of one address.
pub(super) struct Row {
    pub(super) rule: Rule,
    /// The first address that it holds for.
    pub(super) start: u64,
    /// The register that stands for the return address.
    pub(super) return_column: u16,
    /// Whether pointer authentication has signed the return address.
    pub(super) is_signed: bool,
}

/// One image's call frame information. Nothing is parsed until an address is asked for.
pub(crate) struct Cfi {
    pub(super) set: InstructionSet,
    bases: BaseAddresses,
    /// The address of the linker's search table.
    header: Option<u64>,
    eh_frame: Option<Range<u64>>,
    /// Stands in for the search table, which static programs often lack.
    eh_index: OnceCell<Index>,
    debug_frame: OnceCell<(Vec<u8>, Index)>,
}

fn search_table_address(elf: &object::File<'_>) -> Option<u64> {
    let object::File::Elf64(elf) = elf else { return None };
    let is_table =
        |header: &&object::elf::ProgramHeader64<_>| header.p_type(elf.endian()) == object::elf::PT_GNU_EH_FRAME;
    Some(elf.elf_program_headers().iter().find(is_table)?.p_vaddr(elf.endian()))
}

fn index<'a, S: UnwindSection<Slice<'a>>>(section: &S, bases: &BaseAddresses) -> Index {
    let mut entries = section.entries(bases);
    let mut index = Index::new();
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
        {
            index.push((entry.initial_address(), entry.offset()));
        }
    }
    index.sort_unstable();
    index
}

fn indexed<'a, S>(section: &S, bases: &BaseAddresses, index: &Index, address: u64) -> Option<Entry<'a>>
where
    S: UnwindSection<Slice<'a>>,
{
    let &(_, offset) = index[..index.partition_point(|&(start, _)| start <= address)].last()?;
    section.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok().filter(|entry| entry.contains(address))
}

fn compile<'a, S>(section: &S, cfi: &Cfi, entry: &Entry<'a>, address: u64) -> Option<Row>
where
    S: UnwindSection<Slice<'a>>,
{
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(section, &cfi.bases, &mut context, address).ok()?;
    let code = |expression: &UnwindExpression<usize>| Some(expression.get(section).ok()?.0.slice().into());
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => Cfa::Offset(register.0, *offset),
        CfaRule::Expression(expression) => Cfa::Expression(code(expression)?),
    };
    let mut restores = Vec::new();
    for (register, rule) in row.registers().filter(|(register, _)| register.0 <= cfi.set.pc()) {
        let restore = match rule {
            RegisterRule::SameValue => continue,
            RegisterRule::Offset(offset) => Restore::At(*offset),
            RegisterRule::ValOffset(offset) => Restore::Value(*offset),
            RegisterRule::Register(other) => Restore::Register(other.0),
            RegisterRule::Expression(expression) => Restore::AtExpression(code(expression)?),
            RegisterRule::ValExpression(expression) => Restore::ValueExpression(code(expression)?),
            _ => Restore::Undefined,
        };
        restores.push((register.0, restore));
    }
    Some(Row {
        rule: Rule { cfa, restores, is_signal_frame: entry.is_signal_trampoline() },
        start: row.start_address(),
        return_column: entry.cie().return_address_register().0,
        is_signed: row.register(gimli::AArch64::RA_SIGN_STATE) == Some(RegisterRule::Constant(1)),
    })
}

fn debug_frame_bytes(elf: &object::File<'_>) -> Option<Vec<u8>> {
    Some(elf.section_by_name(".debug_frame")?.uncompressed_data().ok()?.into_owned())
}

impl Cfi {
    pub(crate) fn new(image: &Image) -> Self {
        let elf = image.elf();
        let header = elf.as_ref().and_then(search_table_address);
        let mut bases = BaseAddresses::default().set_eh_frame_hdr(header.unwrap_or(0));
        let by_section = || {
            let section = elf.as_ref()?.section_by_name(".eh_frame")?;
            Some(section.address()..section.address().checked_add(section.size())?)
        };
        let by_header = || {
            let parsed = EhFrameHdr::new(image.bytes_from(header?), LittleEndian).parse(&bases, 8).ok()?;
            let start = parsed.eh_frame_ptr().direct().ok()?;
            Some(start..start.checked_add(image.bytes_from(start).len() as u64)?)
        };
        let eh_frame = by_section().or_else(by_header);
        bases = bases.set_eh_frame(eh_frame.as_ref().map_or(0, |range| range.start));
        let set = elf.as_ref().and_then(InstructionSet::of).unwrap_or(InstructionSet::X86_64);
        Self { set, bases, header, eh_frame, eh_index: OnceCell::new(), debug_frame: OnceCell::new() }
    }

    /// Who gives the vendors' operations their meaning.
    fn vendor(&self) -> Vendor {
        if self.set == InstructionSet::AArch64 { Vendor::AArch64 } else { Vendor::Default }
    }

    fn in_eh_frame<'a>(&self, image: &'a Image, address: u64) -> Option<(EhFrame<Slice<'a>>, Entry<'a>)> {
        let mut section = EhFrame::new(image.bytes_at(self.eh_frame.as_ref()?)?, LittleEndian);
        section.set_vendor(self.vendor());
        let header =
            self.header.and_then(|at| EhFrameHdr::new(image.bytes_from(at), LittleEndian).parse(&self.bases, 8).ok());
        let entry = match header.as_ref().and_then(|header| header.table()) {
            Some(table) => table.fde_for_address(&section, &self.bases, address, EhFrame::cie_from_offset).ok(),
            None => indexed(&section, &self.bases, self.eh_index.get_or_init(|| index(&section, &self.bases)), address),
        };
        Some((section, entry?))
    }

    fn in_debug_frame(&self, image: &Image, address: u64) -> Option<(DebugFrame<Slice<'_>>, Entry<'_>)> {
        let (bytes, index) = self.debug_frame.get_or_init(|| {
            let separate = || debug_frame_bytes(&object::File::parse(&*debug_files::separate(image)?.bytes).ok()?);
            let bytes = image.elf().and_then(|elf| debug_frame_bytes(&elf)).or_else(separate).unwrap_or_default();
            let index = index(&DebugFrame::new(&bytes, LittleEndian), &self.bases);
            (bytes, index)
        });
        let mut section = DebugFrame::new(bytes, LittleEndian);
        section.set_vendor(self.vendor());
        Some((section, indexed(&section, &self.bases, index, address)?))
    }

    /// The rule at `address`.
    pub(crate) fn rule(&self, image: &Image, address: u64) -> Option<Rule> {
        self.row(image, address).map(|row| row.rule)
    }

    pub(super) fn row(&self, image: &Image, address: u64) -> Option<Row> {
        if let Some((section, entry)) = self.in_eh_frame(image, address) {
            return compile(&section, self, &entry, address);
        }
        let (section, entry) = self.in_debug_frame(image, address)?;
        compile(&section, self, &entry, address)
    }

    /// The addresses of the entry that covers `address`: a function, or a contiguous piece of one.
    pub(crate) fn function(&self, image: &Image, address: u64) -> Option<Range<u64>> {
        let range = |entry: Entry<'_>| entry.initial_address()..entry.end_address();
        let in_eh_frame = self.in_eh_frame(image, address).map(|(_, entry)| range(entry));
        in_eh_frame.or_else(|| self.in_debug_frame(image, address).map(|(_, entry)| range(entry)))
    }
}
