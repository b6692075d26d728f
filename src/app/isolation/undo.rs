//! Takes back what the other revision did outside its copy, so that the present run starts from the
//! same state.
//!
//! A step is noted before its call is made, and the call may then fail. So undoing one that did not
//! happen changes nothing.

use std::{
    collections::{BTreeSet, HashSet},
    fs::{self, File, Metadata},
    io,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
};

use procfs::process::{FDTarget, all_processes};
use rustix::io::Errno;

use super::mirror::MOST_BYTES;

enum Step {
    Created,
    MovedFrom(PathBuf),
    /// `kept` has the old contents, or leads where the link did. A folder has none.
    Changed {
        kept: PathBuf,
        about: Metadata,
    },
}

pub struct Undo {
    /// For old contents.
    store: PathBuf,
    steps: Vec<(PathBuf, Step)>,
    /// Where the run's own files are now.
    own: BTreeSet<PathBuf>,
    /// The files that were copied, and are still under that name.
    saved: HashSet<PathBuf>,
    bytes: u64,
}

impl Undo {
    pub fn new(store: PathBuf) -> Self {
        Self {
            store,
            steps: Vec::new(),
            own: BTreeSet::new(),
            saved: HashSet::new(),
            bytes: 0,
        }
    }

    /// True for what the run has made.
    pub fn is_own(&self, path: &Path) -> bool {
        self.own.contains(path)
    }

    pub fn before_creating(&mut self, path: &Path) {
        if self.own.insert(path.to_owned()) {
            self.steps.push((path.to_owned(), Step::Created));
        }
    }

    /// A file that was there before is not the run's own under its new name either.
    pub fn before_moving(&mut self, old: &Path, new: &Path) {
        let own = self.own.range(old.to_owned()..);
        let own = own.map_while(|it| Some(new.join(it.strip_prefix(old).ok()?)));
        let own = Vec::from_iter(own.map(|it| it.components().collect::<PathBuf>()));
        if !self.is_own(old) && old.symlink_metadata().is_ok() {
            self.own.remove(new);
            self.saved.retain(|it| !it.starts_with(new));
            let step = Step::MovedFrom(old.to_owned());
            self.steps.push((new.to_owned(), step));
        }
        own.iter().for_each(|it| self.before_creating(it));
    }

    /// A file that `is_removed` keeps its contents, and so need not be copied.
    pub fn before_changing(&mut self, path: &Path, is_removed: bool) -> io::Result<()> {
        let Ok(about) = path.symlink_metadata() else {
            return Ok(());
        };
        if self.is_own(path) || !is_removed && self.saved.contains(path) {
            return Ok(());
        }
        let kept = self.store.join(self.steps.len().to_string());
        fs::create_dir_all(&self.store)?;
        if about.is_symlink() {
            symlink(fs::read_link(path)?, &kept)?;
        } else if about.is_file() && !(is_removed && fs::hard_link(path, &kept).is_ok()) {
            if self.bytes + about.len() > MOST_BYTES {
                return Err(Errno::FBIG.into());
            }
            self.bytes += fs::copy(path, &kept)?;
            self.saved.insert(path.to_owned());
        }
        let step = Step::Changed { kept, about };
        self.steps.push((path.to_owned(), step));
        Ok(())
    }
}

/// The files that some process has open.
fn in_use() -> HashSet<PathBuf> {
    let processes = all_processes().into_iter().flatten().flatten();
    let open = processes.flat_map(|process| process.fd().into_iter().flatten().flatten());
    open.filter_map(|file| match file.target {
        FDTarget::Path(path) => Some(path),
        _ => None,
    })
    .collect()
}

fn restore(path: &Path, kept: &Path, then: &Metadata) -> io::Result<()> {
    let state = |it: &Metadata| (it.ino(), it.len(), it.ctime(), it.ctime_nsec());
    let now = path.symlink_metadata().ok();
    if now.as_ref().is_some_and(|now| state(now) == state(then)) {
        return Ok(());
    }
    if then.is_dir() {
        let _ = fs::create_dir(path);
        return fs::set_permissions(path, then.permissions());
    }
    let is_in_place = now.is_some_and(|now| now.is_file() && now.ino() == then.ino());
    if !is_in_place && kept.symlink_metadata().is_ok() {
        let _ = fs::remove_file(path);
        if then.is_symlink() {
            return symlink(fs::read_link(kept)?, path);
        }
        if fs::hard_link(kept, path).is_err() {
            fs::copy(kept, path)?;
        }
    } else if kept.metadata()?.ino() != then.ino() {
        // Its other names get the old contents too.
        fs::copy(kept, path)?;
    }
    File::open(path)?.set_modified(then.modified()?)
}

impl Drop for Undo {
    fn drop(&mut self) {
        // The run has ended, so these are a log or a database that another program writes too.
        let in_use = match self.saved.is_empty() {
            true => HashSet::new(),
            false => in_use(),
        };
        let remove = |path: &Path| fs::remove_file(path).or_else(|_| fs::remove_dir(path));
        for (path, step) in self.steps.iter().rev() {
            let _ = match step {
                Step::Created => remove(path),
                Step::MovedFrom(old) if old.symlink_metadata().is_err() => fs::rename(path, old),
                Step::Changed { kept, about } if !(in_use.contains(path) && path.exists()) => {
                    restore(path, kept, about)
                }
                _ => Ok(()),
            };
        }
    }
}
