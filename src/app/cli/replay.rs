//! `vramgate replay`.

use std::path::{Path, PathBuf};

use clap::Args;
use walkdir::{DirEntry, WalkDir};

use super::{Abort, Exit, load, run, saved::SavedRun, say, watch::UNSAVED};
use crate::{
    app::{
        judging::{self, Purpose, Snapshots},
        options::{self, JudgeFlags, Options},
        pytest::Session,
    },
    judge::{Finding, Outcome},
    model::{CheckKind, Problem, text},
    recording::{self, Origin, Reader},
    report::terminal,
    scenario::{self, Scenario},
    snapshot::Policy,
};

#[derive(Args)]
pub struct Arguments {
    /// Files that `--record` wrote, or folders of them
    #[arg(value_name = "RECORDING", required = true)]
    recordings: Vec<PathBuf>,
    /// Show the devices of scenarios that pass, too
    #[arg(long, short)]
    verbose: bool,
    /// Record snapshots in place; checks still apply [env: VRAMGATE_UPDATE]
    #[arg(long)]
    update: bool,
    #[command(flatten)]
    flags: JudgeFlags,
}

pub(super) fn replay(arguments: Arguments) -> Result<Exit, Abort> {
    let strictness = arguments.flags.chosen_strictness()?;
    let options = arguments.flags.resolve(arguments.update)?;
    options.reports.clear()?;
    // All are read first, so that a bad one stops the command before any verdict or snapshot.
    let (mut runs, mut cases) = (Vec::new(), None);
    for path in files(&arguments.recordings)? {
        runs.push((read(&path, &options.root, &mut cases)?, path));
    }
    let rigs = Vec::from_iter(
        runs.iter()
            .filter_map(|((run, _), _)| run.header.rig.clone()),
    );
    say(terminal::banner(&rigs, None));
    let mut outcomes = Vec::new();
    for ((run, purpose), path) in runs {
        let is_pytests = run
            .header
            .origin
            .as_ref()
            .is_some_and(|origin| origin.pytest)
            && run.header.not_run.is_none();
        let outcome = if is_pytests {
            judge_tests(&path, run, &options, strictness)?
        } else {
            judge(run, purpose, &options, strictness)
        };
        match purpose {
            _ if is_pytests => run::show(&outcome, arguments.verbose, false),
            Purpose::Watch => say(format!("\n{}", terminal::watched(&outcome))),
            _ => run::show(&outcome, arguments.verbose, outcomes.is_empty()),
        }
        outcomes.push(outcome);
    }
    run::finish(&outcomes, &options)
}

fn files(named: &[PathBuf]) -> Result<Vec<PathBuf>, Problem> {
    let mut files = Vec::new();
    for path in named {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let before = files.len();
        // Archives from macOS have a hidden `._NAME` beside each file.
        let is_visible = |entry: &DirEntry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        let entries = WalkDir::new(path)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_visible);
        for entry in entries {
            let entry = entry.map_err(|error| {
                Problem::new(text::with_cause(&error), "make the folder readable")
            })?;
            let (is_file, file) = (entry.file_type().is_file(), entry.into_path());
            if is_file
                && file
                    .extension()
                    .is_some_and(|ending| ending == recording::EXTENSION)
            {
                files.push(file);
            }
        }
        if files.len() == before {
            return Err(Problem::new(
                format!("there are no recordings in {}", path.display()),
                "name the folder that `--record` was given",
            ));
        }
    }
    Ok(files)
}

