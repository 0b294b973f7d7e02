//! Three threads that contend for the kind of lock that the argument names, or two that deadlock.

use std::hint::black_box;
use std::sync::{Barrier, Mutex, RwLock};
use std::thread;
use std::time::Duration;

static STD_MUTEX: Mutex<()> = Mutex::new(());
static STD_RWLOCK: RwLock<()> = RwLock::new(());
static LOT_MUTEX: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
static LOT_RWLOCK: parking_lot::RwLock<()> = parking_lot::RwLock::new(());

#[inline(never)]
fn critical<T>(guard: T) {
    for step in 0..4_000_000 {
        black_box(step);
    }
    drop(guard);
}

#[inline(never)]
fn contend(kind: &str, reads: bool) {
    for _ in 0..60 {
        match (kind, reads) {
            ("std-mutex", _) => critical(STD_MUTEX.lock()),
            ("std-rwlock", true) => critical(STD_RWLOCK.read()),
            ("std-rwlock", false) => critical(STD_RWLOCK.write()),
            ("lot-mutex", _) => critical(LOT_MUTEX.lock()),
            (_, true) => critical(LOT_RWLOCK.read()),
            (_, false) => critical(LOT_RWLOCK.write()),
        }
        thread::sleep(Duration::from_micros(200));
    }
}

#[inline(never)]
fn embrace(first: &Mutex<()>, second: &Mutex<()>, gate: &Barrier) {
    let _first = first.lock();
    gate.wait();
    let _second = second.lock();
}

fn main() {
    let kind = &std::env::args().nth(1).unwrap_or_default();
    let (other, gate) = (&Mutex::new(()), &Barrier::new(2));
    thread::scope(|scope| {
        if kind == "deadlock" {
            scope.spawn(|| embrace(&STD_MUTEX, other, gate));
            scope.spawn(|| embrace(other, &STD_MUTEX, gate));
        } else {
            for nth in 0..3 {
                scope.spawn(move || contend(kind, nth == 0));
            }
        }
    });
}
