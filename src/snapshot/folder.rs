//! The `snapshots` folder as a whole.

use std::{
    collections::HashMap,
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use super::{
    SNAPSHOTS,
    file::{self, Author},
    remove_stale, write_atomically,
};
use crate::{
    judge::baseline::Unreadable,
    scenario::{self, Scenario},
};

pub struct Stored {
    pub path: PathBuf,
    /// The accepted file's path inside the folder, such as `a/b@h200.snap`.
    pub name: String,
    pub is_pending: bool,
    /// The scenarios whose snapshot is the same file, through a symbolic link.
    shared_with: Vec<String>,
}

impl Stored {
    pub fn scenario(&self) -> &str {
        let stem = self.name.strip_suffix(".snap").unwrap_or(&self.name);
        stem.split_once('@').map_or(stem, |(scenario, _)| scenario)
    }

    /// The GitHub action percent-encodes the characters that an artifact's file names cannot have.
    pub fn restore_name(&mut self) {
        for character in "\":<>|*?".chars() {
            self.name = self
                .name
                .replace(&format!("%{:02X}", character as u8), &character.to_string());
        }
    }

    pub fn belongs_to(&self, scenarios: &[Scenario]) -> bool {
        scenarios.iter().any(|scenario| {
            scenario.name == self.scenario() || self.shared_with.contains(&scenario.name)
        })
    }

    /// A fallback for `belongs_to` when the scenarios cannot be loaded. Matrix values follow a dot
    /// in the name, so the part before each dot is tried as a case's name too.
    pub fn has_a_case_file(&self, root: &Path) -> bool {
        let name = self.scenario();
        let mut ends = name
            .match_indices('.')
            .map(|(dot, _)| dot)
            .chain([name.len()]);
        ends.any(|end| scenario::file_named(&name[..end], root).is_some())
    }

    /// True if its scenario is gone and vramgate certainly wrote it. No other file may be removed.
    pub fn is_orphan(&self, scenarios: &[Scenario]) -> bool {
        !self.belongs_to(scenarios) && file::author(&self.path) == Author::Vramgate
    }

    /// The path that this snapshot would have if it belonged to `scenario`.
    pub fn path_under(&self, scenario: &Scenario, root: &Path) -> PathBuf {
        let (testbed, pending) = (
            &self.name[self.scenario().len()..],
            if self.is_pending { ".new" } else { "" },
        );
        root.join(SNAPSHOTS)
            .join(format!("{}{testbed}{pending}", scenario.name))
    }

    pub fn give_to(&self, scenario: &Scenario, root: &Path) -> io::Result<()> {
        let text = file::with_source(&fs::read_to_string(&self.path)?, &scenario.file);
        let target = self.path_under(scenario, root);
        // A pending snapshot that already exists under the new name is from a later run, so keep
        // it.
        if !(self.is_pending && target.exists()) {
            write_atomically(&target, text.as_bytes())?;
        }
        self.remove(root)
    }

    /// Deletes the file, and any folders that this leaves empty.
    pub fn remove(&self, root: &Path) -> io::Result<()> {
        fs::remove_file(&self.path)?;
        let (top, folders) = (root.join(SNAPSHOTS), self.path.ancestors().skip(1));
        let _ = folders
            .take_while(|folder| *folder != top)
            .try_for_each(fs::remove_dir);
        Ok(())
    }

    pub fn validate(&self) -> Result<(), Unreadable> {
        file::read(&self.path).map(drop)
    }
}

/// Every snapshot in a folder, accepted or pending, except the insta files of other tests.
pub fn stored(folder: &Path) -> io::Result<Vec<Stored>> {
    let mut stored = Vec::new();
    if !folder.exists() {
        return Ok(stored);
    }
    for entry in WalkDir::new(folder).follow_links(true).sort_by_file_name() {
        let path = match entry {
            // A link that leads nowhere, or back up, holds no snapshot.
            Err(error)
                if error.loop_ancestor().is_some()
                    || error
                        .path()
                        .is_some_and(|path| !path.exists() && path.is_symlink()) =>
            {
                continue;
            }
            entry => entry?.into_path(),
        };
        let inside = path
            .strip_prefix(folder)
            .unwrap_or(&path)
            .to_string_lossy()
            .into_owned();
        let name = inside.strip_suffix(".new").unwrap_or(&inside);
        if name.ends_with(".snap") && path.is_file() && file::author(&path) != Author::OtherTest {
            stored.push(Stored {
                name: name.to_owned(),
                is_pending: name != inside,
                path,
                shared_with: Vec::new(),
            });
        }
    }
    let mut by_file = HashMap::<_, Vec<_>>::new();
    for snapshot in &mut stored {
        by_file
            .entry(snapshot.path.canonicalize()?)
            .or_default()
            .push(snapshot);
    }
    for names in by_file.into_values().filter(|names| names.len() > 1) {
        let scenarios = Vec::from_iter(names.iter().map(|snapshot| snapshot.scenario().to_owned()));
        names
            .into_iter()
            .for_each(|snapshot| snapshot.shared_with = scenarios.clone());
    }
    Ok(stored)
}

/// Makes a pending snapshot the accepted one under `root`. A pending file from another folder is
/// copied, and not deleted.
pub fn accept(pending: &Stored, root: &Path) -> io::Result<()> {
    let folder = root.join(SNAPSHOTS);
    write_atomically(&folder.join(&pending.name), &fs::read(&pending.path)?)?;
    remove_stale(&folder.join(format!("{}.new", pending.name)))
}

/// Lists our snapshots as referenced, so that `cargo insta test --unreferenced delete` keeps them.
/// insta cannot know of other testbeds, and a renamed case's bounds cannot be recorded again
/// without the GPU that they were measured on.
pub fn tell_insta(root: &Path) -> io::Result<()> {
    let Some(list) = env::var_os("INSTA_SNAPSHOT_REFERENCES_FILE") else {
        return Ok(());
    };
    let folder = root.join(SNAPSHOTS);
    let mut lines = String::new();
    for snapshot in stored(&folder)? {
        lines += &format!("{}\n", folder.join(&snapshot.name).display());
    }
    fs::OpenOptions::new()
        .append(true)
        .create(true)
        .open(list)?
        .write_all(lines.as_bytes())
}
