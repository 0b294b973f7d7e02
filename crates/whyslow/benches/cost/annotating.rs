//! How long annotating a very large function takes.

use std::fmt::Write;

use crate::measure::{at_most, median, seconds, show};
use crate::rig::{Outcome, Rig};

/// A loop round a thousand small blocks that branch on data, load, store and multiply.
fn source() -> String {
    let mut body = String::new();
    for nth in 0..1100 {
        let (mask, slot) = (1u64 << (nth % 61), nth * 7 % 1024);
        let _ = writeln!(
            body,
            "if (x & {mask}u) table[(x >> 9) % 1024] += x; x = x * 6364136223846793005u + table[{slot}] + 1;"
        );
    }
    format!(
        "volatile unsigned long table[1024];\n\
         __attribute__((noinline)) unsigned long large(unsigned long x) {{ for (int i = 0; i < 300000; i++) {{\n{body}}} return x; }}\n\
         int main(int argc, char **argv) {{ return large(argc) == 1; }}\n"
    )
}

pub fn large_function(rig: &mut Rig) -> Outcome {
    std::fs::write(rig.path("large.c"), source()).unwrap();
    rig.make("cc -O2 -g -o large large.c");
    rig.sh("./whyslow record --rate 5000 ./large").ok();
    show("instructions", rig.sh("./whyslow annotate --format csv").ok().stdout.lines().count() as f64 - 1.0);
    let times = (0..5).map(|_| seconds(rig, "./whyslow annotate --all")).collect();
    at_most("seconds to annotate them", median(times), 0.3);
    Ok(())
}
