//! Two hundred threads share each small step and meet on a condition variable. The cure uses two.
use std::hint::black_box;
use std::sync::Barrier;

const PARTICLES: u64 = 400_000;

#[inline(never)]
fn advance(first: u64, count: u64, barrier: &Barrier) -> u64 {
    let mut energy = 0;
    for step in 0..800 {
        energy += (first..first + count).map(|particle| black_box(particle ^ step) & 15).sum::<u64>();
        barrier.wait();
    }
    energy
}

fn main() {
    let threads = if std::env::args().any(|arg| arg == "--fixed") { 2 } else { 200 };
    let share = PARTICLES / threads;
    let barrier = &Barrier::new(threads as usize);
    let energy: u64 = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|t| scope.spawn(move || advance(t * share, share, barrier))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).sum()
    });
    println!("checksum {energy:x}");
}
