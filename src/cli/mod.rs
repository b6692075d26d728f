//! The `vramgate` command.

mod accept;
mod check;
mod mark;
mod run;
mod watch;

use std::{
    fmt::Display,
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{Parser, Subcommand};

use crate::{
    interrupt::Interrupted,
    options::{RootFlag, RunFlags, Usage},
    outcome::{Outcome, Verdict},
    report::terminal,
    scenario::{self, Scenario},
    worker,
};

/// A regression test suite and CI gate for GPU memory behaviour
#[derive(Parser)]
#[command(
    name = "vramgate",
    version,
    after_help = "Exit codes: 0 passed, 1 a check failed, 2 bad usage or a bad scenario, 3 could not measure or nothing ran"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run scenarios, apply their checks and compare them with their snapshots
    Run {
        /// Run only scenarios whose name contains one of these
        #[arg(value_name = "FILTER")]
        filters: Vec<String>,
        /// Show the devices of scenarios that pass, too
        #[arg(long, short)]
        verbose: bool,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Measure a command without a scenario, and say what its GPU memory consists of
    Watch(watch::Arguments),
    /// From inside a program under test: have every device measured now
    Mark {
        /// What checks and snapshots call this point
        name: String,
    },
    /// Validate scenarios and snapshots without running anything
    Check {
        #[command(flatten)]
        root: RootFlag,
    },
    /// Take pending snapshots; needs no GPU
    Accept {
        /// Take only snapshots whose name contains one of these
        #[arg(value_name = "FILTER")]
        filters: Vec<String>,
        /// Take them from this folder, such as an artifact from CI
        #[arg(long, value_name = "DIR")]
        from: Option<PathBuf>,
        #[command(flatten)]
        root: RootFlag,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Exit {
    Passed = 0,
    Failed = 1,
    BadInput = 2,
    NotMeasured = 3,
}

impl Exit {
    fn of(outcomes: &[Outcome]) -> Self {
        let any = |verdict| outcomes.iter().any(|outcome| outcome.verdict() == verdict);
        if any(Verdict::Failed) {
            Self::Failed
        } else if any(Verdict::Inconclusive) || !any(Verdict::Passed) {
            Self::NotMeasured
        } else {
            Self::Passed
        }
    }
}

/// Why a command ends early.
enum Abort {
    With(Exit, String),
    Interrupted(Interrupted),
}

impl From<Usage> for Abort {
    fn from(usage: Usage) -> Self {
        Self::With(Exit::BadInput, usage.to_string())
    }
}

impl From<Interrupted> for Abort {
    fn from(interrupted: Interrupted) -> Self {
        Self::Interrupted(interrupted)
    }
}

pub fn main() -> ExitCode {
    worker::take_over_if_asked();
    ExitCode::from(run_command())
}

pub fn run_command() -> u8 {
    let result = match Cli::parse().command {
        Command::Run {
            filters,
            verbose,
            flags,
        } => run::run(&filters, verbose, flags),
        Command::Watch(arguments) => watch::watch(arguments),
        Command::Mark { name } => mark::mark(&name),
        Command::Check { root } => check::check(root),
        Command::Accept {
            filters,
            from,
            root,
        } => accept::accept(&filters, from, root),
    };
    let exit = result.unwrap_or_else(|abort| match abort {
        Abort::With(exit, message) => {
            complain(format!("{message}\n"));
            exit
        }
        Abort::Interrupted(interrupted) => interrupted.exit(),
    });
    exit as u8
}

/// A reader that has gone away, as `head` does, must not change the exit code.
fn say(text: impl Display) {
    let _ = write!(anstream::stdout(), "{text}");
}

fn complain(text: impl Display) {
    let _ = write!(anstream::stderr(), "{text}");
}

fn load(root: &Path) -> Result<Vec<Scenario>, Abort> {
    match scenario::load_all(root) {
        Err(faults) => Err(Abort::With(Exit::BadInput, terminal::invalid(&faults))),
        Ok(scenarios) if scenarios.is_empty() => Err(Abort::With(
            Exit::NotMeasured,
            terminal::no_scenarios(root).to_string(),
        )),
        Ok(scenarios) => Ok(scenarios),
    }
}

fn unreadable(folder: &Path, error: &std::io::Error) -> Usage {
    Usage::new(
        format!("cannot read {}: {error}", folder.display()),
        "make it readable",
    )
}
