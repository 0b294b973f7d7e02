//! A `.nettrace` of dotnet-trace: samples, allocations, collections and contention. Its names come last.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_profile::{Shape, StackId, Unit};
use whyslow_runtimes::dotnet::events::{Fact, Facts};
use whyslow_runtimes::dotnet::nettrace::Reader;
use whyslow_runtimes::dotnet::{LIBRARY, MODULE, Pauses};

use crate::sketch::{Outcome, Sketch};

#[derive(Default)]
struct Code {
    /// Each method's length and name, by its start.
    methods: BTreeMap<u64, (u32, String)>,
    stacks: FxHashMap<Arc<[u64]>, StackId>,
}

impl Code {
    fn stack(&mut self, addresses: Option<Arc<[u64]>>, sketch: &mut Sketch) -> StackId {
        *self.stacks.entry(addresses.unwrap_or_default()).or_insert_with_key(|addresses| {
            let frame = |&address: &u64| {
                let found = self
                    .methods
                    .range(..=address)
                    .next_back()
                    .filter(|(start, (length, _))| address - **start <= u64::from(*length));
                if found.is_none() {
                    sketch.note(
                        "Some methods have no names: the trace lacks its rundown, which is written when it is stopped.",
                    );
                }
                sketch.name(found.map_or("[generated code]", |(_, (_, name))| name))
            };
            let frames = Vec::from_iter(addresses.iter().rev().map(frame));
            sketch.stack(frames)
        })
    }
}

pub(crate) fn read(bytes: &[u8]) -> Outcome {
    let (mut sketch, mut code, mut facts) = (Sketch::of_runtime(MODULE, LIBRARY), Code::default(), Vec::new());
    let (mut reader, mut meanings) = (Reader::new(bytes).map_err(|error| error.to_string())?, Facts::default());
    loop {
        let read = reader.next_block(&mut |header, event| match meanings.read(header, &event) {
            Some(Fact::Method(it)) => code.methods.extend(it.length.map(|length| (it.start, (length, it.name)))),
            fact => facts.extend(fact.map(|fact| (event.time, event.tid, event.stack.cloned(), fact))),
        });
        match read {
            Ok(true) => continue,
            Ok(false) => {}
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                sketch.cut_short(format_args!("byte {}", bytes.len()))
            }
            Err(error) => return Err(error.to_string()),
        }
        break;
    }
    facts.sort_by_key(|fact| fact.0);
    let (pid, period) = (reader.header.pid, u64::from(reader.header.period));
    // The runtime samples every thread, and says only whether it was in managed code.
    let kinds = [true, false]
        .map(|is_managed| facts.iter().any(|it| matches!(it.3, Fact::Sampled(found) if found == is_managed)));
    for (name, _) in ["managed", "native-or-waiting"].into_iter().zip(kinds).filter(|kind| kind.1) {
        sketch.event(name, Unit::Nanoseconds, None)?;
        sketch.note(".NET samples threads only where it can stop them, so time can go to a neighbouring method.");
    }
    let (mut pauses, mut contending) = (Pauses::default(), FxHashMap::default());
    for (time, tid, addresses, fact) in facts {
        pauses.follow(time, tid, &fact).into_iter().for_each(|pause| sketch.pause(pid, pause));
        let (thread, stack) = (sketch.thread(pid, tid, ""), code.stack(addresses, &mut sketch));
        match fact {
            Fact::Sampled(is_managed) => {
                let event =
                    sketch.event(if is_managed { "managed" } else { "native-or-waiting" }, Unit::Nanoseconds, None)?;
                sketch.sample(event, thread, time, stack, period);
            }
            Fact::Allocated { name, bytes, size } => sketch.objects(thread, time, stack, &name, (bytes, size)),
            Fact::Contending(address, owner) => drop(contending.insert(tid, (time, stack, address, owner))),
            Fact::Entered => {
                if let Some((start, stack, address, owner)) = contending.remove(&tid) {
                    let owner = (owner != 0).then(|| sketch.thread(pid, owner, ""));
                    sketch.sleep(thread, (start, time - start), stack, Shape::Lock, (address, None, owner));
                }
            }
            _ => {}
        }
    }
    if reader.lost > 0 {
        sketch.note(format!("The runtime dropped {} events while it was traced.", reader.lost));
    }
    sketch.finish()
}
