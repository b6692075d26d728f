//! A private image of the user's files, in which `/a/b` is `MIRROR/a/b`. So `../data` leads to an
//! image of what it does from the working tree.
//!
//! Copying is put off. A folder is listed, and a file gets its contents, only when the run first uses
//! it; until then a file is a hole of the right size and age. What is never used costs nothing.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ffi::OsString,
    fs::{self, DirEntry, File, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Component, Path, PathBuf},
    time::SystemTime,
};

use rustix::io::Errno;
use walkdir::WalkDir;

use super::{environment, kinds};

pub const MOST_BYTES: u64 = 1 << 30;
const MOST_FILES: u64 = 200_000;
/// As in Linux.
const MOST_LINKS: u32 = 40;

/// Where the two trees are.
#[derive(Clone)]
pub struct Places {
    pub mirror: PathBuf,
    /// The top of the working tree.
    pub present: PathBuf,
    /// What is used in place, with links followed.
    pub shared: Vec<PathBuf>,
}

impl Places {
    pub fn image(&self, original: &Path) -> PathBuf {
        self.mirror
            .join(original.strip_prefix("/").unwrap_or(original))
    }

    pub fn original(&self, image: &Path) -> Option<PathBuf> {
        Some(Path::new("/").join(image.strip_prefix(&self.mirror).ok()?))
    }

    pub fn is_shared(&self, original: &Path) -> bool {
        self.shared.iter().any(|path| original.starts_with(path))
    }
}

/// Why an original has no image.
pub enum Uncopied {
    TooLarge,
    Failed(io::Error),
}

struct Pending {
    original: PathBuf,
    /// An inode's number is used again after a deletion. Its age then tells the two files apart.
    modified: SystemTime,
}

pub struct Mirror {
    places: Places,
    /// For a run that builds its own.
    pub omits_builds: bool,
    /// By inode, which survives a renaming.
    pending: HashMap<u64, Pending>,
    /// The images of folders that are not listed, such as `/home`. They get only the names asked for, until the run opens them.
    sparse: HashSet<PathBuf>,
    asked_for: HashSet<PathBuf>,
    bytes: u64,
    files: u64,
    /// The originals whose contents the run has had.
    pub copied: BTreeSet<PathBuf>,
    pub uncopied: Option<(PathBuf, Uncopied)>,
}

impl Mirror {
    /// The working tree's image is there already.
    pub fn new(places: Places) -> Self {
        let above = places.present.ancestors().skip(1);
        Self {
            sparse: above.map(|folder| places.image(folder)).collect(),
            places,
            omits_builds: false,
            pending: HashMap::new(),
            asked_for: HashSet::new(),
            bytes: 0,
            files: 0,
            copied: BTreeSet::new(),
            uncopied: None,
        }
    }

    /// Gives a file or folder an image, unless something is in its place.
    pub fn add(&mut self, original: &Path) -> Result<(), Errno> {
        let image = self.places.image(original);
        let is_free = image.symlink_metadata().is_err() && image.parent().is_some_and(Path::is_dir);
        let added = if is_free {
            self.place(original, &image)
        } else {
            Ok(())
        };
        self.remember_failure(original, added)
    }

    pub fn remember_failure(
        &mut self,
        original: &Path,
        result: io::Result<()>,
    ) -> Result<(), Errno> {
        result.map_err(|error| {
            let errno = Errno::from_io_error(&error).unwrap_or(Errno::IO);
            let why = match errno {
                // The present run would meet the same.
                Errno::ACCESS | Errno::NOENT => return errno,
                Errno::FBIG => Uncopied::TooLarge,
                _ => Uncopied::Failed(error),
            };
            self.uncopied.get_or_insert((original.to_owned(), why));
            errno
        })
    }

