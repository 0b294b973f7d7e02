//! Which function a name means.

use std::collections::BTreeMap;

use whyslow_profile::{NameId, Table};

use crate::blame::Evidence;
use crate::{Analysis, bare_name};

/// Why there is nothing to annotate.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// No function has its code in the recording.
    #[error(
        "this recording has no machine code: no function had enough samples, or it was imported. Record for longer, or raise --rate"
    )]
    NoCode,
    /// The recording is from another instruction set.
    #[error(
        "this recording is from {0}, and only x86-64 code can be annotated. For its lines: whyslow report --view lines"
    )]
    NotPorted(String),
    /// The name matches nothing.
    #[error("no sampled function is called `{wanted}`; the nearest are {}", .near.join(", "))]
    Unknown {
        /// The name.
        wanted: String,
        /// Sampled functions with similar names.
        near: Vec<String>,
    },
    /// The function has too few samples of its own.
    #[error(
        "`{0}` has too few samples of its own for its code to be kept or annotated. Record for longer, raise --rate, or see what it calls: whyslow report --view tree"
    )]
    Cold(String),
}

/// The smaller, the better `name` fits.
fn fit(name: &str, wanted: &str) -> Option<u8> {
    let ends =
        |name: &str| name.strip_suffix(wanted).is_some_and(|rest| rest.is_empty() || rest.ends_with([':', ' ', '.']));
    let fits = [name == wanted, ends(&bare_name(name)), name.to_lowercase().contains(&wanted.to_lowercase())];
    (0..).zip(fits).find(|&(_, fits)| fits).map(|(rank, _)| rank)
}

/// The listing for `wanted`, or else the hottest, with what the reader should know about the choice.
pub(super) fn listing(
    analysis: &Analysis<'_>,
    evidence: &Evidence<'_>,
    wanted: Option<&str>,
) -> Result<(usize, Vec<String>), Error> {
    let machine = &analysis.profile.meta.machine;
    if !machine.is_decodable() {
        return Err(Error::NotPorted(machine.architecture.clone()));
    }
    let Some(wanted) = wanted else {
        let sampled = (0..evidence.listings.len()).map(|id| (id, evidence.samples(id))).filter(|it| it.1 > 0.0);
        return Ok((sampled.max_by(|a, b| a.1.total_cmp(&b.1)).ok_or(Error::NoCode)?.0, Vec::new()));
    };
    let names = &analysis.names;
    let fits: Table<NameId, Option<u8>> = names.functions.map(|name| fit(&name.function, wanted));
    let Some(best) = fits.values().flatten().min().copied() else {
        let mut near: Vec<&str> = names.functions.values().filter(|it| it.is_real).map(|it| &*it.function).collect();
        let distance = |name: &&str| strsim::levenshtein(bare_name(name).rsplit(':').next().unwrap_or(name), wanted);
        near.sort_by_cached_key(distance);
        near.dedup();
        let near = near.into_iter().take(3).map(|name| format!("`{name}`")).collect();
        return Err(if evidence.listings.is_empty() {
            Error::NoCode
        } else {
            Error::Unknown { wanted: wanted.into(), near }
        });
    };

    // Each listing's samples in the function, and whether it is only inlined there.
    let mut hosts: BTreeMap<usize, (u64, NameId, bool)> = BTreeMap::new();
    for (stack, _, frame) in analysis.profile.stacks.iter() {
        let functions = names.of(frame).iter().map(|&site| names.sites[site].name);
        let found = functions.enumerate().find(|&(_, name)| fits[name] == Some(best));
        if let Some(((listing, _), (depth, name))) = evidence.frames[frame].zip(found) {
            hosts.entry(listing).or_insert((0, name, depth > 0)).0 += analysis.costs[stack].weight;
        }
    }
    let hottest = hosts.iter().max_by_key(|(_, host)| host.0).filter(|&(&id, _)| evidence.samples(id) > 0.0);
    let Some((&id, &(_, name, is_inlined))) = hottest else { return Err(Error::Cold(wanted.into())) };
    let (name, others) = (&names.functions[name].function, hosts.len() as u64 - 1);
    let inlined =
        is_inlined.then(|| format!("`{name}` was inlined, so this is the function that holds most of its samples."));
    let several = (others > 0).then(|| {
        format!(
            "`{wanted}` is also in {}; this is the hottest. Give a whole name to pick.",
            crate::units::counted(others, "other function")
        )
    });
    Ok((id, inlined.into_iter().chain(several).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_fits_without_its_path_and_parameters() {
        assert_eq!(fit("main", "main"), Some(0));
        for name in
            ["app::run", "unsigned long run<true>(std::vector<int> const&)", "App::run() const", "<A as B>::run"]
        {
            assert_eq!(fit(name, "run"), Some(1), "{name}");
        }
        assert_eq!([fit("rerun", "RUN"), fit("walk", "run")], [Some(2), None]);
    }
}
