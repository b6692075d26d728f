//! What is left behind when a case is renamed or deleted. The gate has then quietly stopped gating it.

use std::path::Path;

use crate::{
    model::{Problem, text},
    scenario::Scenario,
    snapshot::{self, SNAPSHOTS, Stored},
};

/// More of them are only counted.
const SHOWN: usize = 5;

pub fn orphan(snapshot: &Stored) -> Problem {
    let (name, scenario) = (
        &snapshot.name,
        snapshot.module().unwrap_or(snapshot.scenario()),
    );
    let kind = snapshot.module().map_or("scenario", |_| "file");
    Problem::new(
        format!("{SNAPSHOTS}/{name} belongs to `{scenario}`, which is no longer a {kind}"),
        format!(
            "if it was renamed, run `vramgate rename {scenario} NEW`; if it was deleted, `vramgate prune --delete`"
        ),
    )
}

/// The accepted snapshots whose case is gone, one for each such case.
/// Without `scenarios`, those of pytest's modules instead.
pub fn orphans(root: &Path, scenarios: Option<&[Scenario]>) -> Vec<Problem> {
    let mut stored = snapshot::stored(&root.join(SNAPSHOTS)).unwrap_or_default();
    stored.retain(|snapshot| {
        !snapshot.is_pending
            && snapshot.module().is_some() == scenarios.is_none()
            && snapshot.is_orphan(scenarios.unwrap_or_default(), root)
    });
    stored.dedup_by(|one, other| one.scenario() == other.scenario());
    let more = stored.len().checked_sub(SHOWN).filter(|&more| more > 0);
    let rest = more.map(|more| {
        Problem::new(
            format!(
                "so do the snapshots of {}",
                text::count(more as u64, "more case")
            ),
            "`vramgate check` lists them",
        )
    });
    stored.iter().take(SHOWN).map(orphan).chain(rest).collect()
}

/// They are errors in a strict run, and warnings in any other.
pub fn describe(problems: &[Problem], strict: bool) -> String {
    let label = if strict { "error" } else { "warning" };
    problems
        .iter()
        .map(|problem| format!("{}\n", problem.labelled(label)))
        .collect()
}
