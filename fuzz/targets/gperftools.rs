#![no_main]

libfuzzer_sys::fuzz_target!(|rest: &[u8]| whyslow_fuzz::read(b"\0\0\0\0\x03\0\0\0\0\0\0\0", rest));
