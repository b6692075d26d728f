//! The reasons why a run in the copy cannot stand for its revision.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use super::{
    Sandbox, Watch,
    fence::Fence,
    kinds,
    mirror::{MOST_BYTES, Uncopied},
};
use crate::{
    judge::Finding,
    model::{CheckKind, text},
};

/// Where the user writes `share`.
#[derive(Clone, Copy, PartialEq)]
pub enum ShareKey {
    InTheCase,
    InPytestsSettings,
}

/// The source of a changed file, and each file that Python may open in its place.
pub fn with_bytecode(source: PathBuf) -> impl Iterator<Item = PathBuf> {
    let start = format!("{}.", source.file_stem().unwrap_or_default().display());
    let cached = fs::read_dir(source.with_file_name("__pycache__"))
        .ok()
        .filter(|_| kinds::has_extension(&source, &["py"]));
    let cached = cached.into_iter().flatten().flatten().map(|it| it.path());
    cached
        .filter(move |file| kinds::name_starts_with(file, &[&start]))
        .chain([source])
}

impl Sandbox {
    /// Why the run so far cannot stand for the revision.
    pub fn objection(&self, key: ShareKey) -> Option<Finding> {
        let fence = &mut *self.fence();
        if let Watch::Openings(openings) = &self.watch {
            fence.opened.extend(openings.so_far());
        }
        let (message, help) = self
            .interference(fence, key)
            .or_else(|| self.present_code(&fence.opened))
            .or_else(|| self.present_output(fence, key))?;
        Some(Finding::unmeasured(CheckKind::Snapshot, message, help))
    }

    /// The run did not get what it asked for.
    fn interference(&self, fence: &Fence, key: ShareKey) -> Option<(String, String)> {
        let revision = &self.revision.name;
        if let Some((path, why)) = &fence.mirror.uncopied {
            let (file, line) = (self.shown(path), self.share_line(path, key));
            return Some(match why {
                Uncopied::TooLarge => (
                    format!(
                        "{revision} was not measured, since {file} is too large to copy for it: the limit is {} GiB",
                        MOST_BYTES >> 30
                    ),
                    format!("if that revision may use it in place, and write there, add {line}"),
                ),
                Uncopied::Failed(error) => (
                    format!(
                        "{revision} was not measured, since {file} could not be copied: {error}"
                    ),
                    format!("set TMPDIR to a folder with room, or add {line}"),
                ),
            });
        }
        let path = fence.protected.as_ref()?;
        Some((
            format!(
                "{revision} was stopped from changing {}, which is outside its copy",
                self.shown(path)
            ),
            format!(
                "write to a relative path. If that revision may change it, add {}",
                self.share_line(path, key)
            ),
        ))
    }

    /// A run that loaded the present code would pass any regression.
    fn present_code(&self, opened: &HashSet<PathBuf>) -> Option<(String, String)> {
        let revision = &self.revision.name;
        let was_opened = |file: &&PathBuf| {
            with_bytecode(self.places.present.join(file)).any(|it| opened.contains(&it))
        };
        let (message, help) = if let Some(file) = self.listing.changed.iter().find(was_opened) {
            (
                format!(
                    "the working tree's {} was opened while {revision} was running, so that run may have used the present code",
                    file.display()
                ),
                "refer to the project's files by relative paths",
            )
        } else if let Some((binary, source)) =
            self.stale_binary.get().zip(self.listing.changed_source())
        {
            (
                format!(
                    "the run of {revision} used {}, which was not built from it, and {} has changed",
                    binary.display(),
                    source.display()
                ),
                "give the case a `setup` that builds it, and run it by a relative path",
            )
        } else {
            (
                format!(
                    "the run of {revision} used {}, which was installed from the present code",
                    fs::read_to_string(self.places.unreplaced()).ok()?
                ),
                "install the project with `pip install -e`, or give the case a `setup` that installs it",
            )
        };
        Some((message, help.to_owned()))
    }

    /// The run read an untracked file that belongs to the present.
    fn present_output(&self, fence: &Fence, key: ShareKey) -> Option<(String, String)> {
        let (revision, present) = (&self.revision.name, &self.places.present);
        let untracked = self.listing.ignored.iter().chain(&self.listing.unknown);
        let untracked = HashSet::<&Path>::from_iter(untracked.map(PathBuf::as_path));
        let is_a_copy_in_use = |original: &&PathBuf| {
            matches!(self.watch, Watch::Calls(_))
                || fence.opened.contains(&self.places.image(original))
        };
        let copies = fence.mirror.copied.iter().filter(is_a_copy_in_use);
        let mut read = Vec::from_iter(
            (copies.chain(&fence.opened))
                .filter(|file| {
                    !self.places.is_shared(file) && !file.starts_with(&self.places.mirror)
                })
                .filter_map(|file| file.strip_prefix(present).ok())
                .filter(|file| file.ancestors().any(|it| untracked.contains(it))),
        );
        read.sort();
        let (file, source) = self.stale_file(read.into_iter(), &fence.opened)?;
        Some((
            format!(
                "the run of {revision} read {}, which git does not track and which may have been made from the present {}",
                file.display(),
                source.display()
            ),
            format!(
                "have each revision make it, in a `setup` or a fixture. If it is the same for both, add {}",
                self.share_line(&present.join(file), key)
            ),
        ))
    }

    fn shown(&self, path: &Path) -> String {
        let path = path.strip_prefix(&self.revision.root).unwrap_or(path);
        path.display().to_string()
    }

    /// Names the untracked folder that has the path, beside what is shared already.
    fn share_line(&self, path: &Path, key: ShareKey) -> String {
        let present = &self.places.present;
        let untracked = self.listing.ignored.iter().chain(&self.listing.unknown);
        let leads_there = |entry: &PathBuf| {
            path.starts_with(entry) || entry.canonicalize().is_ok_and(|it| path.starts_with(it))
        };
        let links = self.listing.tracked.iter().map(|it| present.join(it));
        let links = links.filter(|it| it.is_symlink());
        let entry = (untracked.map(|it| present.join(it)).chain(links)).find(leads_there);
        let folder = path
            .parent()
            .filter(|it| !path.is_dir() && !present.starts_with(it));
        let new = self.shown(entry.as_deref().or(folder).unwrap_or(path));
        let paths = self.scenario.share.iter().chain([&new]).map(|path| {
            let is_plain = path
                .chars()
                .all(|c| c.is_alphanumeric() || "/._-".contains(c));
            if is_plain {
                path.clone()
            } else {
                format!("{path:?}")
            }
        });
        match key {
            ShareKey::InTheCase => format!("`share: [{}]` to the case", text::join(paths, ", ")),
            ShareKey::InPytestsSettings => {
                format!(
                    "`vramgate_share = {}` to pytest's settings",
                    text::join(paths, " ")
                )
            }
        }
    }
}
