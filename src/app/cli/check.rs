//! `vramgate check`.

use super::{Abort, Exit, complain, load_owners, say, stored};
use crate::{
    app::{leftovers, options::RootFlag},
    model::{Problem, text},
    snapshot::SNAPSHOTS,
};

pub(super) fn check(root: RootFlag) -> Result<Exit, Abort> {
    let root = root.resolve()?;
    let scenarios = load_owners(&root)?;
    let mut stored = stored(&root.join(SNAPSHOTS))?;
    stored.retain(|snapshot| !snapshot.is_pending);
    let mut exit = Exit::Passed;
    for snapshot in &stored {
        let file = format!("{SNAPSHOTS}/{}", snapshot.name);
        let problem = if !snapshot.belongs_to(&scenarios, &root) {
            leftovers::orphan(snapshot)
        } else if let Err(error) = snapshot.validate() {
            Problem::new(error.in_file(&file), error.help)
        } else {
            continue;
        };
        complain(format!("{problem}\n"));
        exit = Exit::Failed;
    }
    if exit == Exit::Passed {
        say(format!(
            "valid: {}, {}\n",
            text::count(scenarios.len() as u64, "scenario"),
            text::count(stored.len() as u64, "snapshot")
        ));
    }
    Ok(exit)
}
