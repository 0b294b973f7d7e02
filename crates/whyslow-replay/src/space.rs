//! One process's executable mappings, as they are now.

use std::ops::Range;
use std::rc::Rc;

use whyslow_binary::unwind::{Mappings, Place, UnwindTable};
use whyslow_profile::ModuleId;

#[derive(Clone)]
pub(crate) struct Region {
    pub(crate) addresses: Range<u64>,
    pub(crate) module: ModuleId,
    /// What to subtract from an address to get the module's own.
    pub(crate) bias: u64,
    pub(crate) table: Option<Rc<UnwindTable>>,
    /// Whether it is our own agent.
    pub(crate) is_agent: bool,
}

impl Region {
    pub(crate) fn relative(&self, address: u64) -> u64 {
        address.wrapping_sub(self.bias)
    }

    pub(crate) fn place(&self, address: u64) -> Place<'_> {
        self.table.as_ref().map_or(Place::Opaque, |table| Place::File(table, self.relative(address)))
    }
}

/// Sorted and disjoint. A fork shares its parent's list until either maps something.
#[derive(Clone, Default)]
pub(crate) struct Space(Rc<Vec<Region>>);

impl Space {
    /// Adds a region over whatever was there. The kernel does not report unmapping, so that is how regions go.
    pub(crate) fn map(&mut self, region: Region) {
        let regions = Rc::make_mut(&mut self.0);
        let Range { start, end } = region.addresses;
        let first = regions.partition_point(|old| old.addresses.end <= start);
        let overlapped = &regions[first..regions.partition_point(|old| old.addresses.start < end).max(first)];
        let rest =
            |old: &Region, addresses: Range<u64>| (!addresses.is_empty()).then(|| Region { addresses, ..old.clone() });
        let below = overlapped.first().and_then(|old| rest(old, old.addresses.start..start));
        let above = overlapped.last().and_then(|old| rest(old, end..old.addresses.end));
        let replaced = first..first + overlapped.len();
        regions.splice(replaced, [below, Some(region), above].into_iter().flatten());
    }

    /// The module that has a variable at `address`, and the address there.
    pub(crate) fn global(&self, address: u64) -> Option<(ModuleId, u64)> {
        // A module's data follows its code.
        let region = self.0[..self.0.partition_point(|region| region.addresses.start <= address)].last()?;
        let relative = region.relative(address);
        region.table.as_ref()?.image().contains(relative).then_some((region.module, relative))
    }

    pub(crate) fn modules(&self) -> Vec<ModuleId> {
        self.0.iter().map(|region| region.module).collect()
    }

    pub(crate) fn region(&self, address: u64) -> Option<&Region> {
        let region = self.0.get(self.0.partition_point(|region| region.addresses.end <= address))?;
        region.addresses.contains(&address).then_some(region)
    }
}

impl Mappings for Space {
    fn place(&self, address: u64) -> Option<Place<'_>> {
        Some(self.region(address)?.place(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_mapping_replaces_only_what_it_covers() {
        let mut space = Space::default();
        for (module, addresses) in [(0, 10..50), (1, 20..30), (2, 60..70), (3, 45..65)] {
            space.map(Region { addresses, module: ModuleId(module), bias: 0, table: None, is_agent: false });
        }
        let modules =
            [9, 10, 20, 29, 30, 44, 45, 64, 65, 70].map(|at| space.region(at).map_or(-1, |r| r.module.0 as i32));
        assert_eq!(modules, [-1, 0, 1, 1, 0, 0, 3, 3, 2, -1]);
    }
}
