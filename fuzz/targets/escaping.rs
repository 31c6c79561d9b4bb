//! The input is a line of data, then a template.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| {
    pipe_fuzz::a_string_survives(input);
    if let Some((text, source)) = input.split_once('\n') {
        pipe_fuzz::a_template_keeps_its_promises(source, text);
    }
});
