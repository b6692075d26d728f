//! `snapshots/pytest/`, which has a file for each module and testbed.

use std::{fs, io, path::Path};

use super::{Policy, SNAPSHOTS, remove_stale, stored, tests_file, write_atomically};
use crate::{
    judge::{
        Finding,
        baseline::Unreadable,
        pytest::{RecordedTests, TestLines},
    },
    model::CheckKind,
};

/// Where two branches add tests at the same place in a file, git then keeps both lines.
const MERGE_RULE: &str = "*.py@*.snap merge=union\n";

pub fn file(module: &str, testbed: &str) -> String {
    format!("{SNAPSHOTS}/pytest/{module}@{testbed}.snap")
}

pub fn load(root: &Path, testbed: &str) -> io::Result<RecordedTests> {
    let mut recorded = RecordedTests::new();
    for snapshot in stored(&root.join(SNAPSHOTS))?
        .iter()
        .filter(|snapshot| !snapshot.is_pending)
    {
        let name = format!("{SNAPSHOTS}/{}", snapshot.name);
        if let Some(module) = snapshot
            .module()
            .filter(|module| file(module, testbed) == name)
        {
            let damage = |error: Unreadable| {
                Finding::violation(CheckKind::Snapshot, error.in_file(&name), error.help)
            };
            recorded.insert(
                module.to_owned(),
                tests_file::read(&snapshot.path).map_err(damage),
            );
        }
    }
    Ok(recorded)
}

/// `lines` is `None` if the run bears the snapshot out. Returns whether a file was written.
pub fn store(
    root: &Path,
    module: &str,
    testbed: &str,
    lines: Option<&TestLines>,
    policy: Policy,
) -> io::Result<bool> {
    let name = file(module, testbed);
    let (path, pending) = (root.join(&name), root.join(name + ".new"));
    let (target, lines) = match (policy, lines) {
        (Policy::Never, _) => return Ok(false),
        (Policy::Report, _) | (_, None) => return remove_stale(&pending).map(|()| false),
        (Policy::Pending, Some(lines)) => (pending, lines),
        (Policy::InPlace, Some(lines)) => remove_stale(&pending).map(|()| (path, lines))?,
    };
    write_atomically(&target, tests_file::render(module, lines).as_bytes())?;
    add_merge_rule(root).map(|()| true)
}

pub fn add_merge_rule(root: &Path) -> io::Result<()> {
    let path = root.join(SNAPSHOTS).join("pytest/.gitattributes");
    if path.exists() {
        Ok(())
    } else {
        fs::write(path, MERGE_RULE)
    }
}
