//! `vramgate rename` and `vramgate prune`. Both touch only files that vramgate wrote, and only
//! while every scenario is valid.

use std::path::Path;

use super::{Abort, Exit, load_owners, say, stored, unwritable};
use crate::{
    app::options::RootFlag,
    model::{
        Problem,
        text::{self, inert},
    },
    scenario::{self, Scenario},
    snapshot::{Lock, SNAPSHOTS, Stored},
};

pub(super) fn lock(root: &Path) -> Result<Lock, Problem> {
    Lock::take(root).map_err(|error| {
        Problem::new(
            format!("cannot lock {}: {error}", root.join(SNAPSHOTS).display()),
            "make it readable",
        )
    })
}

fn orphans(root: &Path, scenarios: &[Scenario]) -> Result<Vec<Stored>, Problem> {
    let mut stored = stored(&root.join(SNAPSHOTS))?;
    stored.retain(|snapshot| snapshot.is_orphan(scenarios, root));
    Ok(stored)
}

fn shown(path: &Path, root: &Path) -> String {
    inert(&path.strip_prefix(root).unwrap_or(path).to_string_lossy())
}

pub(super) fn prune(delete: bool, root: RootFlag) -> Result<Exit, Abort> {
    let root = root.resolve()?;
    let _lock = lock(&root)?;
    let orphans = orphans(&root, &load_owners(&root)?)?;
    for orphan in &orphans {
        let file = shown(&orphan.path, &root);
        if delete {
            orphan
                .remove(&root)
                .map_err(|error| unwritable(&file, &error))?;
        }
        say(format!(
            "{} {file}\n",
            if delete { "deleted" } else { "would delete" }
        ));
    }
    if orphans.is_empty() {
        say("every snapshot has its case\n");
    } else if !delete {
        say(
            "run `vramgate prune --delete` to do so, or `vramgate rename OLD NEW` to keep a renamed case's bounds\n",
        );
    }
    Ok(Exit::Passed)
}

/// The name and the file of the scenario or module that a snapshot goes to, if it is one of `old`'s.
fn new_owner(
    orphan: &Stored,
    names: [&str; 2],
    scenarios: &[Scenario],
    root: &Path,
) -> Result<Option<(String, String)>, Problem> {
    let [old, new] = if orphan.module().is_some() {
        names.map(|name| name.trim_end_matches('/'))
    } else {
        names.map(scenario::bare_name)
    };
    // The old name may be followed by matrix values (`.size=4MiB`) or, if it named a folder, by
    // a case inside it (`/step`).
    let is_rest = |rest: &&str| {
        rest.is_empty() || rest.starts_with('/') || rest.starts_with('.') && rest.contains('=')
    };
    let Some(rest) = orphan
        .module()
        .unwrap_or(orphan.scenario())
        .strip_prefix(old)
        .filter(is_rest)
    else {
        return Ok(None);
    };
    let name = format!("{new}{rest}");
    let (source, kind) = match orphan.module() {
        Some(_) => (root.join(&name).is_file().then(|| name.clone()), "module"),
        None => (
            scenarios
                .iter()
                .find(|scenario| scenario.name == name)
                .map(|scenario| scenario.file.clone()),
            "scenario",
        ),
    };
    let missing = || {
        Problem::new(
            format!("there is no {kind} `{name}`"),
            "nothing was renamed; rename its file first, and give its new name",
        )
    };
    Ok(Some((name.clone(), source.ok_or_else(missing)?)))
}

pub(super) fn rename(old: &str, new: &str, root: RootFlag) -> Result<Exit, Abort> {
    let root = root.resolve()?;
    let _lock = lock(&root)?;
    let scenarios = load_owners(&root)?;
    let orphans = orphans(&root, &scenarios)?;
    let mut moves = Vec::new();
    for orphan in &orphans {
        let Some((owner, source)) = new_owner(orphan, [old, new], &scenarios, &root)? else {
            continue;
        };
        let target = orphan.path_under(&owner, &root);
        if target.exists() && !orphan.is_pending {
            let message = format!("{} already exists", shown(&target, &root));
            return Err(Problem::new(message, "nothing was renamed; delete one of the two").into());
        }
        moves.push((orphan, source, target));
    }
    if moves.is_empty() {
        let mut names: Vec<&str> = orphans
            .iter()
            .map(|orphan| orphan.module().unwrap_or(orphan.scenario()))
            .collect();
        names.dedup();
        let help = match names[..] {
            [] => "rename the file under `cases` first".to_owned(),
            _ => text::clipped(&text::suggest(old, &names), 300),
        };
        return Err(Problem::new(format!("`{old}` has left no snapshots behind"), help).into());
    }
    for (orphan, source, target) in moves {
        let file = shown(&orphan.path, &root);
        orphan
            .give_to(&target, &source, &root)
            .map_err(|error| unwritable(&file, &error))?;
        say(format!("renamed {file} to {}\n", shown(&target, &root)));
    }
    Ok(Exit::Passed)
}
