//! How fast a core could run one lap of a loop, if every load hit the nearest cache and every branch were predicted.

use std::collections::BTreeMap;

use whyslow_binary::instruction::{Access, Core, Flow, Instruction, Kind, RegisterSet};

/// Enough laps for the slowest chain to overtake whatever only starts late.
const LAPS: usize = 32;
/// A lap stands for its loop if it has this share of its samples.
pub(super) const TYPICAL: f64 = 0.7;

/// A loop's two bounds, in cycles for each lap.
#[derive(Clone, Debug, Default)]
pub(crate) struct Model {
    /// The instructions of the lap.
    pub(crate) lap: Vec<usize>,
    /// The slowest chain of instructions that each wait for the one before, round to the first, with their cycles.
    pub(crate) chain: Vec<(usize, f64)>,
    pub(crate) latency: f64,
    /// The bound from the busiest part of the core, and that part.
    pub(crate) throughput: f64,
    pub(crate) unit: &'static str,
    /// The bound from divisions alone.
    pub(crate) divider: f64,
    /// Whether the lap has work that the model cannot see.
    pub(crate) has_calls: bool,
    /// The share of its loop's samples that is in the lap. A loop with many ways round has no typical one.
    pub(crate) coverage: f64,
}

#[derive(Clone, Copy, Default)]
struct Value {
    ready: f64,
    /// The run of an instruction that made it, counted over all laps.
    maker: Option<usize>,
}

fn later(a: Value, b: Value) -> Value {
    if (b.ready, b.maker) > (a.ready, a.maker) { b } else { a }
}

/// When each run of each instruction finishes on a core of unlimited width, and the run that it waited for.
fn simulate(lap: &[&Instruction], core: &Core) -> Vec<Value> {
    let changed = lap.iter().fold(RegisterSet::default(), |all, instruction| all | instruction.writes);
    // Memory at a fixed address carries a value from lap to lap as a register does.
    let cell = |access: Access| {
        (!access.registers().meets(changed)).then_some((access.base, access.index, access.displacement))
    };
    let mut cells = rustc_hash::FxHashMap::default();
    let mut registers = [Value::default(); RegisterSet::CAPACITY];
    let mut runs = Vec::with_capacity(LAPS * lap.len());
    for instruction in lap.iter().cycle().take(LAPS * lap.len()) {
        let latest = |set: RegisterSet| set.members().map(|member| registers[member]).fold(Value::default(), later);
        let mut input = latest(instruction.reads);
        if let Some(load) = instruction.load() {
            let address = latest(load.registers());
            let loaded = address.ready + f64::from(core.loads[usize::from(load.is_vector)].latency);
            input = later(input, Value { ready: loaded, ..address });
            input = later(input, cell(load).and_then(|cell| cells.get(&cell).copied()).unwrap_or_default());
        }
        let finish = input.ready + f64::from(instruction.timing.latency);
        // What a callee does is unknown, so its results start afresh.
        let result = if instruction.flow.is_call() {
            Value::default()
        } else {
            Value { ready: finish, maker: Some(runs.len()) }
        };
        instruction.writes.members().for_each(|member| registers[member] = result);
        if let Some((store, cell)) = instruction.store().and_then(|store| Some((store, cell(store)?))) {
            let forwarding =
                if instruction.kind == Kind::Atomic { 0.0 } else { core.stores[usize::from(store.is_vector)].latency };
            cells.insert(cell, Value { ready: finish + f64::from(forwarding), ..result });
        }
        runs.push(Value { ready: finish, maker: input.maker });
    }
    runs
}

/// The chain as positions in the lap, and its cycles for each lap.
fn slowest_chain(runs: &[Value], length: usize) -> Option<(Vec<(usize, f64)>, f64)> {
    let last = runs.len() - length;
    let growth = |&run: &usize| runs[run].ready - runs[run - length * LAPS / 2].ready;
    let end = (last..runs.len()).max_by(|a, b| growth(a).total_cmp(&growth(b)))?;
    let mut trail: Vec<usize> = Vec::new();
    let mut positions = vec![None; length];
    for run in std::iter::successors(Some(end), |&run| runs[run].maker) {
        trail.push(run);
        if let Some(first) = positions[run % length].replace(trail.len() - 1) {
            let (cycle, laps) = (&trail[first..], (trail[first] - run) / length);
            let links =
                cycle.windows(2).rev().map(|pair| (pair[0] % length, runs[pair[0]].ready - runs[pair[1]].ready));
            let mut links: Vec<(usize, f64)> = links.collect();
            let earliest = (0..links.len()).min_by_key(|&nth| links[nth].0)?;
            links.rotate_left(earliest);
            return Some((links, (runs[cycle[0]].ready - runs[run].ready) / laps as f64));
        }
    }
    None
}

fn pressures(lap: &[&Instruction], core: &Core) -> BTreeMap<&'static str, f64> {
    // A core follows at most one taken branch in a cycle.
    let mut pressures = BTreeMap::from([("taken branches", 1.0)]);
    for (nth, instruction) in lap.iter().enumerate() {
        let fuses = instruction.kind == Kind::Compare
            && lap.get(nth + 1).is_some_and(|next| matches!(next.flow, Flow::Branch(_)));
        let own = (!fuses).then_some([core.issue, instruction.timing]);
        let load = instruction.load().map(|load| core.loads[usize::from(load.is_vector)]);
        let store = instruction.store().map(|store| core.stores[usize::from(store.is_vector)]);
        for timing in own.into_iter().flatten().chain(load).chain(store) {
            *pressures.entry(timing.unit).or_default() += f64::from(timing.spacing);
        }
    }
    pressures
}

impl Model {
    /// `lap` is not empty.
    pub(crate) fn new(instructions: &[Instruction], lap: Vec<usize>, core: &Core, coverage: f64) -> Self {
        let body: Vec<&Instruction> = lap.iter().map(|&at| &instructions[at]).collect();
        let (chain, latency) = slowest_chain(&simulate(&body, core), body.len()).unwrap_or_default();
        let pressures = pressures(&body, core);
        let (&unit, &throughput) = pressures.iter().max_by(|a, b| a.1.total_cmp(b.1)).unwrap_or((&"", &0.0));
        let dividers = body.iter().filter(|it| it.kind == Kind::Divide).map(|it| pressures[it.timing.unit]);
        let chain = chain.into_iter().map(|(position, cycles)| (lap[position], cycles)).collect();
        let has_calls = body.iter().any(|instruction| instruction.flow.is_call());
        Self { coverage, has_calls, chain, latency, throughput, unit, divider: dividers.fold(0.0, f64::max), lap }
    }

    pub(crate) fn is_typical(&self) -> bool {
        self.coverage >= TYPICAL
    }

    /// Whether the chain sets the pace, by more than the model's error.
    pub(crate) fn is_chained(&self) -> bool {
        const CLEARLY: f64 = 1.25;
        self.is_typical() && self.latency >= 2.0 && self.latency > CLEARLY * self.throughput
    }

    pub(crate) fn cycles(&self) -> f64 {
        self.latency.max(self.throughput)
    }

    /// The cycles that an instruction adds to a chain that sets the pace.
    pub(crate) fn link(&self, at: usize) -> Option<f64> {
        self.chain.iter().find(|&&(link, _)| link == at && self.is_chained()).map(|&(_, cycles)| cycles)
    }
}
