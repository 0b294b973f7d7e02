//! Writes costs by line, and calls with the cost below them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use indexmap::IndexSet;
use whyslow_profile::Unit;

use crate::Export;

/// Gives each name a number, which also lets it start with a bracket.
#[derive(Default)]
struct Names(IndexSet<String>);

impl Names {
    fn spell(&mut self, name: &str) -> String {
        let name = name.replace(['\n', '\r'], " ");
        match self.0.insert_full(name.clone()) {
            (number, true) => format!("({}) {name}", number + 1),
            (number, false) => format!("({})", number + 1),
        }
    }
}

/// See the module. A call's count is its number of samples.
pub fn write(export: &Export<'_>, mut out: impl Write) -> io::Result<()> {
    // By function: its first place, and by place and callee the weight and the samples.
    type Lines = BTreeMap<(usize, Option<usize>), (u64, u64)>;
    let mut functions: BTreeMap<usize, (usize, Lines)> = BTreeMap::new();
    for (stack, (weight, samples)) in export.sums(|entry| entry.stack) {
        let (path, mut entered) = (export.path(stack), BTreeSet::new());
        for (nth, &place) in path.iter().enumerate() {
            let (function, callee) =
                (export.place(place).function_number, path.get(nth + 1).map(|&it| export.place(it).function_number));
            let lines = &mut functions.entry(function).or_insert((place, Lines::new())).1;
            entered.insert(function);
            // A recursive call is inside the first, and would count twice.
            if callee.is_none_or(|callee| !entered.contains(&callee)) {
                let sums = lines.entry((place, callee)).or_default();
                *sums = (sums.0 + weight, sums.1 + samples);
            }
        }
    }
    let event = match export.unit {
        Unit::Nanoseconds => "ns".into(),
        Unit::Bytes => "bytes".into(),
        Unit::Count => export.measure.replace(char::is_whitespace, "_"),
    };
    writeln!(
        out,
        "# callgrind format\nversion: 1\ncreator: whyslow\ncmd: {}",
        export.title().replace(['\n', '\r'], " ")
    )?;
    writeln!(out, "events: {event}\nsummary: {}", export.entries.iter().map(|entry| entry.weight).sum::<u64>())?;
    let [mut objects, mut files, mut names] = [(); 3].map(|()| Names::default());
    let mut introduce = |out: &mut dyn Write, keys: [&str; 3], place| {
        let place = export.place(place);
        writeln!(
            out,
            "{}={}",
            keys[0],
            objects.spell(&place.module.map_or("???".into(), |module| export.module(module)))
        )?;
        writeln!(out, "{}={}", keys[1], files.spell(place.file.unwrap_or("???")))?;
        writeln!(out, "{}={}", keys[2], names.spell(place.function))
    };
    for (first, lines) in functions.values() {
        writeln!(out)?;
        introduce(&mut out, ["ob", "fl", "fn"], *first)?;
        for (&(place, callee), (weight, samples)) in lines {
            if let Some(callee) = callee {
                introduce(&mut out, ["cob", "cfi", "cfn"], functions[&callee].0)?;
                writeln!(out, "calls={} 0", samples.max(&1))?;
            }
            let line = export.place(place).line.filter(|_| export.place(place).file == export.place(*first).file);
            writeln!(out, "{} {weight}", line.unwrap_or(0))?;
        }
    }
    Ok(())
}
