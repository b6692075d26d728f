//! `snapshots/pytest/`, which has a file for each module and testbed.

use std::{io, path::Path};

use super::{Edit, Format, Policy, SNAPSHOTS, Writer, stored, tests_file};
use crate::{
    judge::{
        Finding,
        baseline::Unreadable,
        pytest::{Proposal, RecordedTests},
    },
    model::CheckKind,
};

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

/// Returns whether the file that the policy calls for was written.
pub fn store(
    root: &Path,
    module: &str,
    testbed: &str,
    proposal: &Proposal,
    policy: Policy,
) -> Result<bool, Box<Finding>> {
    let [recorded, proposed] = [&proposal.recorded, &proposal.lines].map(tests_file::lines);
    let file = &file(module, testbed);
    let writer = Writer {
        root,
        file,
        format: Format::Tests,
        source: module,
    };
    let has_measured = |name: &String| proposal.settled.contains(name);
    writer
        .store(&Edit::between(&recorded, proposed), has_measured, policy)
        .map_err(|error| {
            let (message, help) = error.in_a_run(file).into_parts();
            Finding::violation(CheckKind::Snapshot, message, help).into()
        })
}
