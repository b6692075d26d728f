//! `--against`: a copy of another revision, in which a scenario runs as it would have there.

mod git;
mod visit;

use std::{
    env, fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use git::Repository;
use serde_json::json;
use tempfile::TempDir;

use crate::{
    judge::Finding,
    model::{CheckKind, Problem, text},
    scenario::{CASES, Scenario, Work},
    snapshot::SNAPSHOTS,
};

/// Names the file that tells `redirect_imports.py` where the two trees are.
const BASE_VAR: &str = "VRAMGATE_BASE";
/// A larger file is not looked for among installed packages.
const LARGEST_COMPARED: u64 = 8 << 20;
const COMPILED: &[&str] = &[
    "c", "cc", "cpp", "cxx", "cu", "cuh", "h", "hh", "hpp", "hxx", "inc", "inl", "ipp", "tcc",
    "tpp", "ptx", "rs", "pyx", "pxd", "pxi", "go", "zig", "f", "f90", "cmake", "mk",
];
const BUILD_FILES: [&str; 6] = [
    "Cargo.toml",
    "Cargo.lock",
    "CMakeLists.txt",
    "Makefile",
    "meson.build",
    "setup.py",
];
const SCRIPTS: [&str; 4] = ["py", "sh", "yaml", "yml"];

pub struct Checkout {
    /// As the user wrote it.
    pub name: String,
    /// The counterpart of the user's root.
    pub root: PathBuf,
    /// The top of the working tree, and of the copy.
    present: PathBuf,
    base: PathBuf,
    /// These and the next are from the top.
    changed: Vec<PathBuf>,
    /// What git does not track and a program may need, such as data and virtual environments.
    borrowed: Vec<PathBuf>,
    made: SystemTime,
    folder: TempDir,
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|own| extensions.iter().any(|extension| own == *extension))
}

fn is_compiled(path: &Path) -> bool {
    has_extension(path, COMPILED) || BUILD_FILES.iter().any(|name| path.ends_with(name))
}

fn is_an_environment(folder: &Path) -> bool {
    folder.join("pyvenv.cfg").exists() || folder.join("conda-meta").exists()
}

fn is_a_package(folder: &Path) -> bool {
    let mut files = fs::read_dir(folder).into_iter().flatten().flatten();
    !is_an_environment(folder) && files.any(|file| has_extension(&file.path(), &["py"]))
}

impl Checkout {
    pub fn new(root: &Path, revision: &str) -> Result<Self, Problem> {
        let unwritable = |error: std::io::Error| {
            Problem::new(
                format!("cannot make a copy of `{revision}`: {error}"),
                "set TMPDIR to a folder with room",
            )
        };
        let (repository, made) = (Repository::around(root)?, SystemTime::now());
        let commit = repository.commit(revision)?;
        let [ignored, mut unknown] = repository.untracked()?;
        let folder = tempfile::Builder::new()
            .prefix("vramgate-base-")
            .tempdir()
            .map_err(unwritable)?;
        let base = folder
            .path()
            .canonicalize()
            .map_err(unwritable)?
            .join("tree")
            .join(repository.top.file_name().unwrap_or_default());
        fs::create_dir_all(&base).map_err(unwritable)?;
        let changed = repository.export(&commit, &base, &folder.path().join("index"))?;
        // Code that is not yet added belongs to the present too.
        unknown.retain(|path| {
            !has_extension(path, &SCRIPTS)
                && !is_compiled(path)
                && !is_a_package(&repository.top.join(path))
        });
        let is_needed = |path: &PathBuf| {
            let whole = repository.top.join(path);
            !path.ends_with("__pycache__")
                && !path.ends_with(".pytest_cache")
                && !base.starts_with(&whole)
                && [CASES, SNAPSHOTS]
                    .iter()
                    .all(|own| !whole.starts_with(root.join(own)))
        };
        let mut borrowed = Vec::from_iter(ignored.into_iter().chain(unknown).filter(is_needed));
        // A folder comes before what is in it.
        borrowed.sort();
        let name = if commit == revision {
            revision.chars().take(10).collect()
        } else {
            text::clipped(revision, 60)
        };
        let mut checkout = Self {
            name,
            root: PathBuf::new(),
            present: repository.top,
            base,
            changed,
            borrowed,
            made,
            folder,
        };
        checkout.root = checkout.counterpart(root);
        fs::create_dir_all(&checkout.root)
            .and_then(|()| checkout.prepare_python())
            .map_err(unwritable)?;
        Ok(checkout)
    }

