//! Self and total cost by function, line or module, in one walk of the stack tree.

use whyslow_profile::{Id, SiteId, StackEnd, StackId, Table};

use crate::{Analysis, Cost};

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(crate) own: Cost,
    pub(crate) total: Cost,
}

impl Totals {
    /// Sorts the most important first.
    pub(crate) fn rank(&self) -> impl Ord + use<> {
        std::cmp::Reverse((self.own.weight, self.total.weight))
    }
}

impl Analysis<'_> {
    /// Each stack's cost with that of all the stacks that continue it.
    pub(crate) fn inclusive_costs(&self) -> Table<StackId, Cost> {
        let mut inclusive = self.costs.clone();
        for (stack, caller, _) in self.profile.stacks.iter().rev() {
            let cost = inclusive[stack];
            inclusive[caller] += cost;
        }
        inclusive
    }

    /// Groups lines by `key`, whose values are below `keys`. A sample counts once in a total, however deep the recursion.
    pub(crate) fn totals_by<K: Id>(&self, keys: usize, key: impl Fn(SiteId) -> K) -> Table<K, Totals> {
        let (stacks, inclusive) = (&self.profile.stacks, self.inclusive_costs());
        let mut first_callee: Table<StackId, Option<StackId>> = Table::filled(stacks.count(), None);
        let mut next_sibling = first_callee.clone();
        for (stack, caller, _) in stacks.iter().filter(|&(stack, ..)| !inclusive[stack].is_zero()) {
            next_sibling[stack] = first_callee[caller].replace(stack);
        }

        let mut totals = Table::filled(keys, Totals::default());
        let mut on_path: Table<K, u32> = Table::filled(keys, 0);
        let sites = |stack| stacks.split(stack).map_or(&[][..], |(_, frame)| self.names.of(frame));
        let mut to_visit: Vec<(StackId, bool)> = StackEnd::ALL.map(|end| (end.root(), true)).to_vec();
        while let Some((stack, entering)) = to_visit.pop() {
            if !entering {
                sites(stack).iter().for_each(|&site| on_path[key(site)] -= 1);
                continue;
            }
            for key in sites(stack).iter().map(|&site| key(site)) {
                if on_path[key] == 0 {
                    totals[key].total += inclusive[stack];
                }
                on_path[key] += 1;
            }
            if let Some(&innermost) = sites(stack).last() {
                totals[key(innermost)].own += self.costs[stack];
            }
            to_visit.extend(next_sibling[stack].map(|sibling| (sibling, true)));
            to_visit.push((stack, false));
            to_visit.extend(first_callee[stack].map(|callee| (callee, true)));
        }
        totals
    }
}

/// The groups that have any cost, the most important first.
pub(crate) fn ranked<K: Id>(totals: &Table<K, Totals>) -> Vec<(K, Totals)> {
    let mut ranked: Vec<_> =
        totals.iter().filter(|(_, totals)| !totals.total.is_zero()).map(|(key, &totals)| (key, totals)).collect();
    ranked.sort_by_key(|(_, totals)| totals.rank());
    ranked
}
