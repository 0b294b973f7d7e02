//! Unwinds real AArch64 programs at every instruction, on any host.

mod captures;

use std::collections::BTreeSet;
use std::fs;

use captures::{Capture, GCC, Run};
use whyslow_binary::symbols::{Heat, Wanted, symbolise};
use whyslow_binary::unwind::{Cursor, Mappings, Registers, StackCopy};
use whyslow_binary::{InstructionSet, aarch64};
use whyslow_profile::StackEnd;

use crate::rig::{Outcome, Rig, need};
use crate::{Test, tests};

pub const ONCE: &[Test] = tests![
    code_without_frame_pointers_unwinds,
    signed_return_addresses_unwind,
    clangs_prologues_and_epilogues_unwind,
    blocked_threads_are_right_or_marked,
    a_signal_stack_leads_to_the_usual_one,
    its_registers_and_code_are_never_taken_for_x86_64,
    stubs_are_named,
];

const CLANG: &str = "clang --target=aarch64-linux-gnu";
const PLAIN: &str = "-fomit-frame-pointer -mbranch-protection=none";
const SIGNED: &str = "-mbranch-protection=standard";

/// Every stack that the program has, but for its first two functions.
const STACKS: [&str; 20] = [
    "",
    ";middle",
    ";middle;leaf",
    ";middle;leaf_with_frame",
    ";sized",
    ";sized;below_sized",
    ";uses_stub",
    ";uses_stub;[plt]",
    ";uses_stub;tail_calls",
    ";uses_stub;after_tail_call",
    ";tableless",
    ";tableless;below_tableless",
    ";tableless_leaf",
    ";signalled",
    ";signalled;faults",
    ";signalled;faults;own_restorer",
    ";signalled;faults;own_restorer_padding;handler",
    ";signalled;faults;own_restorer_padding;handler;in_handler",
    ";signalled;faults;[unknown in [vdso]];handler",
    ";signalled;faults;[unknown in [vdso]];handler;in_handler",
];

fn check_stacks(rig: &Rig, run: &Run) {
    fs::write(rig.path("perf.data"), run.perf_data("aarch64")).unwrap();
    let folded = rig.sh("./whyslow export --format folded perf.data").ok().stdout;
    let found: BTreeSet<&str> = folded.lines().map(|line| line.rsplit_once(' ').unwrap().0).collect();
    let whole = |stack: &str| {
        format!("{}on_own_stack;outer{stack}", if stack.contains("tableless") { "[guessed];" } else { "" })
    };
    let expected: BTreeSet<String> = STACKS.map(whole).into();
    assert_eq!(found, expected.iter().map(String::as_str).collect());
    assert_eq!(rig.report("perf.data").summary("samples"), run.captures.len() as f64);
}

fn code_without_frame_pointers_unwinds(rig: &mut Rig) -> Outcome {
    check_stacks(rig, &Run::new(rig, GCC, PLAIN)?);
    Ok(())
}

fn signed_return_addresses_unwind(rig: &mut Rig) -> Outcome {
    for flags in [SIGNED, "-mbranch-protection=pac-ret+leaf -fomit-frame-pointer"] {
        let run = Run::new(rig, GCC, flags)?;
        assert!(run.captures.iter().any(|it| it.registers().get(aarch64::LR).unwrap() >> 48 != 0), "nothing is signed");
        check_stacks(rig, &run);
    }
    Ok(())
}

fn clangs_prologues_and_epilogues_unwind(rig: &mut Rig) -> Outcome {
    need("clang")?;
    for flags in [PLAIN, SIGNED] {
        check_stacks(rig, &Run::new(rig, CLANG, flags)?);
    }
    Ok(())
}

/// The address of each frame, and how the stack ends.
fn unwind(run: &Run, capture: &Capture, registers: Registers) -> (Vec<u64>, StackEnd) {
    let (mut cursor, mut addresses) = (Cursor::new(registers, std::slice::from_ref(&capture.stack)), Vec::new());
    while let Some(place) = run.place(cursor.address()) {
        addresses.push(cursor.address());
        if let Err(end) = cursor.step(place, &cursor.exit(place), run) {
            return (addresses, end);
        }
    }
    (addresses, StackEnd::Cut)
}

