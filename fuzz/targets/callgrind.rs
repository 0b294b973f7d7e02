#![no_main]

libfuzzer_sys::fuzz_target!(|rest: &[u8]| whyslow_fuzz::read(b"events: Ir\n", rest));
