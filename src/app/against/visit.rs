//! One run in the copy. It would pass any regression if it loaded the present code, so it is watched for that.

use std::{
    cell::RefCell,
    collections::HashMap,
    fs, io,
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::fs::symlink},
    path::{Path, PathBuf},
};

use procfs::process::{MMPermissions, MMapPath, Process};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::{Checkout, is_an_environment};
use crate::{judge::Finding, model::CheckKind, scenario::Scenario};

const DRIVER_LIBRARIES: [&str; 3] = ["libcuda.so", "libnvidia-", "libvramgate_"];
const INTERPRETERS: [&str; 3] = ["python", "pypy", "julia"];

pub struct Visit<'a> {
    checkout: &'a Checkout,
    links: Vec<PathBuf>,
    /// Tells of each opening of a changed file in the working tree.
    openings: OwnedFd,
    watched: HashMap<i32, &'a Path>,
    /// A changed file that is compiled into binaries, if there is one.
    changed_source: Option<&'a Path>,
    stale_binary: RefCell<Option<PathBuf>>,
}

impl Checkout {
    pub fn visit(&self, scenario: &Scenario) -> io::Result<Visit<'_>> {
        let mut visit = Visit {
            checkout: self,
            links: Vec::new(),
            openings: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            watched: HashMap::new(),
            changed_source: self.changed_source().filter(|_| scenario.has_programs()),
            stale_binary: RefCell::default(),
        };
        for file in &self.changed {
            let path = self.present.join(file);
            for path in cached_bytecode(&path)
                .chain([path.clone()])
                .filter(|path| path.is_file())
            {
                visit.watched.insert(
                    inotify::add_watch(
                        &visit.openings,
                        path,
                        WatchFlags::OPEN | WatchFlags::DONT_FOLLOW,
                    )?,
                    file,
                );
            }
        }
        // `setup` would build through a link, into the working tree.
        let is_lent = |path: &&PathBuf| {
            scenario.setup.is_none() || is_an_environment(&self.present.join(path))
        };
        for path in self.borrowed.iter().filter(is_lent) {
            let link = self.base.join(path);
            // A link to a folder already covers what is in it.
            if link.symlink_metadata().is_err() && link.parent().is_some_and(Path::is_dir) {
                symlink(self.present.join(path), &link)?;
                visit.links.push(link);
            }
        }
        Ok(visit)
    }
}

/// Python opens one of these in place of the source.
fn cached_bytecode(source: &Path) -> impl Iterator<Item = PathBuf> {
    let start = format!(
        "{}.",
        source.file_stem().unwrap_or_default().to_string_lossy()
    );
    let cached = fs::read_dir(source.with_file_name("__pycache__"))
        .ok()
        .filter(|_| source.extension().is_some_and(|own| own == "py"));
    let cached = cached.into_iter().flatten().flatten();
    cached
        .filter(move |entry| entry.file_name().to_string_lossy().starts_with(&start))
        .map(|entry| entry.path())
}

fn name_starts_with(path: &Path, starts: &[&str]) -> bool {
    path.file_name().is_some_and(|name| {
        starts
            .iter()
            .any(|start| name.to_string_lossy().starts_with(start))
    })
}

impl Visit<'_> {
    /// Looks at the binaries of a process that uses a GPU.
    pub fn inspect(&self, pid: u32) {
        let Some(process) = self
            .changed_source
            .and_then(|_| Process::new(pid as i32).ok())
        else {
            return;
        };
        let program = process
            .exe()
            .ok()
            .filter(|program| !name_starts_with(program, &INTERPRETERS));
        let code = process
            .maps()
            .into_iter()
            .flatten()
            .filter(|map| map.perms.contains(MMPermissions::EXECUTE));
        let mut binaries = code.filter_map(|map| {
            if let MMapPath::Path(path) = map.pathname {
                Some(path)
            } else {
                None
            }
        });
        let is_older = |binary: &Path| {
            binary
                .metadata()
                .and_then(|file| file.modified())
                .is_ok_and(|time| time < self.checkout.made)
        };
        if let Some(binary) = binaries.find(|binary| {
            (Some(binary) == program.as_ref() || self.is_the_projects(binary)) && is_older(binary)
        }) {
            self.stale_binary.replace(Some(binary));
        }
    }

    fn is_the_projects(&self, binary: &Path) -> bool {
        let Checkout {
            present,
            base,
            root,
            ..
        } = self.checkout;
        let is_installed = |folder: &&Path| {
            folder
                .parent()
                .is_some_and(|parent| parent.ends_with("site-packages"))
        };
        match binary
            .ancestors()
            .find(is_installed)
            .and_then(Path::file_name)
        {
            Some(package) => [base, root].iter().any(|top| {
                ["", "src", "python"]
                    .iter()
                    .any(|folder| top.join(folder).join(package).join("__init__.py").exists())
            }),
            None => {
                binary.starts_with(present)
                    && !binary.ancestors().any(is_an_environment)
                    && !name_starts_with(binary, &DRIVER_LIBRARIES)
            }
        }
    }

    /// Says so if the run has used any of the present code.
    pub fn present_code(&self) -> Option<Finding> {
        let revision = &self.checkout.name;
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.openings, &mut buffer);
        let mut events =
            std::iter::from_fn(|| events.next().ok().map(|event| (event.wd(), event.events())));
        let opened = events.find_map(|(watch, kind)| {
            self.watched
                .get(&watch)
                .filter(|_| kind.contains(inotify::ReadFlags::OPEN))
        });
        let (message, help) = match (opened, self.stale_binary.take().zip(self.changed_source)) {
            (Some(file), _) => (
                format!(
                    "the working tree's {} was opened while {revision} was running, so that run may have used the present code",
                    file.display()
                ),
                "refer to the project's files by relative paths, and let nothing else read them meanwhile",
            ),
            (None, Some((binary, source))) => (
                format!(
                    "the run of {revision} used {}, which was not built from it, and {} has changed",
                    binary.display(),
                    source.display()
                ),
                "give the case a `setup` that builds it, and run it by a relative path",
            ),
            (None, None) => (
                format!(
                    "the run of {revision} used {}, which was installed from the present code",
                    fs::read_to_string(self.checkout.unreplaced()).ok()?
                ),
                "install the project with `pip install -e`, or give the case a `setup` that installs it",
            ),
        };
        Some(Finding::unmeasured(CheckKind::Snapshot, message, help))
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.links
            .iter()
            .chain([&self.checkout.unreplaced()])
            .for_each(|file| drop(fs::remove_file(file)));
    }
}
