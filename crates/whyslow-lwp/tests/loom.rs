//! Every order in which the ring's reader and writer can see each other's stores.

use loom::sync::{Arc, atomic};

#[allow(missing_docs, reason = "it is the library's own file")]
#[path = "../src/ring.rs"]
mod ring;

use ring::{Header, Ring, Slot};

#[test]
fn records_come_whole_and_in_order_or_are_counted() {
    loom::model(|| {
        let memory = Arc::new((Header::default(), [Slot::default()]));
        let writers = memory.clone();
        let writer = loom::thread::spawn(move || {
            let ring = Ring { header: &writers.0, slots: &writers.1 };
            (1..=3).filter(|&nth| ring.push(&[[nth; 4]]).is_some()).collect::<Vec<u64>>()
        });
        let (ring, mut seen) = (Ring { header: &memory.0, slots: &memory.1 }, Vec::new());
        let mut drain = || {
            for position in ring.waiting() {
                seen.push(ring.read(position));
                ring.free(position + 1);
            }
        };
        drain();
        drain();
        let pushed = writer.join().unwrap();
        drain();
        assert_eq!(seen, Vec::from_iter(pushed.iter().map(|&nth| [nth; 4])));
        assert_eq!(ring.missed(), 3 - pushed.len() as u64);
    });
}
