//! The input is a template, which a leading comment marks as Go's.
#![no_main]

libfuzzer_sys::fuzz_target!(|source: &str| {
    pipe_fuzz::a_template_keeps_its_promises(&format!("{{{{/**/}}}}{source}"), "a \"b\"\\\n");
});
