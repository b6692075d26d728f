//! Marks and spans for a program that vramgate gates. Outside a run they do nothing.
//!
//! They do not wait for the GPU. If the run refuses a name, it says so and is inconclusive.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
};

fn send(line: &str) {
    let Some(socket) = env::var_os("VRAMGATE_MARK") else {
        return;
    };
    // A failure means that the run is over, and a check that needed this was inconclusive.
    let _ = UnixStream::connect(socket).and_then(|mut runner| {
        // A line break would make two messages of it.
        runner.write_all((line.replace('\n', "\\n") + "\n").as_bytes())?;
        BufReader::new(runner).read_line(&mut String::new())
    });
}

/// Has every device measured now, under this name.
pub fn mark(name: &str) {
    send(name);
}

/// Begins a span, which ends when the result is dropped.
pub fn span(name: &str) -> Span {
    send(&format!("begin {name}"));
    Span(format!("end {name}"))
}

/// A named stretch of the run, which checks refer to with `during`.
#[must_use = "the span ends when this is dropped, so bind it: `let _span = …`"]
#[derive(Debug)]
pub struct Span(String);

impl Drop for Span {
    fn drop(&mut self) {
        send(&self.0);
    }
}
