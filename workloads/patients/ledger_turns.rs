//! Clerks retry `try_lock` in a loop while the holder needs a core. The cure blocks.
use std::hint::black_box;
use std::sync::{Mutex, MutexGuard};

#[inline(never)]
fn acquire(ledger: &Mutex<u64>) -> MutexGuard<'_, u64> {
    loop {
        if let Ok(guard) = ledger.try_lock() {
            return guard;
        }
    }
}

#[inline(never)]
fn post(entry: u64) -> u64 {
    (0..3_000_000).map(|i| black_box(entry ^ i) % 7).sum()
}

fn main() {
    let fixed = std::env::args().any(|arg| arg == "--fixed");
    let ledger = Mutex::new(0);
    std::thread::scope(|scope| {
        for _ in 0..5 {
            scope.spawn(|| {
                for entry in 0..20 {
                    let mut balance = if fixed { ledger.lock().unwrap() } else { acquire(&ledger) };
                    *balance += post(entry);
                }
            });
        }
    });
    println!("checksum {:x}", ledger.into_inner().unwrap());
}