/// `cases` is loaded when first needed. A run of `watch` needs none, unless it was saved as a case.
fn read(
    path: &Path,
    root: &Path,
    cases: &mut Option<Vec<Scenario>>,
) -> Result<(SavedRun, Purpose), Abort> {
    let reader = Reader::open(path).map_err(Problem::from)?;
    let (header, recorded) = (&reader.header, reader.header.recorded_scenario());
    let refuse =
        |message: String, help: &str| Problem::new(format!("{}: {message}", path.display()), help);
    let testbed = header
        .origin
        .as_ref()
        .and_then(|origin| origin.testbed.as_deref());
    testbed.map(options::check_testbed).transpose()?;
    let was_watched = header
        .origin
        .as_ref()
        .map_or(header.scenario == UNSAVED, |origin| origin.watched);
    let is_unsaved = header
        .origin
        .as_ref()
        .is_some_and(|origin| origin.pytest || header.scenario == UNSAVED)
        || scenario::file_named(&header.scenario, root).is_none();
    if was_watched && is_unsaved {
        return Ok((SavedRun::read(reader, recorded, None)?, Purpose::Watch));
    }
    let cases = match cases {
        Some(cases) => cases,
        None => cases.insert(load(root)?),
    };
    let case = cases
        .iter()
        .find(|case| case.name == header.scenario)
        .ok_or_else(|| {
            let message = format!(
                "there is no scenario `{}` in {}",
                text::clipped(&header.scenario, 100),
                root.display()
            );
            refuse(
                message,
                "give `--root` the checkout that it was recorded from",
            )
        })?;
    let groups = |scenario: &Scenario| {
        Vec::from_iter(
            scenario
                .groups
                .iter()
                .map(|group| (group.name.clone(), group.count, group.has_steps())),
        )
    };
    if recorded.is_some_and(|recorded| groups(&recorded) != groups(case)) {
        let message = format!(
            "{} now has other processes than those that were recorded",
            case.file
        );
        return Err(refuse(
            message,
            "check out the commit that it was recorded at, or record it again",
        )
        .into());
    }
    Ok((
        SavedRun::read(reader, Some(case.clone()), None)?,
        Purpose::Gate,
    ))
}

/// Where the user has not chosen, the run's own testbed and strictness apply.
fn snapshots<'a>(
    origin: Option<&'a Origin>,
    options: &'a Options,
    strictness: Option<bool>,
) -> Snapshots<'a> {
    let ours = options.snapshots();
    Snapshots {
        testbed: ours
            .testbed
            .or(origin.and_then(|origin| origin.testbed.as_deref())),
        strict: strictness
            .or(origin.map(|origin| origin.strict))
            .unwrap_or(ours.strict),
        ..ours
    }
}

/// Tests are judged as their events come, so the file is read again now that it is known to be whole.
fn judge_tests(
    path: &Path,
    SavedRun {
        header, scenario, ..
    }: SavedRun,
    options: &Options,
    strictness: Option<bool>,
) -> Result<Outcome, Problem> {
    let rig = header
        .rig
        .as_ref()
        .expect("the reader has checked that a run has one");
    let session = Session::with_snapshots(
        &scenario,
        rig,
        &snapshots(header.origin.as_ref(), options, strictness),
    )?;
    let run = SavedRun::read(Reader::open(path)?, Some(scenario), Some(&session))?;
    Ok(session.conclude(&run.scenario, run.measurement).0)
}

fn judge(run: SavedRun, purpose: Purpose, options: &Options, strictness: Option<bool>) -> Outcome {
    let mut notes = Vec::from_iter(run.doubt());
    let SavedRun {
        header,
        mut scenario,
        measurement,
        ..
    } = run;
    let (Some(rig), None) = (&header.rig, &header.not_run) else {
        return Outcome::not_run(
            &scenario,
            header.rig,
            &header.not_run.expect("the reader has checked that"),
        );
    };
    let origin = header.origin.as_ref();
    let ours = snapshots(origin, options, strictness);
    let was_watched = origin.is_some_and(|origin| origin.watched);
    let earlier = header
        .recorded_scenario()
        .map(|recorded| recorded.unmasked_by(&scenario))
        .filter(|recorded| !was_watched && !recorded.runs_like(&scenario));
    let is_doubtful = earlier.is_some() || header.is_of_format_1();
    if let Some(earlier) = earlier {
        notes.push(format!("what {} runs has changed since this was recorded, so these are the earlier version's figures", scenario.file));
        // The run is judged by what it was told to do.
        scenario.timeout = earlier.timeout;
        for (group, earlier) in scenario
            .groups
            .iter_mut()
            .zip(earlier.groups)
            .filter(|(group, _)| group.has_steps())
        {
            group.home = earlier.home;
        }
    }
    let snapshots = Snapshots {
        policy: if is_doubtful {
            Policy::Never
        } else {
            ours.policy
        },
        ..ours
    };
    let mut outcome = judging::conclude(&scenario, rig, measurement, purpose, &snapshots);
    let is_about_snapshots = |finding: &Finding| finding.check == CheckKind::Snapshot;
    if is_doubtful
        && (ours.policy == Policy::InPlace || outcome.findings.iter().any(is_about_snapshots))
    {
        notes.push("no snapshot is taken from a recording that may not be of the present case; use `vramgate run`".to_owned());
    }
    outcome.notes.extend(notes);
    outcome
}
