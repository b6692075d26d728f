//! The README's sample failure. `tests/users` runs the docs' commands and scenarios.

use std::{fs, path::Path};

use crate::support::{Project, REPOSITORY};

fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(Path::new(REPOSITORY).join(page)).unwrap();
    let blocks = text
        .split("```")
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    blocks.map(String::from).collect()
}

#[test]
fn the_readmes_failure_is_what_is_printed() {
    let project = Project::with_our_cases().on("gpus 1");
    let (before, after) = (
        "set_device: home\n      - init_runtime",
        "init_runtime\n      - set_device: home",
    );
    project.edit("cases/workers/device-first.yaml", before, after);
    let shown = blocks("README.md", "text")[1].replace("NVIDIA H200", "vramgate simulator");
    project.harness("device-first").exits(101).says(&shown);
}
