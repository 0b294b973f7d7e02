//! Names, lines and code for a module's addresses.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{FileId, FunctionId, Id, InstanceId, LocationId, Table};

/// How much a module could tell about its code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    /// The file was gone, or had been replaced.
    #[default]
    Missing,
    /// Exported names at most.
    Stripped,
    /// Function names, from a symbol table.
    Names,
}

/// A function. All the pieces that a compiler split it into, or inlined elsewhere, share one entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    /// The demangled name, or `module+0xstart` where there is none.
    pub name: String,
    /// Whether `name` is a real name.
    pub named: bool,
    /// The file that declares it.
    pub file: Option<FileId>,
    /// The line that declares it.
    pub line: Option<u32>,
}

/// A line of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    /// The function.
    pub function: FunctionId,
    /// The line's file.
    pub file: Option<FileId>,
    /// The line.
    pub line: Option<u32>,
    /// The call that this code was inlined at. Always an earlier entry.
    pub inlined_at: Option<LocationId>,
    /// Which instance of the function it is, where allocations need that and the name does not tell.
    pub instance: Option<InstanceId>,
}

/// Addresses that share a location.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AddressRange {
    /// The first address.
    pub start: u64,
    /// The number of bytes.
    pub length: u32,
    /// Their innermost location.
    pub location: LocationId,
}

/// The machine code of one contiguous piece of a function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Code {
    /// The address of the first byte.
    pub start: u64,
    /// The function that it is a piece of.
    pub function: FunctionId,
    /// The instructions.
    pub bytes: Vec<u8>,
}

/// A global variable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    /// Its addresses.
    pub addresses: std::ops::Range<u64>,
    /// Its demangled name.
    pub name: String,
}

/// What is known of one module's sampled addresses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Symbols {
    /// How much the module could tell.
    pub detail: Detail,
    /// Paths of source files.
    pub files: Table<FileId, String>,
    /// The functions.
    pub functions: Table<FunctionId, Function>,
    /// Short names of generic functions, with their real arguments: `push<Shot, Global>`.
    pub instances: Table<InstanceId, String>,
    /// The locations.
    pub locations: Table<LocationId, Location>,
    /// Sorted and disjoint. They cover every frame's address, and every byte of `code`.
    pub ranges: Vec<AddressRange>,
    /// The code of the functions where time was spent, sorted by address.
    pub code: Vec<Code>,
    /// The variables that threads waited on.
    pub variables: Vec<Variable>,
}

impl Symbols {
    /// The saved code that holds `address`.
    pub fn code_at(&self, address: u64) -> Option<&Code> {
        let code = self.code[..self.code.partition_point(|code| code.start <= address)].last()?;
        (address - code.start < code.bytes.len() as u64).then_some(code)
    }

    /// The innermost location of `address`.
    pub fn locate(&self, address: u64) -> Option<LocationId> {
        let range = self.ranges[..self.ranges.partition_point(|range| range.start <= address)].last()?;
        (address - range.start < u64::from(range.length)).then_some(range.location)
    }

    /// `location` and the calls that it is inlined through, innermost first.
    pub fn inline_chain(&self, location: LocationId) -> impl Iterator<Item = &Location> {
        std::iter::successors(Some(&self.locations[location]), |inner| Some(&self.locations[inner.inlined_at?]))
    }

    /// Whether every id is valid, given that the tables go on from those of `earlier`.
    pub(crate) fn follows(&self, earlier: &Self) -> bool {
        let has_file = |file: Option<FileId>| file.is_none_or(|it| it.index() < earlier.files.len() + self.files.len());
        let has_function = |it: FunctionId| it.index() < earlier.functions.len() + self.functions.len();
        self.functions.values().all(|function| has_file(function.file))
            && self.locations.iter().all(|(id, location)| {
                has_function(location.function)
                    && has_file(location.file)
                    && location.instance.is_none_or(|it| it.index() < earlier.instances.len() + self.instances.len())
                    && location.inlined_at.is_none_or(|outer| outer.index() < earlier.locations.len() + id.index())
            })
            && self.ranges.iter().all(|range| range.location.index() < earlier.locations.len() + self.locations.len())
            && self.ranges.is_sorted_by_key(|range| range.start)
            && self.code.iter().all(|code| has_function(code.function))
    }

    /// Adds symbols that follow these.
    pub(crate) fn append(&mut self, more: Self) {
        self.detail = more.detail;
        self.files.extend(more.files.values().cloned());
        self.functions.extend(more.functions.values().cloned());
        self.instances.extend(more.instances.values().cloned());
        self.locations.extend(more.locations.values().copied());
        self.ranges.extend(more.ranges);
        self.ranges.sort_by_key(|range| range.start);
        self.code.extend(more.code);
        self.code.sort_by_key(|code| code.start);
    }
}

/// The lines of a source file that a profile refers to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceFile {
    /// The path, as in [`Symbols::files`].
    pub path: String,
    /// The text, by line number.
    pub lines: BTreeMap<u32, String>,
}