    fn place(&mut self, original: &Path, image: &Path) -> io::Result<()> {
        let Ok(about) = original.symlink_metadata() else {
            return Ok(());
        };
        let is_the_projects = original.starts_with(&self.places.present);
        let is_special = !about.is_file() && !about.is_dir() && !about.is_symlink();
        if self.places.is_shared(original)
            || is_special
            || !is_the_projects && kinds::is_the_systems(original)
            || self.places.mirror.starts_with(original) && is_the_projects
        {
            return symlink(original, image);
        }
        if about.is_symlink() {
            return self.link(&fs::read_link(original)?, image);
        }
        // Python would trust cached bytecode of the present code, which has its source's name.
        if original.ends_with("__pycache__") {
            return Ok(());
        }
        if self.omits_builds && kinds::is_a_configured_build(original) {
            return Ok(());
        }
        let placeholder = if about.is_dir() {
            fs::create_dir(image).and_then(|()| File::open(image))?
        } else {
            let file = File::create(image)?;
            file.set_len(about.len())?;
            file.set_permissions(Permissions::from_mode(about.mode() | 0o600))?;
            file
        };
        placeholder.set_modified(about.modified()?)?;
        let placed = placeholder.metadata()?;
        let pending = Pending {
            original: original.to_owned(),
            modified: placed.modified()?,
        };
        self.pending.insert(placed.ino(), pending);
        Ok(())
    }

    /// Makes a link that stays inside the mirror.
    pub fn link(&self, target: &Path, link: &Path) -> io::Result<()> {
        let is_the_projects = target.starts_with(&self.places.present);
        match target.is_absolute() && (is_the_projects || !kinds::is_the_systems(target)) {
            true => symlink(self.places.image(target), link),
            false => symlink(target, link),
        }
    }

    /// Gives an image its contents, if it still lacks them.
    pub fn fill(&mut self, image: &Path) -> Result<(), Errno> {
        match image.symlink_metadata() {
            Ok(about) => self.fill_known(image, &about),
            Err(_) => Ok(()),
        }
    }

    fn fill_known(&mut self, image: &Path, about: &Metadata) -> Result<(), Errno> {
        let Some(pending) = self.pending.remove(&about.ino()) else {
            return Ok(());
        };
        if about.modified().ok() != Some(pending.modified) {
            return Ok(());
        }
        let filled = match about.is_dir() {
            true => self.list(&pending.original, image),
            false => self.copy(&pending.original, image, about.len()),
        };
        let filled = filled.and_then(|()| File::open(image)?.set_modified(pending.modified));
        let filled = self.remember_failure(&pending.original, filled);
        // It must not be read as zeros on a second try.
        filled.inspect_err(|_| drop(self.pending.insert(about.ino(), pending)))
    }

    fn list(&mut self, original: &Path, image: &Path) -> io::Result<()> {
        if kinds::is_an_environment(original) && environment::layer_over(original, image) {
            return Ok(());
        }
        self.entries(original)?
            .iter()
            .try_for_each(|entry| self.place(&entry.path(), &image.join(entry.file_name())))
    }

    fn entries(&mut self, original: &Path) -> io::Result<Vec<DirEntry>> {
        let room = MOST_FILES - self.files;
        let entries = fs::read_dir(original)?.take(room as usize + 1);
        let entries = entries.collect::<io::Result<Vec<_>>>()?;
        if entries.len() as u64 > room {
            return Err(Errno::FBIG.into());
        }
        self.files += entries.len() as u64;
        Ok(entries)
    }

    /// As `fill`, for what the run opens. It may be about to list a folder above the working tree.
    pub fn open(&mut self, image: &Path) -> Result<(), Errno> {
        let Some(original) = self
            .places
            .original(image)
            .filter(|_| self.sparse.remove(image))
        else {
            return self.fill(image);
        };
        match self.entries(&original) {
            Ok(entries) => {
                for entry in entries {
                    let inner = image.join(entry.file_name());
                    if entry.path() != self.places.mirror && self.asked_for.insert(inner.clone()) {
                        let _ = self.add_beside(&inner, false);
                    }
                }
                Ok(())
            }
            Err(error) => {
                self.sparse.insert(image.to_owned());
                self.remember_failure(&original, Err(error))
            }
        }
    }

