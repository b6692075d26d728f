//! What is wrong with a scenario, where, and what to do about it.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use crate::model::{
    Location,
    text::{clipped, inert},
};

/// An error at a byte offset, which can be raised without the file's text. [`Source::explain`] adds
/// the line and column.
#[derive(Debug, Clone)]
pub struct Fault {
    pub offset: usize,
    pub message: String,
    pub help: String,
}

const LONGEST_LINE: usize = 4096;

pub type Parsed<T> = Result<T, Fault>;

pub struct Source<'a> {
    pub file: &'a str,
    pub text: &'a str,
    line_starts: Vec<usize>,
}

impl<'a> Source<'a> {
    pub fn new(file: &'a str, text: &'a str) -> Self {
        let breaks = text.match_indices('\n').map(|(offset, _)| offset + 1);
        Self {
            file,
            text,
            line_starts: [0].into_iter().chain(breaks).collect(),
        }
    }

    pub fn locate(&self, offset: usize) -> Location {
        let offset = self.text.floor_char_boundary(offset);
        let line = self.line_starts.partition_point(|&start| start <= offset);
        // On a huge line the column is in bytes: counting characters for each of its steps would
        // take quadratic time.
        let before = &self.text[self.line_starts[line - 1]..offset];
        let column = 1 + if before.len() > LONGEST_LINE {
            before.len()
        } else {
            before.chars().count()
        };
        Location {
            file: self.file.to_owned(),
            line,
            column,
        }
    }

    pub fn explain(&self, fault: Fault) -> Invalid {
        let location = self.locate(fault.offset);
        let line = self.text.lines().nth(location.line - 1).unwrap_or_default();
        Invalid {
            line: (line.len() <= LONGEST_LINE).then(|| line.to_owned()),
            is_located: true,
            location,
            message: fault.message,
            help: fault.help,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Invalid {
    pub location: Location,
    /// `false` where the file as a whole is at fault.
    is_located: bool,
    /// The text of that line, if it is short enough to show.
    line: Option<String>,
    pub message: String,
    pub help: String,
}

impl Invalid {
    pub fn file(file: &str, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            location: Location {
                file: file.to_owned(),
                line: 1,
                column: 1,
            },
            is_located: false,
            line: None,
            message: message.into(),
            help: help.into(),
        }
    }
}

/// The word that starts at a column.
fn word_at(line: &str, column: usize) -> std::ops::Range<usize> {
    let start = line
        .char_indices()
        .nth(column - 1)
        .map_or(line.len(), |(start, _)| start);
    let rest = &line[start..];
    start
        ..start
            + rest[..rest.find([':', ',', '}', ']', '#']).unwrap_or(rest.len())]
                .trim_end()
                .len()
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = inert(&self.location.file);
        let group =
            Group::with_title(Level::ERROR.primary_title(inert(&clipped(&self.message, 300))));
        let group = match &self.line {
            Some(line) => group.element(
                Snippet::source(line)
                    .line_start(self.location.line)
                    .path(file)
                    .annotation(AnnotationKind::Primary.span(word_at(line, self.location.column))),
            ),
            None if self.is_located => group.element(
                Origin::path(file)
                    .line(self.location.line)
                    .char_column(self.location.column),
            ),
            None => group.element(Origin::path(file)),
        };
        let group = group.element(Level::HELP.message(inert(&clipped(&self.help, 300))));
        let text = Renderer::plain().render(&[group]);
        text.lines()
            .try_for_each(|line| writeln!(f, "{}", inert(line)))
    }
}
