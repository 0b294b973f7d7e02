//! Healthy: a producer and a consumer of equal speed, joined by a bounded channel.
use std::hint::black_box;
use std::sync::mpsc::sync_channel;

macro_rules! stage {
    ($name:ident, $step:expr) => {
        #[inline(never)]
        fn $name(batch: &mut [u32]) {
            for _ in 0..400 {
                black_box(&mut *batch).iter_mut().for_each(|v| *v = $step(*v));
            }
        }
    };
}

stage!(generate, |v: u32| (v ^ (v >> 3)).wrapping_add(17));
stage!(encode, |v: u32| (v ^ (v << 5)).wrapping_sub(3));
stage!(decode, |v: u32| v.wrapping_add(v >> 7) ^ 99);
stage!(verify, |v: u32| v.wrapping_sub(v << 9) ^ 5);

fn main() {
    let (sender, batches) = sync_channel(32);
    std::thread::spawn(move || {
        for id in 0..1500 {
            let mut batch = vec![id; 4096];
            generate(&mut batch);
            encode(&mut batch);
            sender.send(batch).unwrap();
        }
    });
    let mut sum = 0;
    for mut batch in batches {
        decode(&mut batch);
        verify(&mut batch);
        sum += u64::from(batch[0]);
    }
    println!("checksum {sum:x}");
}
