//! `vramgate replay`.

use std::path::{Path, PathBuf};

use clap::Args;
use walkdir::WalkDir;

use super::{Abort, Exit, load, run, say};
use crate::{
    app::{
        judging::{self, Purpose, Snapshots},
        options::{self, JudgeFlags, Options},
    },
    judge::Outcome,
    ledger::{Ledger, Measurement},
    model::{Problem, text},
    recording::{self, Header, Reader, Wholeness},
    report::terminal,
    scenario::Scenario,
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

/// A recording that has been read to its end.
struct SavedRun {
    header: Header,
    scenario: Scenario,
    measurement: Measurement,
    wholeness: Wholeness,
}

pub(super) fn replay(arguments: Arguments) -> Result<Exit, Abort> {
    let strictness = arguments.flags.chosen_strictness()?;
    let options = arguments.flags.resolve(arguments.update)?;
    options.reports.clear()?;
    // All are read first, so that a bad one stops the command before any verdict or snapshot.
    let (mut runs, mut cases) = (Vec::new(), None);
    for path in files(&arguments.recordings)? {
        runs.push(read(&path, &options.root, &mut cases)?);
    }
    let rigs = Vec::from_iter(runs.iter().map(|run| run.header.rig.clone()));
    say(terminal::banner(&rigs, None));
    let mut outcomes = Vec::new();
    for run in runs {
        let purpose = purpose(&run.header);
        let outcome = judge(run, &options, strictness);
        match purpose {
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
        for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
            let file = entry
                .map_err(|error| Problem::new(error.to_string(), "make the folder readable"))?
                .into_path();
            if file.is_file()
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

fn purpose(header: &Header) -> Purpose {
    match &header.origin {
        Some(origin) if origin.watched => Purpose::Watch,
        _ => Purpose::Gate,
    }
}

/// `cases` is loaded when first needed: a recording of `watch` needs none.
fn read(path: &Path, root: &Path, cases: &mut Option<Vec<Scenario>>) -> Result<SavedRun, Abort> {
    let reader = Reader::open(path).map_err(Problem::from)?;
    let header = reader.header.clone();
    let refuse =
        |message: String, help: &str| Problem::new(format!("{}: {message}", path.display()), help);
    let recorded = header.recorded_scenario();
    let scenario = match &recorded {
        Some(recorded) if purpose(&header) == Purpose::Watch => recorded.clone(),
        _ => case_for(&header, root, cases)?.ok_or_else(|| {
            let message = format!(
                "there is no scenario `{}` in {}",
                text::clipped(&header.scenario, 100),
                root.display()
            );
            refuse(
                message,
                "give `--root` the checkout that it was recorded from",
            )
        })?,
    };
    let groups = |scenario: &Scenario| {
        Vec::from_iter(
            scenario
                .groups
                .iter()
                .map(|group| (group.name.clone(), group.count, group.has_steps())),
        )
    };
    if recorded.is_some_and(|recorded| groups(&recorded) != groups(&scenario)) {
        let message = format!(
            "{} now has other processes than those that were recorded",
            scenario.file
        );
        return Err(refuse(
            message,
            "check out the commit that it was recorded at, or record it again",
        )
        .into());
    }
    let mut ledger = Ledger::new(header.rig.layout());
    let wholeness = reader
        .read(Some(&scenario), &mut |event| ledger.apply(event))
        .map_err(Problem::from)?;
    let testbed = header
        .origin
        .as_ref()
        .and_then(|origin| origin.testbed.as_deref());
    testbed.map(options::check_testbed).transpose()?;
    Ok(SavedRun {
        header,
        scenario,
        measurement: ledger.finish(),
        wholeness,
    })
}

fn case_for(
    header: &Header,
    root: &Path,
    cases: &mut Option<Vec<Scenario>>,
) -> Result<Option<Scenario>, Abort> {
    let cases = match cases {
        Some(cases) => cases,
        None => cases.insert(load(root)?),
    };
    Ok(cases
        .iter()
        .find(|case| case.name == header.scenario)
        .cloned())
}

/// Where the user has not chosen, the run's own testbed and strictness apply.
fn judge(run: SavedRun, options: &Options, strictness: Option<bool>) -> Outcome {
    let SavedRun {
        header,
        scenario,
        measurement,
        wholeness,
    } = run;
    let (origin, ours) = (header.origin.as_ref(), options.snapshots());
    let is_outdated = header
        .recorded_scenario()
        .is_some_and(|recorded| !recorded.runs_like(&scenario));
    let snapshots = Snapshots {
        testbed: ours
            .testbed
            .or(origin.and_then(|origin| origin.testbed.as_deref())),
        strict: strictness
            .or(origin.map(|origin| origin.strict))
            .unwrap_or(ours.strict),
        policy: if is_outdated {
            Policy::Never
        } else {
            ours.policy
        },
        ..ours
    };
    let mut outcome = judging::conclude(
        &scenario,
        &header.rig,
        measurement,
        purpose(&header),
        &snapshots,
    );
    if is_outdated {
        outcome.notes.push(format!(
            "what {} runs has changed since this was recorded: these are the earlier version's figures, and no snapshot is taken from them",
            scenario.file
        ));
    }
    if wholeness == Wholeness::Likely {
        outcome.notes.push("a format 1 recording has no closing line, so a cut between two of its processes would go unnoticed".to_owned());
    }
    outcome
}
