//! The options of a run: flags first, then `VRAMGATE_*` variables, then defaults.

use std::{
    env,
    path::{Path, PathBuf},
};

use clap::{Args, ValueEnum};

use crate::{
    outcome::Outcome,
    report::{Format, ReportFiles, annotations::Annotator},
    rig::Choice,
    scenario::CASES,
    snapshot::Policy,
    text,
};

#[derive(Debug, thiserror::Error)]
#[error("error: {}\n  help: {}", text::inert(.message), text::inert(.help))]
pub struct Usage {
    message: String,
    help: String,
}

impl Usage {
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            help: help.into(),
        }
    }
}

#[derive(Debug, Default, Args)]
pub struct RootFlag {
    /// The folder that holds `cases` and `snapshots` [env: VRAMGATE_ROOT]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

/// What every command that measures takes.
#[derive(Debug, Default, Args)]
pub struct MeasureFlags {
    #[command(flatten)]
    root: RootFlag,
    /// What supplies the devices [env: VRAMGATE_RIG] [default: auto]
    #[arg(long, value_name = "R")]
    rig: Option<Choice>,
    /// The label for GPU-dependent bounds, in place of the GPU's model [env: VRAMGATE_TESTBED]
    #[arg(long, value_name = "NAME")]
    testbed: Option<String>,
    /// Fail on skips and missing testbed bounds, and never assume the simulator; on under CI [env: VRAMGATE_STRICT]
    #[arg(long, overrides_with = "no_strict")]
    strict: bool,
    /// Do not be strict, even under CI [env: VRAMGATE_NO_STRICT]
    #[arg(long)]
    no_strict: bool,
    /// Write a JSON report [env: VRAMGATE_JSON]
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write a JUnit XML report [env: VRAMGATE_JUNIT]
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write Markdown for a pull request or a job summary [env: VRAMGATE_MARKDOWN]
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Write one self-contained HTML page [env: VRAMGATE_HTML]
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Save the events of each run as DIR/NAME.jsonl [env: VRAMGATE_RECORD]
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,
}

#[derive(Debug, Default, Args)]
pub struct RunFlags {
    /// Leave out scenarios whose name contains this [env: VRAMGATE_SKIP, with commas]
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    /// Record snapshots in place; checks still apply [env: VRAMGATE_UPDATE]
    #[arg(long)]
    update: bool,
    #[command(flatten)]
    measure: MeasureFlags,
}

#[derive(Debug)]
pub struct Options {
    pub root: PathBuf,
    pub rig: Choice,
    pub testbed: Option<String>,
    pub strict: bool,
    pub reports: ReportFiles,
    /// Under GitHub Actions.
    pub annotator: Option<Annotator>,
    pub record: Option<PathBuf>,
    pub skip: Vec<String>,
    pub policy: Policy,
}

/// CI systems set a variable to nothing where they mean to leave it out.
fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

fn variable(name: &str) -> Option<String> {
    path_variable(name).map(|value| value.to_string_lossy().into_owned())
}

fn switch(name: &str) -> Result<Option<bool>, Usage> {
    let read = |value: String| match value.to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(Usage::new(
            format!("{name} is `{value}`"),
            "set it to 1 or 0",
        )),
    };
    variable(name).map(read).transpose()
}

impl RootFlag {
    pub fn resolve(self) -> Result<PathBuf, Usage> {
        let package = || {
            path_variable("CARGO_MANIFEST_DIR")
                .filter(|package| !Path::new(CASES).is_dir() && package.join(CASES).is_dir())
        };
        let root = self
            .root
            .or_else(|| path_variable("VRAMGATE_ROOT"))
            .or_else(package)
            .unwrap_or_else(|| ".".into());
        let found = root.canonicalize().ok().filter(|root| root.is_dir());
        found.ok_or_else(|| {
            Usage::new(
                format!("the root `{}` is not a folder", root.display()),
                "name the folder that holds `cases`",
            )
        })
    }
}

