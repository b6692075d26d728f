//! The parts of a run that have figures of their own.

use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Window {
    /// The whole run, with each figure at its highest. Users call it `peak`.
    Run,
    /// The moment at which a mark was sent.
    Mark(String),
    /// The spans of this name, with each figure at its highest. In a check the name is a pattern.
    Span(String),
}

impl Window {
    pub fn named(name: &str) -> Self {
        if name == Self::Run.name() {
            Self::Run
        } else {
            Self::Mark(name.to_owned())
        }
    }

    /// As scenarios, snapshots and reports spell it.
    pub fn name(&self) -> &str {
        match self {
            Self::Run => "peak",
            Self::Mark(name) | Self::Span(name) => name,
        }
    }

    /// ``at peak``, or ``at `warm` ``.
    pub fn at(&self) -> String {
        match self {
            Self::Run => "at peak".to_owned(),
            Self::Mark(name) => format!("at `{name}`"),
            Self::Span(name) => format!("during `{name}`"),
        }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