fn blocked_threads_are_right_or_marked(rig: &mut Rig) -> Outcome {
    let clang = need("clang").ok().map(|()| (CLANG, SIGNED));
    for (compiler, flags) in [(GCC, PLAIN), (GCC, SIGNED)].into_iter().chain(clang) {
        let run = Run::new(rig, compiler, flags)?;
        let function = |name| run.table.function(run.table.image().symbol(name).unwrap()).unwrap();
        let leaves = ["leaf", "leaf_with_frame", "below_sized", "after_tail_call"].map(function);
        let (mut complete, mut recovered) = (0, 0);
        for capture in &run.captures {
            let all = capture.registers();
            let (truth, _) = unwind(&run, capture, all);
            let (found, end) = unwind(&run, capture, Registers::of(InstructionSet::AArch64, all.pc(), all.sp()));
            if end == StackEnd::Complete {
                assert_eq!(found, truth, "{compiler} {flags} at {:#x}", all.pc());
                complete += 1;
            }
            if leaves.iter().any(|leaf| leaf.contains(&all.pc())) {
                assert_eq!((found, end), (truth, StackEnd::Guessed), "{compiler} {flags} at {:#x}", all.pc());
                recovered += 1;
            }
        }
        assert!(complete > 40 && recovered > 20, "{complete} complete, {recovered} recovered");
    }
    Ok(())
}

fn a_signal_stack_leads_to_the_usual_one(rig: &mut Rig) -> Outcome {
    let run = Run::new(rig, GCC, PLAIN)?;
    let symbol = |name| run.table.image().symbol(name).unwrap();
    let at = |name| &run.captures.iter().find(|it| it.registers().pc() == symbol(name)).unwrap().stack;
    assert_eq!(aarch64::stack_behind_handler(at("in_handler")), None);
    // Each signal frame names the program's signal stack, so the copy need only be moved there.
    let moved = StackCopy { start: symbol("trap_stack"), ..at("in_handler").clone() };
    assert_eq!(aarch64::stack_behind_handler(&moved), Some(at("faults").start));
    Ok(())
}

fn its_registers_and_code_are_never_taken_for_x86_64(rig: &mut Rig) -> Outcome {
    let run = Run::new(rig, GCC, PLAIN)?;
    fs::write(rig.path("perf.data"), run.perf_data("aarch64")).unwrap();
    assert!(rig.report("perf.data").warns("Instructions are not analysed on aarch64"));
    assert!(rig.sh("./whyslow annotate perf.data").stderr.contains("only x86-64 code can be annotated"));
    let hot = (run.table.image().symbol("outer").unwrap(), Heat { own: 1000, callee: 0 });
    let symbols = symbolise(run.table.image(), &Wanted { addresses: vec![hot], ..Wanted::default() });
    assert!(symbols.code.is_empty() && symbols.locate(hot.0).is_some());
    for architecture in ["", "riscv64"] {
        fs::write(rig.path("perf.data"), run.perf_data(architecture)).unwrap();
        assert!(rig.report("perf.data").warns("cannot be unwound"), "{architecture}");
    }
    Ok(())
}

fn stubs_are_named(rig: &mut Rig) -> Outcome {
    for flags in [PLAIN, "-Wl,-z,pac-plt"] {
        let image = captures::build(rig, GCC, flags)?;
        let listing = rig.sh("aarch64-linux-gnu-objdump -d -j .plt aarch64_steps").ok().stdout;
        let labels = listing.lines().filter_map(|line| line.strip_suffix(">:")?.split_once(" <"));
        let stubs: Vec<_> = labels.filter(|(_, name)| name.ends_with("@plt")).collect();
        assert!(stubs.len() > 5, "{listing}");
        for (address, name) in stubs {
            let address = u64::from_str_radix(address, 16).unwrap();
            let symbols =
                symbolise(&image, &Wanted { addresses: vec![(address, Heat::default())], ..Wanted::default() });
            assert_eq!(Vec::from_iter(symbols.functions.values().map(|it| &it.name)), [name]);
        }
    }
    Ok(())
}
