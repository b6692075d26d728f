//! An error for the user: what is wrong, and what to do about it.

use super::text;

#[derive(Debug, thiserror::Error)]
#[error("error: {}\n  help: {}", text::inert(.message), text::inert(.help))]
pub struct Problem {
    message: String,
    help: String,
}

impl Problem {
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            help: help.into(),
        }
    }
}
