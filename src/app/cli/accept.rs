//! `vramgate accept`.

use std::path::PathBuf;

use super::{Abort, Exit, complain, orphans::lock, say, stored, unwritable};
use crate::{
    app::options::{self, RootFlag},
    model::{Problem, text},
    scenario,
    snapshot::{self, SNAPSHOTS, Stored, WriteError},
};

pub(super) fn accept(
    filters: &[String],
    from: Option<PathBuf>,
    root: RootFlag,
) -> Result<Exit, Abort> {
    let root = root.resolve()?;
    let folder = match from {
        None => root.join(SNAPSHOTS),
        // A CI artifact holds either the `snapshots` folder itself or only its contents.
        Some(from) if from.join(SNAPSHOTS).is_dir() => from.join(SNAPSHOTS),
        Some(from) if from.is_dir() => from,
        Some(from) => {
            return Err(Problem::new(
                format!("`{}` is not a folder", from.display()),
                "unpack the artifact, and name its folder",
            )
            .into());
        }
    };
    // No run may withdraw a file between our finding it and checking it.
    let listing = lock(&root)?;
    let mut pending = stored(&folder)?;
    // An invalid scenario, perhaps one that is being edited, must not prevent accepting.
    let scenarios = scenario::load_all(&root);
    pending.retain(|snapshot| snapshot.is_pending);
    let has_a_case = |snapshot: &Stored| match &scenarios {
        Ok(scenarios) => scenarios.is_empty() || snapshot.belongs_to(scenarios, &root),
        Err(_) => snapshot.has_a_case_file(&root),
    };
    pending
        .iter_mut()
        .filter(|snapshot| !has_a_case(snapshot))
        .for_each(Stored::restore_name);
    let names: Vec<&str> = pending
        .iter()
        .map(|snapshot| snapshot.name.as_str())
        .collect();
    if !names.is_empty() && !names.iter().any(|name| options::matches(filters, name)) {
        return Err(Problem::new(
            "no pending snapshot matches",
            text::clipped(&text::suggest(&filters[0], &names), 300),
        )
        .into());
    }
    pending.retain(|snapshot| options::matches(filters, &snapshot.name));
    // All or none: a damaged file must not replace a good one.
    for snapshot in &pending {
        snapshot.validate().map_err(|error| {
            Problem::new(
                error.in_file(snapshot.path.display()),
                "nothing was accepted; delete this file and run its scenario again",
            )
        })?;
    }
    drop(listing);
    let mut exit = Exit::Passed;
    for snapshot in &pending {
        let file = format!("{SNAPSHOTS}/{}", snapshot.name);
        if !has_a_case(snapshot) {
            let message = format!(
                "{} was not accepted: there is no scenario `{}`",
                snapshot.path.display(),
                snapshot.scenario()
            );
            complain(format!(
                "{}\n",
                Problem::new(
                    message,
                    "delete it, or give `--from` the folder that stands for `snapshots`"
                )
            ));
            exit = Exit::Failed;
            continue;
        }
        match snapshot::accept(snapshot, &root) {
            Ok(()) => say(format!("accepted {}\n", text::inert(&file))),
            Err(WriteError::Io(error)) => return Err(unwritable(&file, &error).into()),
            Err(WriteError::Refused(problem)) => {
                let path = snapshot.path.strip_prefix(&root).unwrap_or(&snapshot.path);
                let place = format!("{} is in conflict", path.display());
                complain(format!("{}\n", problem.within(&place)));
                exit = Exit::Failed;
            }
        }
    }
    if pending.is_empty() {
        say("no pending snapshots\n");
    }
    Ok(exit)
}
