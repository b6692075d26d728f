//! The exit codes of `vramgate`.

use crate::judge::{Outcome, Verdict};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Exit {
    Passed = 0,
    Failed = 1,
    BadInput = 2,
    NotMeasured = 3,
}

impl Exit {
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