    fn copy(&mut self, original: &Path, image: &Path, size: u64) -> io::Result<()> {
        if self.bytes + size > MOST_BYTES {
            return Err(Errno::FBIG.into());
        }
        self.bytes += size;
        let mut image = File::options().write(true).open(image)?;
        io::copy(&mut File::open(original)?, &mut image)?;
        self.copied.insert(original.to_owned());
        Ok(())
    }

    /// Fills all that is at a path, for a run that cannot be stopped at each use.
    pub fn fill_all(&mut self, image: &Path) -> Result<(), Errno> {
        let image = self.resolve(image, true, 0)?;
        let Some(original) = self.places.original(&image) else {
            return Ok(());
        };
        if self.sparse.contains(&image) || !self.asked_for.insert(image.join("*")) {
            return Ok(());
        }
        if !self.has_room_for(&original) {
            return self.remember_failure(&original, Err(Errno::FBIG.into()));
        }
        self.fill(&image)?;
        let inside = fs::read_dir(&image).into_iter().flatten().flatten();
        for entry in inside.filter(|_| !kinds::is_an_environment(&original)) {
            let _ = self.fill_all(&entry.path());
        }
        Ok(())
    }

    /// Looking first saves copying a gigabyte in vain.
    pub fn has_room_for(&self, original: &Path) -> bool {
        let is_copied =
            |path: &Path| !kinds::is_an_environment(path) && !self.places.is_shared(path);
        let walk = WalkDir::new(original).into_iter();
        let (mut bytes, mut files) = (self.bytes, self.files);
        walk.filter_entry(|entry| is_copied(entry.path()))
            .flatten()
            .all(|entry| {
                bytes += entry.metadata().map_or(0, |about| about.len());
                files += 1;
                bytes <= MOST_BYTES && files <= MOST_FILES
            })
    }

    /// Follows a path as the kernel is about to, and fills the folders on the way. `thread` is the
    /// one that `/proc/self` stands for.
    pub fn resolve(&mut self, path: &Path, follows: bool, thread: u32) -> Result<PathBuf, Errno> {
        let names = |path: &Path| {
            let parts = path.components().rev();
            let named = parts.filter(|part| !matches!(part, Component::CurDir));
            Vec::from_iter(named.map(|part| part.as_os_str().to_owned()))
        };
        let (mut real, mut rest, mut links) = (PathBuf::new(), names(path), 0);
        while let Some(mut name) = rest.pop() {
            if name == ".." {
                real.pop();
                continue;
            }
            if real == Path::new("/proc") && (name == "self" || name == "thread-self") {
                name = OsString::from(thread.to_string());
            }
            let is_in_sparse = self.sparse.contains(&real);
            real.push(name);
            if is_in_sparse && self.asked_for.insert(real.clone()) {
                self.add_beside(&real, rest.is_empty())?;
            }
            match real.symlink_metadata() {
                Ok(about) if about.is_symlink() && (follows || !rest.is_empty()) => {
                    links += 1;
                    let Some(target) = fs::read_link(&real).ok().filter(|_| links <= MOST_LINKS)
                    else {
                        break;
                    };
                    rest.extend(names(&target));
                    real.pop();
                }
                Ok(about) if !rest.is_empty() && real.starts_with(&self.places.mirror) => {
                    self.fill_known(&real, &about)?
                }
                _ => {}
            }
        }
        Ok(real)
    }

    /// Adds what a path outside the working tree asks for.
    fn add_beside(&mut self, image: &Path, is_the_end: bool) -> Result<(), Errno> {
        let original = self.places.original(image).unwrap_or_default();
        // The mirror itself is in one of these.
        let is_above_us = self.places.mirror.starts_with(&original);
        if is_above_us && !is_the_end && fs::create_dir(image).is_ok() {
            self.sparse.insert(image.to_owned());
        }
        self.add(&original)
    }
}
