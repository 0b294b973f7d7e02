#![no_main]

libfuzzer_sys::fuzz_target!(|rest: &[u8]| whyslow_fuzz::read(b"WHYSLOW\0\x01\0\0\0", rest));
