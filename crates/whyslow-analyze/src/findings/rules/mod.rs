//! One module for each kind of finding.

mod allocation_churn;
mod branch_mispredict;
mod deadlock;
mod dependency_chain;
mod distributed_cost;
mod false_sharing;
mod gc_pause;
mod hotspot;
mod indirect_dispatch;
mod io_wait;
mod leak;
mod load_imbalance;
mod lock_contention;
mod lost_slots;
mod memory_bandwidth;
mod memory_latency;
mod oversubscription;
mod page_faults;
mod paging;
mod serial_section;
mod short_lives;
mod sleep_polling;
mod spin_wait;
mod stall;
mod syscall_storm;

pub(super) use leak::growth_hint;

use super::Finding;
use super::case::Case;

/// In order: an earlier rule takes what a later one would also fit.
pub(super) const ALL: [fn(&mut Case<'_, '_>) -> Vec<Finding>; 25] = [
    deadlock::find,
    leak::find,
    gc_pause::find,
    spin_wait::find,
    oversubscription::find,
    lock_contention::find,
    stall::find,
    paging::find,
    io_wait::find,
    sleep_polling::find,
    short_lives::find,
    page_faults::find,
    allocation_churn::find,
    syscall_storm::find,
    false_sharing::find,
    memory_bandwidth::find,
    memory_latency::find,
    indirect_dispatch::find,
    branch_mispredict::find,
    lost_slots::find,
    load_imbalance::find,
    serial_section::find,
    distributed_cost::find,
    dependency_chain::find,
    hotspot::find,
];
