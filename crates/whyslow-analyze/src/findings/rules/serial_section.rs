//! In a program that can keep several cores busy, one thread does work of its own while the others wait or are gone.

use crate::doing::Doing;
use crate::findings::case::{Case, Claim};
use crate::findings::{Finding, Kind};
use crate::{Certainty, units};

const LEAST_SHARE: f64 = 0.15;
/// With less of its CPU time in parallel than this, a program only has a helper thread.
const LEAST_PARALLEL: f64 = 0.1;

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let Some((width, serial)) = case.phases().map(|phases| (phases.width, &phases.serial)) else { return Vec::new() };
    let timeline = &case.timeline;
    let parallel = timeline.mean(|bin| if timeline.demand[bin] >= 1.75 { timeline.running[bin] } else { 0.0 });
    if serial.saving < LEAST_SHARE || parallel < LEAST_PARALLEL * timeline.mean(|bin| timeline.running[bin]) {
        return Vec::new();
    }
    let doing = Doing::of(serial.stacks.clone());
    let (site, stacks) = (doing.site(case.analysis), Vec::from_iter(doing.stacks()));
    let hottest = case.groups(stacks.iter().copied(), |stack| case.host(stack)).first().map(|it| it.0);
    let mostly = hottest.filter(|&host| site.is_some_and(|site| case.function(site) != host));
    let evidence = format!(
        "The program can keep {width} cores busy, but for {} of the run ({}) it ran this on one.{}",
        units::whole_percent(serial.share),
        case.time(serial.share),
        mostly.map(|host| format!(" The largest part is {}.", case.name(host))).unwrap_or_default(),
    );
    let advice = "split this work among the threads too, or let it overlap with the parallel part.";
    let finding = Finding::new(Kind::SerialSection, site, serial.saving, Certainty::Measured, evidence, advice);
    case.claim(&stacks, Claim::Involved);
    vec![finding]
}
