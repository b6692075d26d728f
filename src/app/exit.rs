//! The exit codes of `vramgate`.

use crate::{
    judge::{Finding, Kind, Outcome, Verdict},
    model::CheckKind,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Exit {
    Passed = 0,
    Failed = 1,
    BadInput = 2,
    NotMeasured = 3,
    /// What makes `git bisect run` pass over a commit.
    Untestable = 125,
}

impl Exit {
    /// A commit is guilty only if its memory is, and not if its program is broken.
    pub fn for_bisecting(self, outcomes: &[Outcome]) -> Self {
        let is_about_memory = |finding: &Finding| {
            finding.kind == Kind::Violation
                && !matches!(finding.check, CheckKind::Exit | CheckKind::Requires)
        };
        match self {
            Self::Passed => self,
            _ if outcomes
                .iter()
                .flat_map(|outcome| &outcome.findings)
                .any(is_about_memory) =>
            {
                Self::Failed
            }
            _ => Self::Untestable,
        }
    }

    pub fn of(outcomes: &[Outcome]) -> Self {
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
