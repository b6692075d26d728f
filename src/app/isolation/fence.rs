//! Decides on each use of a file by the other revision, and keeps what is needed to judge the run.

use std::{
    collections::HashSet,
    env,
    path::{Path, PathBuf},
};

use rustix::io::Errno;

use super::{
    kinds,
    mirror::{Mirror, Places},
    undo::Undo,
};
use crate::capture::{Effect, FileUse};

pub struct Fence {
    places: Places,
    pub mirror: Mirror,
    /// The system's temporary folder.
    temporary: PathBuf,
    undo: Undo,
    /// The files of either tree that the run has opened.
    pub opened: HashSet<PathBuf>,
    /// The first of the user's files that the run was not allowed to change.
    pub protected: Option<PathBuf>,
}

impl Fence {
    pub fn new(places: Places) -> Self {
        Self {
            mirror: Mirror::new(places.clone()),
            undo: Undo::new(places.own_folder().join("before")),
            places,
            temporary: env::temp_dir().canonicalize().unwrap_or_default(),
            opened: HashSet::new(),
            protected: None,
        }
    }

    pub fn decide(&mut self, uses: &[FileUse]) -> Result<(), Errno> {
        let mut moved: Option<PathBuf> = None;
        for file in uses {
            if file.effect == Effect::Look && !file.path.starts_with(&self.places.mirror) {
                continue;
            }
            let path = self.mirror.resolve(&file.path, file.follows, file.thread)?;
            let is_private = path.starts_with(&self.places.mirror);
            match file.effect {
                Effect::Look => {}
                Effect::Read => self.note_reading(&path, is_private)?,
                // Only a folder's listing decides whether it can be removed or replaced.
                Effect::Replace | Effect::Remove | Effect::Create
                    if is_private && !path.is_dir() => {}
                _ if is_private => self.mirror.fill(&path)?,
                effect => self.admit_outside(&path, effect)?,
            }
            if let Some(old) = moved.filter(|old| self.is_undone(old)) {
                // Nothing follows it once it is in the copy.
                if is_private {
                    self.keep(&old, Effect::Change)?;
                }
                self.undo.before_moving(&old, &path);
            }
            moved = (file.effect == Effect::Move).then_some(path);
        }
        Ok(())
    }

    fn note_reading(&mut self, path: &Path, is_private: bool) -> Result<(), Errno> {
        if is_private || path.starts_with(&self.places.present) {
            self.opened.insert(path.to_owned());
        }
        if is_private {
            self.mirror.open(path)?;
        }
        Ok(())
    }

    /// True where changes are refused or taken back.
    fn is_undone(&self, path: &Path) -> bool {
        let is_a_device = ["/dev", "/proc", "/sys"]
            .iter()
            .any(|it| path.starts_with(it))
            && !path.starts_with("/dev/shm");
        !is_a_device && !self.places.is_shared(path) && !path.starts_with(&self.places.mirror)
    }

    fn admit_outside(&mut self, path: &Path, effect: Effect) -> Result<(), Errno> {
        if !self.is_undone(path) || self.undo.is_own(path) {
            return Ok(());
        }
        let has_a_folder = path.parent().is_some_and(Path::is_dir);
        let is_allowed = match (path.symlink_metadata(), effect) {
            // These fail by themselves.
            (Ok(_), Effect::Create) | (Err(_), Effect::Remove | Effect::Move | Effect::Link) => {
                true
            }
            (Err(_), _) if !has_a_folder => true,
            (Err(_), _) => {
                let is_in_its_own = path.parent().is_some_and(|it| self.undo.is_own(it));
                let is_allowed = is_in_its_own || !self.is_the_projects(path);
                if is_allowed {
                    self.undo.before_creating(path);
                }
                is_allowed
            }
            (Ok(about), _) => {
                // A lock file, a pipe or a socket has nothing to lose by being opened.
                let is_opened = matches!(effect, Effect::Change | Effect::Replace);
                let has_no_contents = about.len() == 0 && !about.is_dir();
                let is_allowed = !self.is_the_projects(path)
                    && (self.is_scratch(path) || is_opened && has_no_contents);
                if is_allowed {
                    self.keep(path, effect)?;
                }
                is_allowed
            }
        };
        match (is_allowed, effect) {
            (true, _) => Ok(()),
            // Programs then copy the file.
            (false, Effect::Link) => Err(Errno::XDEV),
            // Python, Numba and git do as well without these writes.
            _ if path
                .iter()
                .any(|name| name == "__pycache__" || name == ".git") =>
            {
                Err(Errno::ROFS)
            }
            _ => {
                self.protected.get_or_insert(path.to_owned());
                Err(Errno::ROFS)
            }
        }
    }

    /// Saves what is about to be lost.
    fn keep(&mut self, path: &Path, effect: Effect) -> Result<(), Errno> {
        // Programs that are still running talk through shared memory.
        let is_memory = effect == Effect::Change && path.starts_with("/dev/shm");
        if is_memory || matches!(effect, Effect::Move | Effect::Link) {
            return Ok(());
        }
        let saved = self.undo.before_changing(path, effect == Effect::Remove);
        self.mirror.remember_failure(path, saved)
    }

    /// True in the working tree, and in any Python's packages.
    fn is_the_projects(&self, path: &Path) -> bool {
        let (present, temporary) = (&self.places.present, &self.temporary);
        let is_temporary = path.starts_with(temporary) && !present.starts_with(temporary);
        path.starts_with(present) && !is_temporary
            || path
                .ancestors()
                .any(|folder| kinds::is_a_site(folder) || kinds::is_an_environment(folder))
    }

    /// True where tools keep what they can make again: in caches, hidden folders and temporary ones.
    fn is_scratch(&self, path: &Path) -> bool {
        // What the path has in common with the working tree says nothing about it.
        let common = path
            .ancestors()
            .find(|folder| self.places.present.starts_with(folder))
            .unwrap_or(path);
        let is_temporary = |folder: &Path| path.starts_with(folder) && folder.starts_with(common);
        let folders = path.parent().and_then(|it| it.strip_prefix(common).ok());
        [&self.temporary, Path::new("/tmp"), Path::new("/dev/shm")]
            .into_iter()
            .any(is_temporary)
            || folders.into_iter().flatten().any(|name| {
                let name = name.to_string_lossy().to_lowercase();
                name.starts_with('.') || name.contains("cache")
            })
    }
}
