//! Four threads call a function that panics one time in four, and count what was dropped on the way.
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static DROPPED: AtomicUsize = AtomicUsize::new(0);

struct Counted;

impl Drop for Counted {
    fn drop(&mut self) {
        DROPPED.fetch_add(1, Relaxed);
    }
}

#[inline(never)]
fn check(number: u64) -> String {
    let _counted = Counted;
    assert!(number % 4 != 0);
    format!("{number:x}")
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    let work = || (0..100).filter_map(|number| std::panic::catch_unwind(|| check(number)).ok()).collect::<String>();
    let texts = [(); 4].map(|()| std::thread::spawn(work)).map(|thread| thread.join().unwrap());
    println!("{} {}", texts.concat(), DROPPED.load(Relaxed));
}
