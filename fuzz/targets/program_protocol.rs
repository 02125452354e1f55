#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    partwise_fuzz::program_protocol::check(input);
});
