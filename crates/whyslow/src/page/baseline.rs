//! `--baseline`: the recordings that the page compares with.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use whyslow_analyze::page::{self, Changes, Side};
use whyslow_analyze::{Analysis, Query};
use whyslow_profile::Profile;

#[derive(clap::Args)]
#[group(id = "baselines")]
pub struct Baseline {
    /// In the page, show what changed since this recording; repeat for more of the same work
    #[arg(long, value_name = "FILE")]
    pub baseline: Vec<PathBuf>,
}

impl Baseline {
    /// `None` if there are no baselines.
    pub fn changes(&self, profile: &Profile, query: &Query) -> anyhow::Result<Option<Changes>> {
        if self.baseline.is_empty() {
            return Ok(None);
        }
        let side = |profile: &Profile| anyhow::Ok(Side::new(&Analysis::new(profile, query)?)?);
        let load = |file: &PathBuf| side(&crate::commands::load(file)?).with_context(|| file.display().to_string());
        let (before, after) = (self.baseline.iter().map(load).collect::<anyhow::Result<Vec<_>>>()?, side(profile)?);
        ensure!(before.iter().all(|it| it.unit() == after.unit()), "the recordings' events have different units");
        Ok(Some(page::changes(query.weight, before, after)))
    }
}
