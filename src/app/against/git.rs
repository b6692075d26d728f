//! Asks git for a revision's files, through an index of our own so that the user's is never written.

use std::{
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::model::{Problem, text};

/// Without these, the user's settings could leave files out, or run their hooks.
const SETTINGS: [&str; 5] = [
    "core.hooksPath=/dev/null",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "core.fsmonitor=false",
    "submodule.recurse=false",
];

pub struct Repository {
    pub top: PathBuf,
}

fn output(command: &mut Command) -> Result<Vec<u8>, Problem> {
    let failure = |error: &str| {
        Problem::new(
            format!(
                "`--against` needs git, which says: {}",
                text::join(error.lines(), " ")
            ),
            "run it inside a git checkout that you own",
        )
    };
    let output = command
        .stdin(Stdio::null())
        .output()
        .map_err(|error| failure(&error.to_string()))?;
    output
        .status
        .success()
        .then_some(output.stdout)
        .ok_or_else(|| failure(&String::from_utf8_lossy(&output.stderr)))
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

fn entries(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == 0)
        .filter(|entry| !entry.is_empty())
}

impl Repository {
    pub fn around(folder: &Path) -> Result<Self, Problem> {
        let top = Self {
            top: folder.to_owned(),
        }
        .ask(&["rev-parse", "--show-toplevel"])?;
        Ok(Self {
            top: path(top.trim_ascii_end()),
        })
    }

    fn git(&self) -> Command {
        let mut git = Command::new("git");
        git.current_dir(&self.top).env("GIT_OPTIONAL_LOCKS", "0");
        // A hook that starts us sets these for the outermost repository.
        git.env_remove("GIT_DIR")
            .env_remove("GIT_WORK_TREE")
            .env_remove("GIT_INDEX_FILE");
        git.args(SETTINGS.into_iter().flat_map(|setting| ["-c", setting]));
        git
    }

    fn ask(&self, arguments: &[&str]) -> Result<Vec<u8>, Problem> {
        output(self.git().args(arguments))
    }

    pub fn commit(&self, revision: &str) -> Result<String, Problem> {
        match self.ask(&[
            "rev-parse",
            "--verify",
            "--end-of-options",
            &format!("{revision}^{{commit}}"),
        ]) {
            Ok(commit) => Ok(String::from_utf8_lossy(commit.trim_ascii_end()).into_owned()),
            Err(_)
                if self
                    .ask(&["rev-parse", "--is-shallow-repository"])?
                    .starts_with(b"true") =>
            {
                Err(Problem::new(
                    format!("this clone is shallow, and does not have `{revision}`"),
                    "fetch it with `git fetch --depth=1 origin COMMIT`, or all history with `git fetch --unshallow`",
                ))
            }
            Err(_) => Err(Problem::new(
                format!("`{revision}` is no commit of this repository"),
                "name a commit, a tag or a branch such as `origin/main`, and fetch it first",
            )),
        }
    }

    /// Writes a commit's files into `folder`, with its submodules. Returns the tracked files that the
    /// working tree has otherwise, from its top.
    pub fn export(
        &self,
        commit: &str,
        folder: &Path,
        index: &Path,
    ) -> Result<Vec<PathBuf>, Problem> {
        let _ = fs::remove_file(index);
        let with_our_index =
            |arguments: &[&str]| output(self.git().env("GIT_INDEX_FILE", index).args(arguments));
        output(
            self.git()
                .env("GIT_INDEX_FILE", index)
                .arg("--work-tree")
                .arg(folder)
                .args(["read-tree", "--reset", "-u", commit]),
        )?;
        let edited = with_our_index(&[
            "diff",
            "--name-only",
            "-z",
            "--no-renames",
            "--no-ext-diff",
            "--ignore-submodules",
        ])?;
        let added = self.ask(&[
            "diff-index",
            "--cached",
            "--name-only",
            "-z",
            "--diff-filter=A",
            commit,
        ])?;
        let mut changed = Vec::from_iter(entries(&edited).chain(entries(&added)).map(path));
        for entry in entries(&with_our_index(&["ls-files", "--stage", "-z"])?) {
            // `160000 COMMIT 0<tab>PATH` is a submodule.
            let fields = Vec::from_iter(entry.splitn(4, u8::is_ascii_whitespace));
            if let [b"160000", commit, _, inside] = fields[..]
                && let (inside, commit) = (path(inside), String::from_utf8_lossy(commit))
                && self.top.join(&inside).join(".git").exists()
            {
                let submodule = Self {
                    top: self.top.join(&inside),
                };
                let commit = submodule
                    .commit(&commit)
                    .map_err(|problem| problem.within(&inside.to_string_lossy()))?;
                changed.extend(
                    submodule
                        .export(&commit, &folder.join(&inside), index)?
                        .iter()
                        .map(|file| inside.join(file)),
                );
            }
        }
        Ok(changed)
    }

    /// The files and whole folders that git ignores, and then those that it was never given.
    pub fn untracked(&self) -> Result<[Vec<PathBuf>; 2], Problem> {
        let list = |more: &[&str]| -> Result<_, Problem> {
            let list = self.ask(
                &[
                    &[
                        "ls-files",
                        "-z",
                        "--others",
                        "--directory",
                        "--exclude-standard",
                    ],
                    more,
                ]
                .concat(),
            )?;
            Ok(entries(&list)
                .map(|entry| path(entry.strip_suffix(b"/").unwrap_or(entry)))
                .collect())
        };
        Ok([list(&["--ignored"])?, list(&[])?])
    }
}
