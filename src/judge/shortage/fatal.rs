//! Whether a process failed because memory ran out, or only after it had.

use crate::{
    ledger::{Measurement, Shortage},
    model::{Incident, ProcessId, Site, text},
};

/// The shortage that a process which the runner started has failed of, if any.
pub fn fatal<'a>(
    measurement: &'a Measurement,
    origin: ProcessId,
    output: &str,
) -> Option<&'a Shortage> {
    let latest = measurement.shortages.latest.iter().rev();
    let mut own = latest.filter(|shortage| shortage.origin.is_none_or(|own| own == origin));
    let is_unsolved = |shortage: &&Shortage| {
        // A launcher's own exception says nothing about why its child failed.
        let is_own_output = shortage.refusal.process == Some(origin);
        !(shortage.is_recovered
            || is_own_output
                && is_another_exception(output, measurement.site(shortage.refusal.site)))
    };
    // On its way out, a program may still get a little memory.
    let last_words = last_line(output).to_lowercase();
    let ends_on_the_gpu = text::says_out_of_memory(&last_words)
        && ["cuda", "gpu"].iter().any(|word| last_words.contains(word));
    own.clone()
        .find(is_unsolved)
        .or(own.next().filter(|_| ends_on_the_gpu))
}

pub fn ended_the_run(measurement: &Measurement) -> bool {
    measurement.incidents.iter().any(|incident| {
        matches!(incident, Incident::Failed { process, output, .. }
            if fatal(measurement, *process, output).is_some())
    })
}

pub fn last_line(output: &str) -> &str {
    output.trim_end().lines().last().unwrap_or_default()
}

/// True if the output ends in a Python traceback that is neither about memory nor through the request's line.
fn is_another_exception(output: &str, request: Option<&Site>) -> bool {
    let name = last_line(output).split(':').next().unwrap_or_default();
    let is_traceback =
        output.contains("  File \"") && !name.is_empty() && !name.contains([' ', '=']);
    let frame = match request {
        Some(Site::Stack(stack)) => stack.blamed_frame(),
        _ => None,
    };
    let passes_through = frame.is_some_and(|frame| {
        output.contains(&format!("{}\", line {},", frame.file(), frame.line()))
    });
    is_traceback && !passes_through && !text::says_out_of_memory(output)
}
