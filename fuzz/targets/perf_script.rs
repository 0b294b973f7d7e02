#![no_main]

libfuzzer_sys::fuzz_target!(|rest: &[u8]| whyslow_fuzz::read(b"a 1 1.0: 1 cycles:\n", rest));
