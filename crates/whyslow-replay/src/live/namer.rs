//! Names the frames of one window after another, reading a module again only when it has new addresses.

use rustc_hash::FxHashMap;
use whyslow_binary::symbols::Heat;
use whyslow_profile::{Chunk, Invalid, ModuleId, Profile, Symbols};

use super::Window;
use crate::symbolise;

/// Addresses from earlier windows are named again with the new ones, since most come back. Past this many in a module
/// they are forgotten, which bounds the cost of naming.
const MAX_REMEMBERED: usize = 20_000;
/// A module's names are dropped after this many windows without it.
const MAX_ABSENCE: u32 = 60;

#[derive(Default)]
struct Known {
    asked: FxHashMap<u64, Heat>,
    symbols: Symbols,
    absence: u32,
}

/// The names found so far.
#[derive(Default)]
pub struct Namer(FxHashMap<ModuleId, Known>);

impl Namer {
    /// The window's profile, in which every frame that can have a name has one.
    pub fn name(&mut self, Window { mut profile, mut jobs, .. }: Window) -> Result<Profile, Invalid> {
        self.0.values_mut().for_each(|known| known.absence += 1);
        jobs.retain_mut(|job| {
            let known = self.0.entry(job.module).or_default();
            known.absence = 0;
            let addresses = &mut job.wanted.addresses;
            let is_new = |&(address, _): &(u64, Heat)| {
                !known.asked.contains_key(&address) && known.symbols.locate(address).is_none()
            };
            let has_news = addresses.iter().any(is_new);
            if has_news {
                if known.asked.len() > MAX_REMEMBERED {
                    known.asked.clear();
                }
                known.asked.extend(addresses.drain(..));
                addresses.extend(known.asked.iter().map(|(&address, &heat)| (address, heat)));
            }
            has_news
        });
        for chunk in symbolise::run(jobs, false) {
            if let Chunk::Symbols(module, symbols) = chunk {
                self.0.entry(module).or_default().symbols = *symbols;
            }
        }
        self.0.retain(|_, known| known.absence <= MAX_ABSENCE);
        for (&module, known) in self.0.iter().filter(|(_, known)| known.absence == 0) {
            profile.apply(Chunk::Symbols(module, Box::new(known.symbols.clone())))?;
        }
        Ok(profile)
    }
}
