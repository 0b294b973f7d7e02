//! Marks 40 frames, of which the 30th takes 300 ms in `rebuild`; then runs generated code, and ends inside a span.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::time::{Duration, Instant};

use whyslow_lwp as lwp;

macro_rules! spin {
    ($millis:literal) => {{
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis($millis) {
            for nth in 0..2000 {
                black_box(nth);
            }
        }
    }};
}

#[inline(never)]
fn rebuild() {
    spin!(300);
}

#[inline(never)]
fn walk(depth: u32) {
    let _span = lwp::span("walk");
    if depth > 0 { walk(depth - 1) } else { spin!(1) }
}

/// push rbp; mov rbp, rsp; 1: imul rax, rax; dec rdi; jnz 1b; pop rbp; ret
const COUNT_DOWN: &[u8] = b"\x55\x48\x89\xe5\x48\x0f\xaf\xc0\x48\xff\xcf\x75\xf7\x5d\xc3";

#[inline(never)]
fn run_generated() {
    let (access, private) =
        (libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the page is new, and its code follows the C convention.
    let (page, count_down) = unsafe {
        let page = libc::mmap(std::ptr::null_mut(), 4096, access, private, -1, 0).cast::<u8>();
        page.copy_from(COUNT_DOWN.as_ptr(), COUNT_DOWN.len());
        (page as u64, std::mem::transmute::<*mut u8, extern "C" fn(u64)>(page))
    };
    for name in ["first tenant", "second tenant"] {
        lwp::register_code(name, page..page + COUNT_DOWN.len() as u64);
        count_down(150_000_000);
    }
    black_box(());
}

fn main() {
    for nth in 0..40 {
        lwp::frame("draw");
        let _span = lwp::span("update");
        walk(2);
        if nth == 29 {
            rebuild();
        }
    }
    lwp::frame("draw");
    (0..3).for_each(|_| std::thread::spawn(|| walk(0)).join().unwrap());
    run_generated();
    std::mem::forget(lwp::span("unfinished"));
}
