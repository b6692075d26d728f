//! A site as the few lines that a reader needs.

use crate::{
    recording::Site,
    stack,
    text::clipped,
    wire::{Frame, NATIVE_THREAD},
};

/// The place to blame first: of a stack, the user's own innermost frame.
pub fn places(site: &Site) -> Vec<String> {
    let frames = match site {
        Site::Step(step) => return vec![format!("{}  {}", step.location, step.label)],
        Site::Stack(frames) => frames,
    };
    let blamed = frames
        .iter()
        .position(stack::is_own)
        .or_else(|| frames.iter().position(|frame| !is_thread_marker(frame)));
    let Some(blamed) = blamed else {
        return Vec::new();
    };
    let callers = frames[blamed + 1..]
        .iter()
        .map(|frame| format!("called from {}", describe(frame)));
    let callees = frames[..blamed]
        .iter()
        .rev()
        .map(|frame| format!("via {}", describe(frame)));
    [describe(&frames[blamed])]
        .into_iter()
        .chain(callers)
        .chain(callees)
        .collect()
}

/// The user's own file and line, if the site has one.
pub fn own_line(site: &Site) -> Option<(&str, usize)> {
    match site {
        Site::Step(step) => Some((&step.location.file, step.location.line)),
        Site::Stack(frames) => match frames.iter().find(|frame| stack::is_own(frame))? {
            Frame::Source {
                file,
                line: line @ 1..,
                ..
            } => Some((file, *line as usize)),
            _ => None,
        },
    }
}

fn is_thread_marker(frame: &Frame) -> bool {
    matches!(frame, Frame::Source { file, .. } if file == NATIVE_THREAD)
}

fn describe(frame: &Frame) -> String {
    match frame {
        _ if is_thread_marker(frame) => {
            "a native thread, while the main thread was at this line".to_owned()
        }
        Frame::Source {
            file,
            line,
            function,
        } => {
            let file = if stack::is_own(frame) {
                file
            } else {
                within_package(file)
            };
            let line = if *line > 0 {
                format!(":{line}")
            } else {
                String::new()
            };
            format!("{file}{line}  in {}", clipped(function, 60))
        }
        Frame::Native { module, offset } => format!("{}+{offset:#x}", within_package(module)),
    }
}

/// Where a library is installed is of no interest.
fn within_package(path: &str) -> &str {
    let python = || Some(path.rsplit_once("-packages/")?.1);
    let rust = || Some(path.split_once("/registry/src/")?.1.split_once('/')?.1);
    python()
        .or_else(rust)
        .or_else(|| path.rsplit('/').next())
        .unwrap_or(path)
}
