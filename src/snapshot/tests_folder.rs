//! `snapshots/pytest/`, which has a file for each module and testbed.

use std::{fs, io, path::Path};

use super::{Policy, SNAPSHOTS, remove_stale, stored, tests_file, write_atomically};
use crate::{
    judge::{
        Finding,
        baseline::Unreadable,
        pytest::{Proposal, RecordedTests, TestLines},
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

/// Returns whether the file that the policy calls for was written.
pub fn store(
    root: &Path,
    module: &str,
    testbed: &str,
    proposal: &Proposal,
    policy: Policy,
) -> io::Result<bool> {
    let Proposal {
        recorded,
        lines,
        settled,
    } = proposal;
    let name = file(module, testbed);
    let (path, pending) = (root.join(&name), root.join(name + ".new"));
    let accepted = match policy {
        Policy::Never => return Ok(false),
        Policy::Report => return remove_stale(&pending).map(|()| false),
        Policy::Pending => recorded,
        Policy::InPlace => lines,
    };
    // What earlier runs proposed for other tests stays pending.
    let earlier = tests_file::read(&pending)
        .ok()
        .filter(|_| !is_older(&pending, &path));
    let mut all_pending = lines.clone();
    all_pending.extend(
        earlier
            .into_iter()
            .flatten()
            .filter(|(name, _)| !settled.contains(name)),
    );
    let write = |target: &Path, lines: &TestLines| {
        write_atomically(target, tests_file::render(module, lines).as_bytes())?;
        add_merge_rule(root)
    };
    if accepted != recorded {
        write(&path, accepted)?;
    }
    if all_pending == *accepted {
        remove_stale(&pending)?;
    } else {
        write(&pending, &all_pending)?;
    }
    Ok(lines != recorded)
}

fn is_older(pending: &Path, accepted: &Path) -> bool {
    let time = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    time(pending) < time(accepted)
}

/// A test that the snapshot has gained since its pending file was written, as by a merge.
pub fn test_that_accepting_would_lose(pending: &Path) -> Option<String> {
    let accepted =
        Some(pending.with_extension("")).filter(|accepted| is_older(pending, accepted))?;
    let proposed = tests_file::read(pending).ok()?;
    tests_file::read(&accepted)
        .ok()?
        .into_keys()
        .find(|name| !proposed.contains_key(name))
}

pub fn add_merge_rule(root: &Path) -> io::Result<()> {
    let path = root.join(SNAPSHOTS).join("pytest/.gitattributes");
    if path.exists() {
        Ok(())
    } else {
        fs::write(path, MERGE_RULE)
    }
}