fn rig_variable() -> Result<Option<Choice>, Usage> {
    let read = |value: String| {
        Choice::from_str(&value, true).map_err(|_| {
            Usage::new(
                format!("VRAMGATE_RIG is `{value}`"),
                text::suggest(&value, &["auto", "real", "folded", "sim"]),
            )
        })
    };
    variable("VRAMGATE_RIG").map(read).transpose()
}

fn policy(update: bool) -> Result<Policy, Usage> {
    if update || switch("VRAMGATE_UPDATE")? == Some(true) {
        return Ok(Policy::InPlace);
    }
    match variable("INSTA_UPDATE").as_deref() {
        Some("always" | "1" | "force") => Ok(Policy::InPlace),
        Some("no") => Ok(Policy::Never),
        None | Some("auto" | "new" | "unseen") => Ok(Policy::Pending),
        Some(value) => Err(Usage::new(
            format!("INSTA_UPDATE is `{value}`"),
            text::suggest(value, &["auto", "always", "new", "no"]),
        )),
    }
}

pub fn annotator(root: &Path) -> Result<Option<Annotator>, Usage> {
    let wanted = switch("VRAMGATE_ANNOTATIONS")?
        .unwrap_or(variable("GITHUB_ACTIONS").is_some_and(|value| value == "true"));
    Ok(wanted.then(|| Annotator::new(root, path_variable("GITHUB_WORKSPACE"))))
}

impl From<MeasureFlags> for RunFlags {
    fn from(measure: MeasureFlags) -> Self {
        Self {
            measure,
            ..Self::default()
        }
    }
}

impl RunFlags {
    pub fn resolve(self) -> Result<Options, Usage> {
        let Self {
            mut skip,
            update,
            measure: flags,
        } = self;
        let testbed = flags.testbed.or_else(|| variable("VRAMGATE_TESTBED"));
        let is_label = |name: &str| {
            (1..=64).contains(&name.len())
                && name
                    .chars()
                    .all(|c| c.is_alphanumeric() || "-_.+".contains(c))
        };
        if let Some(name) = testbed.as_deref().filter(|name| !is_label(name)) {
            return Err(Usage::new(
                format!("`{name}` cannot name a testbed"),
                "use up to 64 letters, digits and `-_.+`",
            ));
        }
        let strict = match (flags.strict, flags.no_strict) {
            (false, false) if switch("VRAMGATE_NO_STRICT")? == Some(true) => false,
            (false, false) => switch("VRAMGATE_STRICT")?
                .unwrap_or_else(|| switch("CI").map_or(true, |ci| ci == Some(true))),
            (strict, _) => strict,
        };
        if let Some(filters) = variable("VRAMGATE_SKIP").filter(|_| skip.is_empty()) {
            skip = filters
                .split(',')
                .map(str::trim)
                .filter(|filter| !filter.is_empty())
                .map(String::from)
                .collect();
        }
        let mut reports = ReportFiles::default();
        for (format, flag) in [
            (Format::Json, flags.json),
            (Format::Junit, flags.junit),
            (Format::Markdown, flags.markdown),
            (Format::Html, flags.html),
        ] {
            let variable = format!("VRAMGATE_{}", format.name().to_uppercase());
            if let Some(path) = flag.or_else(|| path_variable(&variable)) {
                reports.add(format, path)?;
            }
        }
        let root = flags.root.resolve()?;
        Ok(Options {
            annotator: annotator(&root)?,
            root,
            rig: flags
                .rig
                .map_or_else(rig_variable, |rig| Ok(Some(rig)))?
                .unwrap_or(Choice::Auto),
            testbed,
            strict,
            reports,
            record: flags.record.or_else(|| path_variable("VRAMGATE_RECORD")),
            skip,
            policy: policy(update)?,
        })
    }
}

/// With no filters, everything matches.
pub fn matches(filters: &[String], name: &str) -> bool {
    filters.is_empty() || filters.iter().any(|filter| name.contains(filter))
}

impl Options {
    pub fn annotations(&self, outcomes: &[Outcome]) -> String {
        self.annotator
            .iter()
            .map(|annotator| annotator.outcomes(outcomes))
            .collect()
    }

    pub fn skips(&self, name: &str) -> bool {
        self.skip.iter().any(|filter| name.contains(filter))
    }
}
