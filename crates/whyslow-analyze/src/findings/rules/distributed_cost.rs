//! One piece of code, or one kind of work, is a large cost in all, but small in each compiled function that has it.
//!
//! Samples are regrouped by inlined function, by generic function across its instances, by source line (a macro), and by
//! kind of library work.

use std::collections::BTreeMap;

use whyslow_profile::{Frame, NameId, StackId};

use crate::findings::case::{Case, Claim, Group};
use crate::findings::work::Work;
use crate::findings::{Finding, Kind};
use crate::{Certainty, bare_name, units};

const LEAST_SHARE: f64 = 0.3;
/// It is spread if it is in this many compiled functions, none with more than this part of it.
const LEAST_HOSTS: usize = 6;
const LARGEST_PART: f64 = 0.3;

/// Where two cover the same samples, the earlier kind says more.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Shared<'a> {
    Work(Work),
    /// A function, without its parameters.
    Function(String),
    Line(&'a str, u32),
}

/// A compiled function, and which of its instances.
type Host = (NameId, Option<u64>);

/// A stack's innermost compiled function of the user's own, and what of it other functions could share.
fn parts<'a>(
    case: &Case<'_, 'a>,
    stack: StackId,
    bare: &mut BTreeMap<NameId, String>,
) -> Option<(Host, Vec<Shared<'a>>)> {
    let (profile, names, ownership) = (case.analysis.profile, &case.analysis.names, case.analysis.ownership());
    let frame =
        profile.stacks.frames(stack).find(|&frame| names.of(frame).iter().any(|&site| ownership.is_own(site)))?;
    // Rust's older mangling gives every instance of a generic function one name.
    let instance = match profile.frames[frame] {
        Frame::Code { module, address } => profile.symbols.get(&module).and_then(|it| Some(it.code_at(address)?.start)),
        Frame::Named(_) => None,
    };
    let own: Vec<_> =
        names.of(frame).iter().filter(|&&site| ownership.is_own(site)).map(|&site| names.sites[site]).collect();
    let mut name = |id: NameId| bare.entry(id).or_insert_with(|| bare_name(&names.functions[id].function)).clone();
    let mut shared: Vec<Shared<'a>> = own.iter().map(|site| Shared::Function(name(site.name))).collect();
    shared.extend(own.last().and_then(|site| Some(Shared::Line(site.file?, site.line?))));
    shared.extend(case.work[stack].map(Shared::Work));
    shared.sort();
    shared.dedup();
    Some(((case.function(names.of(frame)[0]), instance), shared))
}

fn finding(case: &Case<'_, '_>, shared: &Shared<'_>, group: &Group, hosts: usize, largest: f64) -> Finding {
    let names = &case.analysis.names;
    let in_function = |wanted: &str| {
        let line = |stack| names.outward(stack).find(|&site| bare_name(&names.name(site).function) == wanted);
        let lines = case.groups(group.stacks.iter().copied(), |stack| line(stack).map(|site| names.sites[site].line));
        case.groups(lines.first()?.1.stacks.iter().copied(), line).first().map(|it| it.0)
    };
    let cheaper = "make it cheaper once, and every caller gains; or call it less often.".to_owned();
    let (site, what, advice) = match shared {
        Shared::Function(name) => (in_function(name), format!("{name} is inlined or instantiated"), cheaper),
        Shared::Line(..) => (case.hottest_site(&group.stacks), "This line is compiled".into(), cheaper),
        Shared::Work(work) => {
            let by_name =
                case.groups(group.stacks.iter().copied(), |stack| case.own_function(stack).map(|it| case.name(it)));
            let helper = by_name.first().filter(|it| it.1.share >= 0.8 * group.share).and_then(|it| in_function(&it.0));
            let (site, (general, means)) = (helper.or_else(|| case.common_site(&group.stacks)), work.advice());
            (site, format!("There is {}", work.noun()), case.language(site).advise(general, means))
        }
    };
    let (total, largest) = (case.time(group.share), units::percent(largest));
    let evidence = format!(
        "{what} in {hosts} functions. None has more than {largest} of the run in it, but together they have {total}."
    );
    Finding::new(Kind::DistributedCost, site, group.share, Certainty::Measured, evidence, &advice)
}

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let (mut bare, mut all) = (BTreeMap::new(), BTreeMap::<Shared<'_>, BTreeMap<Host, Vec<StackId>>>::new());
    for stack in case.stacks(Claim::Open) {
        let Some((host, parts)) = parts(case, stack, &mut bare) else { continue };
        parts.into_iter().for_each(|part| all.entry(part).or_default().entry(host).or_default().push(stack));
    }
    let weigh = |(shared, hosts): (_, BTreeMap<Host, Vec<StackId>>)| {
        let largest =
            hosts.values().map(|stacks| stacks.iter().map(|&stack| case.shares[stack]).sum()).fold(0.0, f64::max);
        let (count, group) = (hosts.len(), case.group(hosts.into_values().flatten()));
        (group.reaches(LEAST_SHARE) && largest <= LARGEST_PART * group.share).then_some((shared, group, count, largest))
    };
    let spread: Vec<_> = all.into_iter().filter(|(_, hosts)| hosts.len() >= LEAST_HOSTS).filter_map(weigh).collect();
    let most = spread.iter().map(|it| it.1.share).fold(0.0, f64::max);
    // Of those that explain nearly as much as any: a kind of work, or else the narrowest function.
    let nearly = || spread.iter().filter(|it| it.1.share >= 0.7 * most);
    let work = nearly().find(|it| matches!(it.0, Shared::Work(_)));
    let function = || {
        nearly()
            .filter(|it| matches!(it.0, Shared::Function(_)) && it.1.share >= 0.9 * most)
            .min_by(|a, b| a.1.share.total_cmp(&b.1.share))
    };
    let Some((shared, group, hosts, largest)) = work.or_else(function).or_else(|| nearly().next()) else {
        return Vec::new();
    };
    let finding = finding(case, shared, group, *hosts, *largest);
    case.claim(&group.stacks, Claim::Explained);
    vec![finding]
}
