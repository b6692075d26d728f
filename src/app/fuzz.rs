//! What `fuzz/` feeds the parsers through. It exists only in builds for fuzzing.

use std::fs;

use crate::{
    judge::baseline,
    native::wire::Message,
    scenario::{self, Tolerance},
    snapshot,
};

pub fn scenario(bytes: &[u8]) {
    if let Err(invalid) = scenario::from_bytes(bytes) {
        assert!(!invalid.help.is_empty() && invalid.to_string().contains("case.yaml"));
    }
}

pub fn snapshot(bytes: &[u8]) {
    let file = tempfile::Builder::new().suffix(".snap").tempfile().unwrap();
    fs::write(&file, bytes).unwrap();
    if let Ok(first) = snapshot::read(file.path()) {
        let tolerance = Tolerance::default();
        assert!(
            baseline::compare(&first.facts, &first.facts, tolerance)
                .changes
                .is_empty()
        );
        fs::write(&file, snapshot::render("cases/a.yaml", &first)).unwrap();
        if let Ok(second) = snapshot::read(file.path()) {
            assert_eq!(first.facts, second.facts);
        }
    }
}

pub fn wire(bytes: &[u8]) {
    let line = String::from_utf8_lossy(bytes).replace('\n', "");
    if let Some(message) = Message::parse(&line) {
        assert_eq!(Message::parse(&message.to_string()), Some(message));
    }
}
