//! Finds an untracked file that the other revision has read, and that was made from the present code.
//!
//! Git does not know what makes a file, so this goes by evidence. The source must be a changed file
//! that is no newer than it, and that the run never opened: such a change can act only through what
//! is generated from it.

use std::{
    cell::LazyCell,
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use super::{Sandbox, kinds};
use crate::{scenario::CASES, snapshot::SNAPSHOTS};

/// A larger file is not searched for names or lines.
const LARGEST_SEARCHED: u64 = 1 << 20;

fn small_text(file: &Path) -> String {
    let is_small = file.metadata().is_ok_and(|it| it.len() <= LARGEST_SEARCHED);
    let text = is_small.then(|| fs::read_to_string(file).ok());
    text.flatten().unwrap_or_default()
}

/// `config` for `config.yaml.in`.
fn stem(file: &Path) -> String {
    file.file_prefix()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

fn name(file: &Path) -> String {
    file.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

fn is_python(file: &Path) -> bool {
    kinds::has_extension(file, &["py"])
}

impl Sandbox {
    /// The generated file and its changed source, both from the top.
    pub(super) fn stale_file<'a>(
        &'a self,
        read: impl Iterator<Item = &'a Path>,
        opened: &HashSet<PathBuf>,
    ) -> Option<(&'a Path, &'a Path)> {
        let (present, top) = (&self.places.present, self.top());
        let modified = |file: &Path| present.join(file).metadata().and_then(|it| it.modified());
        let sources = Vec::from_iter(
            (self.listing.changed.iter())
                .filter(|file| !self.is_no_source(file) && !opened.contains(&top.join(file)))
                .map(|source| (source.as_path(), LazyCell::new(|| self.evidence(source)))),
        );
        let mut read = read.filter(|file| !self.is_bookkeeping(file));
        read.find_map(|file| {
            // A source that was deleted has no age.
            let is_no_newer = |source: &Path| modified(source).ok() <= modified(file).ok();
            let mut older = sources.iter().filter(|(source, _)| is_no_newer(source));
            let made = LazyCell::new(|| small_text(&present.join(file)));
            let (source, _) = older.find(|(source, evidence)| {
                // Ignored code is generated from something. Most Python that did not run is other tests.
                kinds::is_code(file) && !is_python(source) || evidence.connects(source, file, &made)
            })?;
            Some((file, *source))
        })
    }

    /// Prose, settings of tools, and our own files.
    fn is_no_source(&self, file: &Path) -> bool {
        let whole = self.top().join(file);
        kinds::has_extension(file, &["md", "rst", "png", "jpg", "svg", "lock", "ipynb"])
            || kinds::has_name(file, &["LICENSE", "pyproject.toml"])
            || kinds::name_starts_with(file, &["requirements"])
            || file
                .iter()
                .any(|part| part.as_encoded_bytes().starts_with(b"."))
            || [CASES, SNAPSHOTS]
                .iter()
                .any(|own| whole.starts_with(self.root.join(own)))
    }

    /// What installers and test runners write, which decides no memory.
    fn is_bookkeeping(&self, file: &Path) -> bool {
        let whole = self.places.present.join(file);
        stem(file).trim_matches('_') == "version"
            || whole.is_dir()
            || whole.ancestors().take(file.iter().count()).any(|it| {
                kinds::has_extension(it, &["egg-info", "dist-info", "pyc"])
                    || it.ends_with(".pytest_cache")
                    || kinds::is_an_environment(it)
            })
    }

    fn evidence(&self, source: &Path) -> Evidence {
        let present = &self.places.present;
        let text = small_text(&present.join(source));
        let then = self.revision.contents(source);
        let then = HashSet::<_>::from_iter(then.lines());
        let new_lines = text
            .lines()
            .filter(|line| line.contains(|c: char| c.is_ascii_digit()) && !then.contains(line));
        let (name, stem) = (name(source), stem(source));
        let names_the_source = |text: &String| {
            text.contains(&name)
                || is_python(source)
                    && ["import", "from"]
                        .iter()
                        .any(|word| text.contains(&format!("{word} {stem}")))
        };
        let mentions = self.revision.repository.files_that_mention(&stem);
        let recipes = (mentions.iter().filter(|it| !self.is_no_source(it)))
            .map(|recipe| small_text(&present.join(recipe)))
            .filter(names_the_source);
        Evidence {
            new_lines: new_lines.map(String::from).collect(),
            recipes: recipes.collect(),
            text,
        }
    }
}

/// What a changed source says of the files that it may make. Git is asked once for it, however
/// many files the run has read.
struct Evidence {
    text: String,
    /// Those with a number in them.
    new_lines: HashSet<String>,
    /// The texts of the tracked files that name the source.
    recipes: Vec<String>,
}

impl Evidence {
    /// `made` is the text of `file`.
    fn connects(&self, source: &Path, file: &Path, made: &str) -> bool {
        let file_name = name(file);
        let has_a_new_line = made.lines().any(|line| self.new_lines.contains(line));
        let is_named_after_it = !is_python(source) && stem(file).starts_with(&stem(source));
        // A test or a script may name the file because it reads it, and would then change no line of it.
        let is_its_generator =
            self.text.contains(&file_name) && !kinds::name_starts_with(source, &["test"]);
        has_a_new_line
            || is_named_after_it
            || is_its_generator
            || made.contains(&name(source))
            || self.recipes.iter().any(|text| text.contains(&file_name))
    }
}
