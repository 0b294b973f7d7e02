use super::*;
use crate::*;

fn chunks() -> Vec<Chunk> {
    let mut builder = Builder::default();
    let module = builder.module(Module::without_file(ModuleKind::Anonymous, b"/odd/\xff"));
    let frames = [builder.frame(Frame::named("main", None)), builder.frame(Frame::Code { module, address: 0x1234 })];
    let stacks = StackEnd::ALL.map(|end| builder.stack(end, frames));
    let process = builder.process(Process { pid: 7, parent: None, name: "app".into() });
    let thread = builder.thread(Thread { tid: 8, process, name: "worker".into(), start: 1, end: None });
    for (time, stack) in [5, 2, u64::MAX].into_iter().zip(stacks) {
        builder.sample(Sample {
            time,
            weight: 9,
            thread,
            stack,
            event: EventId(0),
            cpu: Some(1),
            basis: Basis::Precise,
        });
    }
    let wait =
        Some(builder.wait(Wait { stack: stacks[0], blocker: Blocker::Input, call: "read".into(), object: None }));
    builder.span(thread, Span { start: 1, running: 2, blocked: 3, runnable: 4, wait, voluntary: 1, forced: 0 });
    builder.span(thread, Span { start: 10, running: 5, ..Span::default() });
    builder.mark(Mark { start: 2, length: 7, thread, name: frames[0], kind: MarkKind::Span(1) });
    let mut symbols = Symbols::default();
    let function = symbols.functions.push(Function { name: "f".into(), named: true, file: None, line: None });
    let location =
        symbols.locations.push(Location { function, file: None, line: Some(3), inlined_at: None, instance: None });
    symbols.ranges = [0x1000, 0x1230].map(|start| AddressRange { start, length: 8, location }).to_vec();

    let meta = Meta { events: [Event::default()].into_iter().collect(), ..Meta::default() };
    let mut chunks = vec![Chunk::Meta(Box::new(meta))];
    chunks.extend(builder.take());
    let (start, lap) = ((0x5000, frames[1]), Lap { cycles: 90, blocks: 2 });
    chunks.push(Chunk::Runs(vec![Runs {
        thread,
        stack: stacks[0],
        start,
        end: start,
        count: 3,
        cycles: 8,
        times: vec![(4, 2)],
        shared: lap,
        shared_laps: 1,
        first: Some(lap),
        targets: vec![(start, 2)],
    }]));
    chunks.extend([Chunk::Symbols(module, Box::new(symbols)), Chunk::End]);
    chunks
}

fn file_with(extra: impl FnOnce(&mut Writer<&mut Vec<u8>>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes).unwrap();
    chunks().iter().for_each(|chunk| writer.write(chunk).unwrap());
    extra(&mut writer);
    bytes
}

#[test]
fn what_is_written_is_read_back() {
    let mut expected = Profile::default();
    chunks().into_iter().for_each(|chunk| expected.apply(chunk).unwrap());
    assert_eq!(expected.samples.len(), 3);
    assert_eq!(read(&file_with(|_| {})[..]).unwrap(), expected);
}

#[test]
fn every_truncation_and_every_changed_byte_is_reported() {
    let whole = file_with(|_| {});
    for at in 0..whole.len() {
        let mut changed = whole.clone();
        changed[at] ^= 0x55;
        for bytes in [&whole[..at], &changed] {
            assert!(read(bytes).map_or(true, |profile| !profile.notes.is_empty()), "silent at byte {at}");
        }
    }
}

#[test]
fn a_torn_tail_loses_only_the_tail() {
    let whole = file_with(|_| {});
    let profile = read(&whole[..whole.len() - 3]).unwrap();
    assert_eq!((profile.samples.len(), profile.symbols.len(), profile.finished), (3, 1, false));
}

#[test]
fn a_newer_file_is_read_in_part_or_refused() {
    let optional = read(&file_with(|writer| writer.write_raw(999, 0, b"new").unwrap())[..]).unwrap();
    assert_eq!(optional.samples.len(), 3);
    assert!(optional.notes[0].contains("newer whyslow"));

    let essential = file_with(|writer| writer.write_raw(999, Header::ESSENTIAL, b"new").unwrap());
    assert!(matches!(read(&essential[..]), Err(ReadError::Essential(999))));

    let mut next_version = file_with(|_| {});
    next_version[MAGIC.len()] = 2;
    assert!(matches!(read(&next_version[..]), Err(ReadError::Version(2))));
}

#[test]
fn a_chunk_with_a_dangling_id_is_dropped() {
    let dangling = Chunk::Stacks(vec![(StackId(99), FrameId(0))]);
    let profile = read(&file_with(|writer| writer.write(&dangling).unwrap())[..]).unwrap();
    assert!(profile.notes[0].contains("a stack has an unknown frame"), "{:?}", profile.notes);
}
