//! Three movers lock neighbouring depots in a ring, and never end. The cure locks in index order.
use std::sync::Mutex;
use std::time::Duration;

#[inline(never)]
fn move_stock(depots: &[Mutex<i64>], from: usize, to: usize, ordered: bool) {
    let (a, b, amount) = if ordered && to < from { (to, from, -1) } else { (from, to, 1) };
    let mut first = depots[a].lock().unwrap();
    std::thread::sleep(Duration::from_millis(10));
    let mut second = depots[b].lock().unwrap();
    *first -= amount;
    *second += amount;
}

fn main() {
    let fixed = std::env::args().any(|arg| arg == "--fixed");
    let depots = &[Mutex::new(100), Mutex::new(100), Mutex::new(100)];
    std::thread::scope(|scope| {
        for from in 0..3 {
            scope.spawn(move || {
                for _ in 0..40 {
                    move_stock(depots, from, (from + 1) % 3, fixed);
                }
            });
        }
    });
    println!("checksum {:x}", depots.iter().map(|depot| *depot.lock().unwrap()).sum::<i64>());
}
