//! Fuzzes the parser that `PARSER` names. `fuzz/run` builds and starts it.

#![no_main]

use std::{env, sync::LazyLock};

static PARSER: LazyLock<fn(&[u8])> = LazyLock::new(|| match env::var("PARSER").as_deref() {
    Ok("scenario") => vramgate::fuzz::scenario,
    Ok("snapshot") => vramgate::fuzz::snapshot,
    Ok("wire") => vramgate::fuzz::wire,
    _ => panic!("set PARSER to scenario, snapshot or wire"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| PARSER(bytes));
