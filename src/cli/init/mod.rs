//! `vramgate init`. It makes new files and adds to the end of a few others, and changes no byte.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::Path,
};

use super::{Abort, Exit, say, unwritable};
use crate::{
    options::{RootFlag, Usage},
    scenario::{self, CASES},
};

const TEST: &str = "fn main() {\n    vramgate::harness()\n}\n";
const TEST_TARGET: &str = "[[test]]\nname = \"gpu\"\nharness = false\n";
const NEXTEST_GROUP: &str = "\
# Scenarios take turns on the GPU, and time spent waiting would count towards nextest's timeouts.
[test-groups.gpu]
max-threads = 1

[[profile.default.overrides]]
filter = \"binary(gpu)\"
test-group = \"gpu\"
";
const ADD_DEPENDENCY: &str =
    "cargo add --dev vramgate --git URL --no-default-features --features cuda-12000";

struct Project<'a>(&'a Path);

impl Project<'_> {
    /// Empty if there is no such file.
    fn read(&self, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.0.join(file)).unwrap_or_default()).into_owned()
    }

    /// Its lines without spaces and quotes, which is enough to recognise TOML's keys and tables.
    fn bare(&self, file: &str) -> String {
        self.read(file)
            .replace([' ', '\t', '\r', '"', '\'', '\u{feff}'], "")
    }

    fn has_line(&self, file: &str, starts: &[&str]) -> bool {
        self.bare(file)
            .lines()
            .any(|line| starts.iter().any(|start| line.starts_with(start)))
    }

    fn report(file: &str, result: io::Result<&str>) -> Result<(), Usage> {
        let done = result.map_err(|error| unwritable(file, &error))?;
        say(format!("{done:>8} {file}\n"));
        Ok(())
    }

    fn create(&self, file: &str, text: &str) -> Result<(), Usage> {
        let path = self.0.join(file);
        let write = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            match File::create_new(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok("kept"),
                created => created?.write_all(text.as_bytes()).map(|()| "created"),
            }
        };
        Self::report(file, write())
    }

    fn add(&self, file: &str, text: &str, unless_it_has: &[&str]) -> Result<(), Usage> {
        if !self.0.join(file).exists() || self.has_line(file, unless_it_has) {
            return self.create(file, text);
        }
        let before = self.read(file);
        let text = format!("{}\n{text}", if before.ends_with('\n') { "" } else { "\n" });
        let text = if before.contains("\r\n") {
            text.replace('\n', "\r\n")
        } else {
            text
        };
        let appended = File::options().append(true).open(self.0.join(file));
        Self::report(
            file,
            appended
                .and_then(|mut file| file.write_all(text.as_bytes()))
                .map(|()| "extended"),
        )
    }

    /// Returns what is left for the user to do.
    fn add_test(&self) -> Result<Vec<&'static str>, Usage> {
        let manifest = self.bare("Cargo.toml");
        let names_gpu = |table: &str| {
            table
                .lines()
                .any(|line| line.split('#').next() == Some("name=gpu"))
        };
        let is_declared = manifest
            .split("\n[")
            .any(|table| table.starts_with("[test]]") && names_gpu(table));
        let is_taken = match self.0.join("tests/gpu.rs").exists() {
            true => !self.read("tests/gpu.rs").contains("vramgate"),
            false => is_declared || self.0.join("tests/gpu/main.rs").exists(),
        };
        // A list of tests that is written inline cannot be added to.
        if is_taken || self.has_line("Cargo.toml", &["test=["]) {
            return Ok(vec![
                "add a test with `harness = false` that calls `vramgate::harness()`; `gpu` could not be added",
            ]);
        }
        self.create("tests/gpu.rs", TEST)?;
        if !is_declared {
            self.add("Cargo.toml", TEST_TARGET, &[])?;
        }
        self.add(
            ".config/nextest.toml",
            NEXTEST_GROUP,
            &["[test-groups.gpu]", "gpu=", "test-groups"],
        )?;
        let depends = self.has_line(
            "Cargo.toml",
            &["vramgate=", "vramgate.", "[dev-dependencies.vramgate]"],
        );
        Ok((!depends).then_some(ADD_DEPENDENCY).into_iter().collect())
    }
}

pub(super) fn init(root: RootFlag) -> Result<Exit, Abort> {
    let root = root.resolve()?;
    let project = Project(&root);
    // A project that has cases needs no example among them.
    if scenario::load_all(&root).is_ok_and(|scenarios| scenarios.is_empty()) {
        project.create(&format!("{CASES}/first.yaml"), include_str!("first.yaml"))?;
    }
    project.create("vramgate.schema.json", &scenario::schema())?;
    project.create(
        ".github/workflows/vramgate.yml",
        include_str!("workflow.yml"),
    )?;
    project.add(".gitignore", "*.snap.new\n", &["*.snap.new"])?;
    let mut next = Vec::new();
    if project.has_line("Cargo.toml", &["[package]"]) {
        next = project.add_test()?;
    } else if root.join("Cargo.toml").exists() {
        next.push(
            "for `cargo test --test gpu`, run `vramgate init` in one of the workspace's packages",
        );
    }
    next.push("run `vramgate run --update` to record the first snapshots, and commit them");
    next.push("set the two variables that .github/workflows/vramgate.yml names");
    say("\nnext:\n");
    next.iter().for_each(|step| say(format!("  - {step}\n")));
    Ok(Exit::Passed)
}
