//! `vramgate rename` and `vramgate prune`. Both touch only files that vramgate wrote, and only
//! while every scenario is valid.

use std::path::Path;

use super::{Abort, Exit, load, say, stored, unwritable};
use crate::{
    app::options::RootFlag,
    model::{
        Problem,
        text::{self, inert},
    },
    scenario::{self, Scenario},
    snapshot::{SNAPSHOTS, Stored},
};

fn orphans(root: &Path, scenarios: &[Scenario]) -> Result<Vec<Stored>, Problem> {
    let mut stored = stored(&root.join(SNAPSHOTS))?;
    stored.retain(|snapshot| snapshot.is_orphan(scenarios));
    Ok(stored)
}

fn shown(path: &Path, root: &Path) -> String {
    inert(&path.strip_prefix(root).unwrap_or(path).to_string_lossy())
}

pub(super) fn prune(delete: bool, root: RootFlag) -> Result<Exit, Abort> {
    let root = root.resolve()?;
    let orphans = orphans(&root, &load(&root)?)?;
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

pub(super) fn rename(old: &str, new: &str, root: RootFlag) -> Result<Exit, Abort> {
    let (root, old, new) = (
        root.resolve()?,
        scenario::bare_name(old),
        scenario::bare_name(new),
    );
    let scenarios = load(&root)?;
    let orphans = orphans(&root, &scenarios)?;
    let mut moves = Vec::new();
    for orphan in &orphans {
        // The old name may be followed by matrix values (`.size=4MiB`) or, if it named a folder, by
        // a case inside it (`/step`).
        let rest = orphan.scenario().strip_prefix(old);
        let Some(rest) = rest.filter(|rest| {
            rest.is_empty() || rest.starts_with('/') || rest.starts_with('.') && rest.contains('=')
        }) else {
            continue;
        };
        let name = format!("{new}{rest}");
        let Some(scenario) = scenarios.iter().find(|scenario| scenario.name == name) else {
            let help =
                "nothing was renamed; rename the file under `cases` first, and give its new name";
            return Err(Problem::new(format!("there is no scenario `{name}`"), help).into());
        };
        let target = orphan.path_under(scenario, &root);
        if target.exists() && !orphan.is_pending {
            let message = format!("{} already exists", shown(&target, &root));
            return Err(Problem::new(message, "nothing was renamed; delete one of the two").into());
        }
        moves.push((orphan, scenario, target));
    }
    if moves.is_empty() {
        let mut names: Vec<&str> = orphans.iter().map(Stored::scenario).collect();
        names.dedup();
        let help = match names[..] {
            [] => "rename the file under `cases` first".to_owned(),
            _ => text::clipped(&text::suggest(old, &names), 300),
        };
        return Err(Problem::new(format!("`{old}` has left no snapshots behind"), help).into());
    }
    for (orphan, scenario, target) in moves {
        let file = shown(&orphan.path, &root);
        orphan
            .give_to(scenario, &root)
            .map_err(|error| unwritable(&file, &error))?;
        say(format!("renamed {file} to {}\n", shown(&target, &root)));
    }
    Ok(Exit::Passed)
}