    /// A changed file that is compiled into binaries, if there is one.
    fn changed_source(&self) -> Option<&Path> {
        self.changed
            .iter()
            .map(PathBuf::as_path)
            .find(|file| is_compiled(file))
    }

    /// Where `redirect_imports.py` names an installed file of the project that it could not replace.
    fn unreplaced(&self) -> PathBuf {
        self.folder.path().join("unreplaced")
    }

    fn prepare_python(&self) -> std::io::Result<()> {
        let checksum = |file: &PathBuf| {
            let path = self.present.join(file);
            path.metadata()
                .ok()
                .filter(|file| file.is_file() && (1..=LARGEST_COMPARED).contains(&file.len()))?;
            Some(crc32fast::hash(&fs::read(path).ok()?))
        };
        let trees = json!({
            "present": self.present.to_string_lossy(),
            "base": self.base.to_string_lossy(),
            "changed": Vec::from_iter(self.changed.iter().map(|file| (file.to_string_lossy(), checksum(file)))),
            "binaries_are_stale": self.changed_source().is_some(),
            "unreplaced": self.unreplaced().to_string_lossy(),
        });
        fs::write(self.folder.path().join("trees.json"), trees.to_string())?;
        fs::write(
            self.folder.path().join("sitecustomize.py"),
            include_str!("redirect_imports.py"),
        )
    }

    /// A path outside the working tree stays as it is.
    pub fn counterpart(&self, path: &Path) -> PathBuf {
        path.strip_prefix(&self.present)
            .map_or(path.to_owned(), |inside| self.base.join(inside))
    }

    /// Has the scenario's absolute paths, and its Python's imports, lead into the copy.
    pub fn adapt(&self, scenario: &Scenario) -> Scenario {
        let redirect = |word: &mut String| {
            // A flag may have its value after `=`, and pytest a test's name after `::`.
            let start = word.find('/').unwrap_or(0);
            let path = word[start..]
                .split("::")
                .next()
                .unwrap_or_default()
                .to_owned();
            let counterpart = self.counterpart(Path::new(&path));
            let is_borrowed = self
                .borrowed
                .iter()
                .any(|borrowed| counterpart.starts_with(self.base.join(borrowed)));
            if (start == 0 || word[..start].ends_with('=')) && !is_borrowed {
                word.replace_range(start..start + path.len(), &counterpart.to_string_lossy());
            }
        };
        let mut scenario = scenario.clone();
        scenario
            .setup
            .iter_mut()
            .flat_map(|setup| &mut setup.command)
            .for_each(redirect);
        for group in &mut scenario.groups {
            if let Work::Program { command, .. } = &mut group.work {
                command
                    .iter_mut()
                    .chain(group.env.iter_mut().map(|(_, value)| value))
                    .for_each(redirect);
                let own = group
                    .env
                    .iter()
                    .position(|(name, _)| name == "PYTHONPATH")
                    .map(|index| group.env.remove(index).1);
                let rest = own
                    .or_else(|| env::var("PYTHONPATH").ok())
                    .filter(|path| !path.is_empty());
                let folder = self.folder.path().to_string_lossy().into_owned();
                group
                    .env
                    .push((BASE_VAR.to_owned(), format!("{folder}/trees.json")));
                group.env.push((
                    "PYTHONPATH".to_owned(),
                    text::join([folder].into_iter().chain(rest), ":"),
                ));
            }
        }
        scenario
    }

    pub fn cannot_measure(&self, reason: &str) -> Finding {
        let help = "it runs in a fresh copy. A case with `setup` must build or fetch there all that git does not track";
        Finding::unmeasured(
            CheckKind::Snapshot,
            format!("{} could not be measured: {reason}", self.name),
            help,
        )
    }
}
