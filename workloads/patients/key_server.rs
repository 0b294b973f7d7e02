//! A loop that waits on a channel twice stops to write a snapshot. The cure gives that to a thread.
use std::hint::black_box;
use std::sync::mpsc::sync_channel;
use std::time::Duration;

#[inline(never)]
fn write_snapshot(version: u64) -> u64 {
    (0..200_000_000).map(|key| black_box(key ^ version) % 251).sum()
}

#[inline(never)]
fn handle(request: u64) -> u64 {
    (0..100_000).map(|key| black_box(key + request) % 13).sum()
}

fn main() {
    let fixed = std::env::args().any(|arg| arg == "--fixed");
    let (client, requests) = sync_channel(0);
    std::thread::spawn(move || {
        for request in 0..150 {
            std::thread::sleep(Duration::from_millis(4));
            client.send(request).unwrap();
        }
    });
    let (mut sum, mut pending) = (0, Vec::new());
    for request in requests {
        sum += handle(request);
        match request {
            20 | 80 if fixed => pending.push(std::thread::spawn(move || write_snapshot(request))),
            20 | 80 => sum += write_snapshot(request),
            _ => {}
        }
    }
    sum += pending.into_iter().map(|snapshot| snapshot.join().unwrap()).sum::<u64>();
    println!("checksum {sum:x}");
}
