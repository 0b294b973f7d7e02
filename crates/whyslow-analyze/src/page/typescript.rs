//! Keeps the page's types the same as these. `UPDATE=1 cargo test` rewrites them.

use ts_rs::TS;

use super::{Label, Lanes, Run, Thread, Weighting, lanes};
use crate::findings;
use crate::views::{
    annotate, blocks, branches, calls, deadlocks, gc, heap, lines, locks, memory, modules, own, stalls, threads, uarch,
    waits,
};

#[test]
fn the_page_has_these_types() {
    macro_rules! declare {
        ($($name:ty),*) => { [$(<$name>::decl(&ts_rs::Config::new().with_large_int("number"))),*] };
    }
    let declarations = declare![
        Run,
        Thread,
        Weighting,
        Label,
        Lanes,
        super::Changes,
        super::changes::ChangedFrame,
        crate::diff::Row,
        lanes::Lane,
        lanes::Mark,
        lanes::Marks,
        crate::Summary,
        crate::Weight,
        crate::Part,
        crate::Place,
        crate::Code,
        crate::Certainty,
        crate::Reason,
        crate::Primitive,
        crate::Cause,
        crate::Reach,
        crate::Loads,
        crate::Pattern,
        crate::Sharing,
        findings::Diagnosis,
        findings::Row,
        findings::Kind,
        annotate::Annotation,
        annotate::Overview,
        annotate::Row,
        annotate::Block,
        annotate::Loop,
        annotate::Pipeline,
        annotate::Link,
        annotate::Limit,
        annotate::Target,
        annotate::SourceLine,
        blocks::Row,
        branches::Row,
        calls::Row,
        calls::SlowCall,
        deadlocks::Row,
        gc::Row,
        heap::Row,
        locks::Row,
        lines::Row,
        modules::Row,
        own::Row,
        memory::Row,
        memory::Line,
        uarch::Row,
        stalls::Row,
        stalls::Cause,
        threads::Row,
        waits::Row
    ];
    let body: String = declarations.iter().map(|declaration| format!("\nexport {declaration}\n")).collect();
    let lines: Vec<&str> = body.lines().map(str::trim_end).collect();
    let wanted =
        format!("// Made from whyslow-analyze by `UPDATE=1 cargo test -p whyslow-analyze`.\n{}\n", lines.join("\n"));
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../ui/src/types.ts");
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(path, &wanted).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == wanted,
        "ui/src/types.ts is out of date: run again with UPDATE=1"
    );
}
