//! An error for the user: what is wrong, and what to do about it.

use super::text;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{}", self.labelled("error"))]
pub struct Problem {
    message: String,
    help: String,
}

impl Problem {
    pub fn labelled(&self, label: &str) -> String {
        format!(
            "{label}: {}\n  help: {}",
            text::inert(&self.message),
            text::inert(&self.help)
        )
    }

    /// Says where it is.
    pub fn within(self, place: &str) -> Self {
        Self {
            message: format!("{place}: {}", self.message),
            ..self
        }
    }

    pub fn into_parts(self) -> (String, String) {
        (self.message, self.help)
    }

    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            help: help.into(),
        }
    }
}
