//! The table of instruction costs.

use std::sync::{LazyLock, OnceLock};

use iced_x86::Mnemonic;

use whyslow_profile::Machine;

use crate::instruction::{Core, Kind, Timing};

pub(super) struct Row {
    pub(super) kind: Kind,
    pub(super) timings: [Timing; 3],
    names: &'static str,
}

fn parse(line: &'static str) -> Option<Row> {
    let mut cells = line.split('\t');
    let kind = match cells.next()? {
        "padding" => Kind::Padding,
        "linear" => Kind::Linear,
        "compare" => Kind::Compare,
        "divide" => Kind::Divide,
        "atomic" => Kind::Atomic,
        "microcode" => Kind::Microcode,
        "pause" => Kind::Pause,
        "system-call" => Kind::SystemCall,
        "other" => Kind::Other,
        _ => return None,
    };
    let mut timing = || {
        Some(Timing { latency: cells.next()?.parse().ok()?, spacing: cells.next()?.parse().ok()?, unit: cells.next()? })
    };
    Some(Row { kind, timings: [timing()?, timing()?, timing()?], names: cells.next()? })
}

static ROWS: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let lines = include_str!("costs.tsv").lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| parse(line).expect("the table is well formed")).collect()
});

fn find(name: &str) -> Option<&'static Row> {
    let matches = |pattern: &str| pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start));
    ROWS.iter().find(|row| row.names.split(' ').any(matches))
}

fn special(name: &str) -> &'static Row {
    find(name).expect("the table has every special row")
}

/// The rows for what a mnemonic alone does not tell.
pub(super) struct Special {
    pub(super) copy: &'static Row,
    pub(super) locked: &'static Row,
    pub(super) string: &'static Row,
    pub(super) wide_divide: &'static Row,
    pub(super) vector: &'static Row,
    pub(super) integer: &'static Row,
}

pub(super) static SPECIAL: LazyLock<Special> = LazyLock::new(|| Special {
    copy: special("<copy>"),
    locked: special("<locked>"),
    string: special("<string>"),
    wide_divide: special("<divide-64>"),
    vector: special("<vector>"),
    integer: special("<integer>"),
});

pub(super) fn row(mnemonic: Mnemonic) -> Option<&'static Row> {
    static KNOWN: LazyLock<Vec<OnceLock<Option<&'static Row>>>> =
        LazyLock::new(|| Mnemonic::values().map(|_| OnceLock::new()).collect());
    *KNOWN[mnemonic as usize].get_or_init(|| {
        let name = format!("{mnemonic:?}").to_ascii_lowercase();
        find(name.strip_prefix('v').unwrap_or(&name))
    })
}

/// The family that is nearest to a machine's cores.
pub fn core(machine: &Machine) -> Core {
    /// AMD's number for Zen 3 and Zen 4.
    const ZEN_3: u32 = 25;
    let (name, column) = match machine.cpu_family {
        _ if machine.cpu.contains("Intel") => ("Intel Core", 1),
        Some(..ZEN_3) => ("AMD Zen 1", 2),
        _ => ("AMD Zen 3", 0),
    };
    let timing = |name| special(name).timings[column];
    Core {
        name,
        issue: timing("<issue>"),
        loads: [timing("<load>"), timing("<vector-load>")],
        stores: [timing("<store>"), timing("<vector-store>")],
        column,
    }
}
