//! What a `perf.data` says of its events, its machine and its programs.

use rustc_hash::FxHashMap;
use whyslow_binary::Bytes;
use whyslow_perf::Layout;
use whyslow_profile::{Event, Meta, Unit};
use whyslow_replay::Provenance;

const BUILD_IDS: u64 = 2;
const RELEASE: u64 = 4;
const ARCHITECTURE: u64 = 6;
const CPUS: u64 = 7;
const CPU_NAME: u64 = 8;
const CPU_ID: u64 = 9;
const COMMAND: u64 = 11;
const EVENT_NAMES: u64 = 12;
pub(super) const FEATURES: [u64; 8] = [BUILD_IDS, RELEASE, ARCHITECTURE, CPUS, CPU_NAME, CPU_ID, COMMAND, EVENT_NAMES];

const HARDWARE: [&str; 10] = [
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
];
const SOFTWARE: [&str; 7] =
    ["cpu-clock", "task-clock", "page-faults", "context-switches", "cpu-migrations", "minor-faults", "major-faults"];

pub(super) struct Attributes {
    pub(super) layout: Layout,
    pub(super) event: Event,
    /// Its PMU, and what that was asked for.
    pub(super) source: u32,
    pub(super) config: u64,
    /// The weight of a sample that has none of its own.
    pub(super) period: u64,
    pub(super) has_switches: bool,
}

#[derive(Default)]
pub(super) struct Header {
    pub(super) events: Vec<Attributes>,
    /// The position of the event that has each id.
    pub(super) ids: FxHashMap<u64, usize>,
    pub(super) meta: Meta,
    pub(super) provenance: Provenance,
}

fn string(bytes: &mut Bytes<'_>) -> Option<String> {
    Bytes(bytes.u32().and_then(|length| bytes.take(length as usize))?).text()
}

impl Header {
    /// Adds an event, from its `perf_event_attr`.
    pub(super) fn add_event(&mut self, attributes: &[u8], ids: &[u8]) {
        const BY_FREQUENCY: u64 = 1 << 10;
        const HAS_TRAILERS: u64 = 1 << 18;
        const HAS_SWITCHES: u64 = 1 << 26;
        let word = |at| Bytes::at(attributes, at).u64().unwrap_or(0);
        let (kind, config, rate, flags) = (word(0) as u32, word(8), word(16), word(40));
        let known =
            [&HARDWARE[..], &SOFTWARE].get(kind as usize).and_then(|names| names.get(config as u32 as usize)).copied();
        let is_clock = kind == 1 && config <= 1;
        let period = if flags & BY_FREQUENCY == 0 {
            Some(rate)
        } else {
            1_000_000_000u64.checked_div(rate).filter(|_| is_clock)
        };
        let name = known.map_or_else(|| format!("r{config:x}"), String::from);
        let layout = Layout {
            fields: word(24),
            readings: word(32),
            branches: word(72),
            registers: word(80),
            has_trailers: flags & HAS_TRAILERS != 0,
        };
        let event =
            Event { name, unit: if is_clock { Unit::Nanoseconds } else { Unit::Count }, period, ..Event::default() };
        self.ids.extend(ids.chunks(8).filter_map(|id| Bytes(id).u64()).map(|id| (id, self.events.len())));
        self.events.push(Attributes {
            layout,
            event,
            source: kind,
            config,
            period: period.unwrap_or(1),
            has_switches: flags & HAS_SWITCHES != 0,
        });
    }

    /// The position of the event that wrote one of the kernel's records.
    pub(super) fn event_of(&self, record: &[u8]) -> Option<usize> {
        let id = self.events.first()?.layout.id(record);
        Some(id.and_then(|id| self.ids.get(&id)).copied().unwrap_or(0))
    }

    /// Takes a record of a build id, and says how long it was.
    pub(super) fn add_build_id(&mut self, record: &[u8]) -> Option<usize> {
        const HAS_LENGTH: u16 = 1 << 15;
        let (flags, length) = (Bytes::at(record, 4).u16()?, Bytes::at(record, 6).u16()?.into());
        let (id, path) = record.get(12..length)?.split_at_checked(24)?;
        let id = id.get(..if flags & HAS_LENGTH != 0 { id[20].into() } else { 20 })?;
        self.provenance.build_ids.insert(path.split(|&byte| byte == 0).next()?.into(), id.into());
        Some(length)
    }

    pub(super) fn rename(&mut self, mut update: Bytes<'_>) -> Option<()> {
        const NAME: u64 = 2;
        let (_, id) = (update.u64().filter(|&kind| kind == NAME)?, update.u64()?);
        self.events[*self.ids.get(&id)?].event.name = update.text()?;
        Some(())
    }

    pub(super) fn add_feature(&mut self, feature: u64, mut bytes: Bytes<'_>) -> Option<()> {
        let machine = &mut self.meta.machine;
        match feature {
            RELEASE => machine.kernel = string(&mut bytes)?,
            ARCHITECTURE => machine.architecture = string(&mut bytes)?,
            CPUS => machine.online_cpus = bytes.u32().and(bytes.u32())?,
            CPU_NAME => machine.cpu = string(&mut bytes)?,
            CPU_ID => machine.cpu_family = string(&mut bytes)?.split([',', '-']).nth(1)?.parse().ok(),
            COMMAND => {
                let words = (0..bytes.u32()?).map(|_| string(&mut bytes)).collect::<Option<Vec<String>>>()?;
                self.meta.command = words[words.iter().position(|word| word == "--").map_or(0, |at| at + 1)..].into();
            }
            EVENT_NAMES => {
                let (count, size) = (bytes.u32()?, bytes.u32()?);
                for event in self.events.iter_mut().take(count as usize) {
                    let ids = bytes.take(size as usize).and_then(|_| bytes.u32())?;
                    event.event.name = string(&mut bytes)?;
                    bytes.take(8 * ids as usize)?;
                }
            }
            BUILD_IDS => loop {
                bytes.take(self.add_build_id(bytes.0)?)?;
            },
            _ => {}
        }
        Some(())
    }
}
