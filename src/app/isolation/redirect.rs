//! Has a scenario's absolute paths, its variables and its Python's imports lead into the copy.

use std::{
    collections::BTreeMap,
    env, fs, io,
    path::{Path, PathBuf},
};

use serde_json::json;

use super::{Checkout, Sandbox, environment, kinds, mirror::Places};
use crate::{
    model::text,
    scenario::{Scenario, Work},
};

/// Names the file that tells `redirect_imports.py` and the pytest plugin where the two trees are.
const BASE_VAR: &str = "VRAMGATE_BASE";
const PYTEST_TEMPORARY_VAR: &str = "PYTEST_DEBUG_TEMPROOT";
/// A larger file is not looked for among installed packages.
const LARGEST_COMPARED: u64 = 8 << 20;

impl Places {
    /// Where `redirect_imports.py` names an installed file of the project that it could not replace.
    pub fn unreplaced(&self) -> PathBuf {
        self.own_folder().join("unreplaced")
    }

    /// For our own files. It is in the mirror, so that the run may write there.
    pub fn own_folder(&self) -> PathBuf {
        self.mirror.join(".vramgate")
    }
}

impl Checkout {
    pub(super) fn prepare_python(&self) -> io::Result<()> {
        let checksum = |file: &PathBuf| {
            let path = self.places.present.join(file);
            path.metadata()
                .ok()
                .filter(|file| file.is_file() && (1..=LARGEST_COMPARED).contains(&file.len()))?;
            Some(crc32fast::hash(&fs::read(path).ok()?))
        };
        let changed = self.listing.changed.iter();
        let trees = json!({
            "present": self.places.present.to_string_lossy(),
            "base": self.places.image(&self.places.present).to_string_lossy(),
            "mirror": self.places.mirror.to_string_lossy(),
            "changed": Vec::from_iter(changed.map(|file| (file.to_string_lossy(), checksum(file)))),
            "binaries_are_stale": self.listing.changed_source().is_some(),
            "unreplaced": self.places.unreplaced().to_string_lossy(),
        });
        let folder = self.places.own_folder();
        fs::create_dir(&folder)?;
        fs::write(folder.join("trees.json"), trees.to_string())?;
        fs::write(
            folder.join("sitecustomize.py"),
            include_str!("redirect_imports.py"),
        )
    }
}

impl Sandbox {
    /// `None` for a path that is used where it is. So is an environment, unless `setup` may install
    /// into it.
    fn redirected(&self, path: &Path, has_setup: bool) -> Option<PathBuf> {
        let folder = path.parent().filter(|_| path.is_absolute())?;
        // The tree may be reached through a link. The last name stays: a Python is a link itself.
        let real = folder.ancestors().find_map(|above| {
            Some(
                above
                    .canonicalize()
                    .ok()?
                    .join(path.strip_prefix(above).ok()?),
            )
        });
        let whole = path.canonicalize().ok();
        let path = whole.filter(|it| *it == self.places.present).or(real)?;
        let is_redirected = match path.ancestors().find(|it| kinds::is_an_environment(it)) {
            Some(top) if !self.places.present.starts_with(top) => {
                // The copy leaves build folders out, and `setup` makes only the project's again.
                let is_left_out = !top.starts_with(&self.places.present)
                    && top.ancestors().any(kinds::is_a_configured_build);
                has_setup && !is_left_out && (path == top || path.starts_with(top.join("bin")))
            }
            _ => path.starts_with(&self.places.present),
        };
        (is_redirected && !self.places.is_shared(&path)).then(|| self.counterpart(&path))
    }

    /// A word may be a list of paths. A flag may have its value after `=`, and pytest a test's name
    /// after `::`.
    fn redirect_word(&self, word: &str, has_setup: bool) -> String {
        let (paths, test) = word.split_at(word.find("::").unwrap_or(word.len()));
        let parts = paths.split(':').map(|part| {
            let (flag, path) = part.split_at(part.find("=/").map_or(0, |at| at + 1));
            self.redirected(Path::new(path), has_setup)
                .map_or(part.to_owned(), |path| format!("{flag}{}", path.display()))
        });
        text::join(parts, ":") + test
    }

    /// The inherited variables that differ in the copy.
    pub(super) fn variables(&self, has_setup: bool) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::new();
        for (name, value) in env::vars_os() {
            if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
                && !name.starts_with("VRAMGATE_")
                && name != "TMPDIR"
            {
                let redirected = self.redirect_word(value, has_setup);
                variables.extend((redirected != value).then(|| (name.to_owned(), redirected)));
            }
        }
        let layer = self.places.own_folder().join("python");
        let path = variables.get("PATH").cloned();
        let path = path.or_else(|| env::var("PATH").ok()).unwrap_or_default();
        // `setup` may install into a Python that is in no environment, as in most containers.
        let inherited = env::var_os("PATH").unwrap_or_default();
        let mut pythons = env::split_paths(&inherited).map(|folder| folder.join("python3"));
        if has_setup
            && let Some(python) = pythons.find(|python| python.exists())
            && self.redirected(&python, true).is_none()
            && environment::layer_over_python(python.as_os_str(), &layer)
        {
            variables.insert("PATH".to_owned(), format!("{}/bin:{path}", layer.display()));
        }
        // Bytecode would be written into the user's environment.
        variables.insert("PYTHONDONTWRITEBYTECODE".to_owned(), "1".to_owned());
        // pytest would delete the `tmp_path` folders of the user's earlier runs.
        if env::var_os(PYTEST_TEMPORARY_VAR).is_none() {
            let folder = self.places.mirror.to_string_lossy();
            variables.insert(PYTEST_TEMPORARY_VAR.to_owned(), folder.into_owned());
        }
        variables
    }

    /// The scenario as it runs in the copy.
    pub(super) fn adapt(&self, scenario: &Scenario) -> Scenario {
        let redirect = |word: &mut String| {
            *word = self.redirect_word(word, scenario.setup.is_some());
        };
        let mut scenario = scenario.clone();
        let setups = scenario.setup.iter_mut();
        setups.flat_map(|it| &mut it.command).for_each(redirect);
        let folder = self.places.own_folder().to_string_lossy().into_owned();
        for group in &mut scenario.groups {
            if let Work::Program { command, .. } = &mut group.work {
                let values = group.env.iter_mut().map(|(_, value)| value);
                command.iter_mut().chain(values).for_each(redirect);
                let mut variables = self.variables.clone();
                variables.extend(group.env.drain(..));
                let rest = variables
                    .remove("PYTHONPATH")
                    .or_else(|| env::var("PYTHONPATH").ok())
                    .filter(|path| !path.is_empty());
                let paths = text::join([&folder].into_iter().chain(&rest), ":");
                variables.insert("PYTHONPATH".to_owned(), paths);
                variables.insert(BASE_VAR.to_owned(), format!("{folder}/trees.json"));
                group.env = variables.into_iter().collect();
            }
        }
        scenario
    }
}
