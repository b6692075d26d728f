//! A site as the few lines that a reader needs.

use crate::recording::Site;

/// The place to blame first.
pub fn places(site: &Site) -> Vec<String> {
    match site {
        Site::Step(step) => vec![format!("{}  {}", step.location, step.label)],
        Site::Stack(frames) => frames.iter().map(ToString::to_string).collect(),
    }
}
