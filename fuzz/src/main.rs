//! One binary for all targets, so that the workspace is instrumented and linked once.
#![no_main]

use std::sync::LazyLock;

use weirgate_fuzz::Target;

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = std::env::var("WEIRGATE_FUZZ").unwrap_or_default();
    weirgate_fuzz::target(&name).expect("WEIRGATE_FUZZ must name a folder in fuzz/seeds")
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    TARGET(input);
});
