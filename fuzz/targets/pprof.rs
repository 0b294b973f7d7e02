#![no_main]

libfuzzer_sys::fuzz_target!(|rest: &[u8]| whyslow_fuzz::read(b"\x0a\x04\x08\x01\x10\x02\x32\0", rest));
