//! Blame from given samples on given code, so that no CPU has a say.

use whyslow_profile::*;

use crate::views::annotate::{Annotation, Limit, annotate};
use crate::{Analysis, Cause, Query, correct_skid};

/// A function with this many samples at each offset.
fn annotated(code: &[u8], basis: Basis, samples: &[(u64, usize)]) -> Annotation {
    annotate(&Analysis::new(&sampled(code, basis, samples, |_, _| {}), &Query::default()).unwrap(), None).unwrap()
}

/// The frame and the stack of an offset in the function.
pub(super) fn place(builder: &mut Builder, offset: u64) -> (FrameId, StackId) {
    let frame = builder.frame(Frame::Code { module: ModuleId(0), address: 0x1000 + offset });
    (frame, builder.stack(StackEnd::Complete, [frame]))
}

/// Its profile, to which `more` adds what the CPU said. The second event is `branch-misses`.
pub(super) fn sampled(
    code: &[u8],
    basis: Basis,
    samples: &[(u64, usize)],
    more: impl Fn(&mut Builder, ThreadId),
) -> Profile {
    let mut builder = Builder::default();
    let module = builder.module(Module::without_file(ModuleKind::Executable, b"/app"));
    let process = builder.process(Process { pid: 1, parent: None, name: "app".into() });
    let thread = builder.thread(Thread { tid: 1, process, name: "app".into(), start: 0, end: None });
    for &(offset, count) in samples {
        let stack = place(&mut builder, offset).1;
        let sample = Sample { time: 0, weight: 1000, thread, stack, event: EventId(0), cpu: None, basis };
        (0..count).for_each(|_| builder.sample(sample));
    }
    let event = Event { name: "cpu-clock".into(), unit: Unit::Nanoseconds, period: Some(1000), ..Event::default() };
    let misses = Event { name: "branch-misses:pp".into(), ..Event::default() };
    more(&mut builder, thread);
    let mut profile =
        builder.into_profile(Meta { events: [event, misses].into_iter().collect(), ..Meta::default() }).unwrap();
    let mut symbols = Symbols::default();
    let function = symbols.functions.push(Function { name: "f".into(), named: true, file: None, line: None });
    let location =
        symbols.locations.push(Location { function, file: None, line: None, inlined_at: None, instance: None });
    symbols.ranges.push(AddressRange { start: 0x1000, length: code.len() as u32, location });
    symbols.code.push(Code { start: 0x1000, function, bytes: code.to_vec() });
    profile.apply(Chunk::Symbols(module, Box::new(symbols))).unwrap();
    correct_skid(&mut profile);
    profile
}

fn culprits(annotation: &Annotation) -> Vec<(i64, Cause, f64)> {
    let rows = annotation.overview.culprits.iter().map(|&at| &annotation.rows[at]);
    rows.map(|row| (row.offset, row.cause.unwrap(), (row.blame_share * 100.0).round())).collect()
}

/// 0: xor rax, rsi; 3: imul rax, rdx; 7: dec rdi; 10: jnz 0; ret
const CHAIN: &[u8] = b"\x48\x31\xf0\x48\x0f\xaf\xc2\x48\xff\xcf\x75\xf4\xc3";

#[test]
fn a_chain_is_found_and_its_quick_step_passes_the_blame_on() {
    let annotation = annotated(CHAIN, Basis::Interrupt, &[(3, 50), (7, 150)]);
    assert_eq!(culprits(&annotation), [(3, Cause::DependencyChain, 100.0)]);
    assert_eq!(annotation.rows[2].raw_share, 0.75);
    let model = annotation.overview.loops[0].pipeline.as_ref().unwrap();
    assert_eq!(Vec::from_iter(model.chain.iter().map(|link| (link.row, link.cycles))), [(0, 1.0), (1, 3.0)]);
    assert_eq!((model.latency_cycles, model.throughput_cycles, model.limit), (4.0, 1.0, Limit::Latency));
}

#[test]
fn precise_samples_stay_where_they_are() {
    let annotation = annotated(CHAIN, Basis::Precise, &[(3, 50), (7, 150)]);
    assert!(annotation.rows.iter().all(|row| row.raw_share == row.blame_share));
}

#[test]
fn with_few_samples_the_block_is_blamed() {
    let overview = annotated(CHAIN, Basis::Interrupt, &[(7, 6)]).overview;
    assert!(overview.culprits.is_empty() && overview.reservation.unwrap().contains("only 6 samples"));
}

/// 0: movzx eax, byte [rsi+rdi]; 4: test al, al; 6: js 16; 8: add rcx, rax; 11: inc rdx; 14: jmp 22;
/// 16: sub rcx, rax; 19: dec rdx; 22: dec rdi; 25: jnz 0; ret
pub(super) const DIAMOND: &[u8] =
    b"\x0f\xb6\x04\x3e\x84\xc0\x78\x08\x48\x01\xc1\x48\xff\xc2\xeb\x06\x48\x29\xc1\x48\xff\xca\x48\xff\xcf\x75\xe5\xc3";

#[test]
fn a_branch_is_blamed_only_if_both_ways_wait() {
    let both = annotated(DIAMOND, Basis::Interrupt, &[(4, 80), (11, 60), (19, 60)]);
    assert_eq!(culprits(&both), [(6, Cause::BranchMispredict, 100.0)]);
    assert_eq!(culprits(&annotated(DIAMOND, Basis::Interrupt, &[(4, 80), (11, 20), (25, 100)])), []);
}

#[test]
fn any_bytes_can_be_annotated_and_keep_all_their_samples() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..300 {
        let mut code = [CHAIN, DIAMOND, DIAMOND].concat();
        (0..random.usize(..20)).for_each(|_| code[random.usize(..60)] = random.u8(..));
        let samples: Vec<_> = (0..12).map(|_| (random.u64(..code.len() as u64), random.usize(1..40))).collect();
        let rows = annotated(&code, Basis::Interrupt, &samples).rows;
        assert!((rows.iter().map(|row| row.blame_share).sum::<f64>() - 1.0).abs() < 1e-9, "{code:x?}");
    }
}
