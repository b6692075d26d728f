//! Snapshot files: which ones a scenario has, and when they are written.

mod file;
mod folder;

use std::{fs, io, path::Path};

pub use file::Unreadable;
#[cfg(fuzzing)]
pub use file::{read, render};
pub use folder::{Stored, accept, stored, tell_insta};

use crate::{
    judge::bounds::{self, Bound, Change},
    ledger::Measurement,
    rig::{RigInfo, RigKind},
    scenario::{Figure, Scenario},
};

pub const SNAPSHOTS: &str = "snapshots";

/// What to do with figures that are new or have changed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Policy {
    Pending,
    InPlace,
    Never,
}

#[derive(Debug)]
pub enum Status {
    Matches,
    /// The figures hold, but the printed bounds no longer follow from the scenario's tolerance.
    OtherTolerance,
    Missing,
    Unreadable(Unreadable),
    Differs(Vec<Change>),
}

#[derive(Debug, PartialEq)]
pub enum Written {
    Nothing,
    Pending,
    InPlace,
    Failed(String),
}

#[derive(Debug)]
pub struct Review {
    /// From the root.
    pub file: String,
    pub for_testbed: bool,
    pub status: Status,
    pub written: Written,
    /// Both drivers, where the recorded one is not the present one.
    pub other_driver: Option<String>,
    /// What the file held before this run.
    pub recorded: Vec<Bound>,
}

pub struct Reviewer<'a> {
    pub root: &'a Path,
    pub scenario: &'a Scenario,
    pub measurement: &'a Measurement,
    pub policy: Policy,
}

impl Reviewer<'_> {
    /// Compares a complete run with each of its snapshots, and writes what the policy asks for.
    pub fn review(&self, rig: &RigInfo, testbed: Option<&str>) -> Vec<Review> {
        let name = &self.scenario.name;
        let mut reviews = Vec::new();
        // What a program allocates depends on the GPU too.
        let mut on_testbed = &Figure::ALL[..];
        if !self.scenario.has_programs() {
            reviews.push(self.review_file(name, &[Figure::Contexts, Figure::Allocated], None));
            on_testbed = &[Figure::Used, Figure::Context];
        }
        if rig.kind != RigKind::Sim {
            let testbed = testbed.map_or_else(|| rig.testbed(), String::from);
            reviews.push(self.review_file(
                &format!("{name}@{testbed}"),
                on_testbed,
                Some(rig.hardware()),
            ));
        }
        reviews
    }

    fn review_file(&self, stem: &str, figures: &[Figure], hardware: Option<String>) -> Review {
        let name = format!("{SNAPSHOTS}/{stem}.snap");
        let (path, pending) = (self.root.join(&name), self.root.join(format!("{name}.new")));
        let tolerance = self.scenario.tolerance;
        let mut facts = bounds::facts(self.scenario, self.measurement, figures);
        let (mut other_driver, mut before) = (None, Vec::new());
        let status = match path.exists().then(|| file::read(&path)) {
            None => Status::Missing,
            Some(Err(error)) => Status::Unreadable(error),
            Some(Ok(recorded)) => {
                if let (Some(then), Some(now)) = (&recorded.hardware, &hardware) {
                    other_driver =
                        (then != now).then(|| format!("recorded on {then}; this is {now}"));
                }
                before = bounds::with_bounds(&recorded.facts, tolerance);
                let comparison = bounds::compare(&recorded.facts, &facts, tolerance);
                facts = comparison.merged;
                match comparison.changes {
                    changes if !changes.is_empty() => Status::Differs(changes),
                    _ if recorded.bounds != bounds::bounds(&recorded.facts, tolerance) => {
                        Status::OtherTolerance
                    }
                    _ => Status::Matches,
                }
            }
        };
        let text = || file::render(&self.scenario.file, hardware.as_deref(), &facts, tolerance);
        let written = match (&status, self.policy) {
            (_, Policy::Never) | (Status::Unreadable(Unreadable { is_newer: true, .. }), _) => {
                Ok(Written::Nothing)
            }
            (Status::Matches, _) => remove_stale(&pending).map(|()| Written::Nothing),
            (_, Policy::Pending) => {
                write_atomically(&pending, text().as_bytes()).map(|()| Written::Pending)
            }
            (_, Policy::InPlace) => write_atomically(&path, text().as_bytes())
                .and_then(|()| remove_stale(&pending))
                .map(|()| Written::InPlace),
        };
        let written = written.unwrap_or_else(|error| Written::Failed(format!("{name}: {error}")));
        Review {
            file: name,
            for_testbed: hardware.is_some(),
            status,
            written,
            other_driver,
            recorded: before,
        }
    }
}

/// A pending file from an earlier run must not be accepted by mistake.
fn remove_stale(pending: &Path) -> io::Result<()> {
    if pending.exists() {
        fs::remove_file(pending)
    } else {
        Ok(())
    }
}

/// A reader sees the old file or the new, even if we are killed half way.
pub fn write_atomically(path: &Path, contents: &[u8]) -> io::Result<()> {
    use std::{io::Write, os::unix::fs::PermissionsExt};

    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    file.write_all(contents)?;
    // Some file systems say only now that they are full.
    file.as_file().sync_data()?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        ledger::tests::{Script, alloc, open},
        scenario,
    };

    #[test]
    fn any_figures_survive_the_file_and_a_run_within_bounds_rewrites_nothing() {
        let mut random = fastrand::Rng::with_seed(13);
        let scenario = scenario::from_text("devices: 3\nprocesses: {p: {run: [a]}}")
            .unwrap()
            .remove(0);
        for _ in 0..50 {
            let sizes: Vec<u64> = (0..3).map(|_| 2 * random.u64(1..40_000)).collect();
            let mark = String::from_iter(
                (0..4).map(|_| *random.choice(&['a', ':', '-', '/', 'é', '=']).unwrap()),
            );
            let root = tempfile::tempdir().unwrap();
            let review = |extra: u64| {
                let mut script = Script::new(3, false);
                script.begin(None, None);
                let mut reading = [0; 3];
                for (device, size) in sizes.iter().enumerate() {
                    let (id, size) = (device as u64, size + extra * u64::from(device == 0));
                    reading[device] = 500;
                    script.call(0, open(id, device), &reading);
                    reading[device] += size;
                    script.call(0, alloc(id, id, device, size), &reading);
                }
                script.mark(0, &mark);
                let measurement = &script.finish();
                let reviewer = Reviewer {
                    root: root.path(),
                    scenario: &scenario,
                    measurement,
                    policy: Policy::InPlace,
                };
                let review = reviewer.review_file("a", &Figure::ALL, Some("a \"GPU\": 1".into()));
                let path = root.path().join(&review.file);
                (
                    review.written,
                    fs::read(&path).unwrap(),
                    file::read(&path).unwrap().facts,
                    bounds::facts(&scenario, measurement, &Figure::ALL),
                )
            };
            let (_, bytes, stored, measured) = review(0);
            assert_eq!(stored, measured);
            let (written, after, ..) = review(2 * random.u64(..3));
            assert_eq!((written, after), (Written::Nothing, bytes));
            assert_eq!(review(1000).0, Written::InPlace);
        }
    }
}
