//! A site as the few lines that a reader needs.

use crate::model::{Frame, Site, text::clipped};

/// The place to blame first: of a stack, the user's own innermost frame.
pub fn places(site: &Site) -> Vec<String> {
    let stack = match site {
        Site::Step(step) => return vec![format!("{}  {}", step.location, step.label)],
        Site::Stack(stack) => stack,
    };
    let (frames, Some(blamed)) = (&stack.0, stack.blamed()) else {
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
        Site::Stack(stack) => match stack.0.iter().find(|frame| frame.is_own())? {
            Frame::Source {
                file,
                line: line @ 1..,
                ..
            } => Some((file, *line as usize)),
            _ => None,
        },
    }
}

fn describe(frame: &Frame) -> String {
    match frame {
        _ if frame.is_thread_marker() => {
            "a native thread, while the main thread was at this line".to_owned()
        }
        Frame::Source {
            file,
            line,
            function,
            ..
        } => {
            let file = if frame.is_own() {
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

/// A library's path, without the folder that it is installed in.
fn within_package(path: &str) -> &str {
    let python = || Some(path.rsplit_once("-packages/")?.1);
    let rust = || Some(path.split_once("/registry/src/")?.1.split_once('/')?.1);
    python()
        .or_else(rust)
        .or_else(|| path.rsplit('/').next())
        .unwrap_or(path)
}
