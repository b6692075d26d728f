//! A pending file: the snapshot as it would be, with a list in its header of the lines that it replaces.
//!
//! insta ignores the list, and leaves it out of what `cargo insta accept` writes.

use std::{fmt::Write, path::Path};

use super::{
    edit::{Edit, Lines, Replaced},
    file::{damaged, read_text},
};
use crate::judge::baseline::Unreadable;

const LIST: &str = "replaces:";
/// Each is followed by JSON: a line's name, and its old text or `null`.
const ITEM: &str = "  - ";

pub fn render(snapshot: &str, replaced: &Replaced) -> String {
    let mut list = format!("\n{LIST}\n");
    for (name, text) in replaced {
        let _ = writeln!(list, "{ITEM}{}", serde_json::json!([name, text]));
    }
    snapshot.replacen("\n---\n", &(list + "---\n"), 1)
}

/// `None` if the header has no list.
pub fn replaced(path: &Path) -> Result<Option<Replaced>, Unreadable> {
    let (text, header_end) = read_text(path)?;
    let mut header = text.lines().zip(1..header_end);
    if !header.any(|(line, _)| line.trim_end() == LIST) {
        return Ok(None);
    }
    let item = |(line, number): (&str, usize)| {
        line.strip_prefix(ITEM)
            .and_then(|json| serde_json::from_str(json).ok())
            .ok_or_else(|| damaged(number, "this is not a name and the line that it replaces"))
    };
    header.map(item).collect::<Result<_, _>>().map(Some)
}

/// What the file at `path`, which has the lines `proposed`, would change in `snapshot`.
pub fn edit(
    path: &Path,
    proposed: Lines,
    (snapshot, accepted): (&Path, &Lines),
) -> Result<Edit, Unreadable> {
    let time = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    Ok(match replaced(path)? {
        Some(replaced) => Edit { proposed, replaced },
        // With no list, only its age shows whether its run saw the snapshot as it is now.
        None if time(path) > time(snapshot) => Edit::between(accepted, proposed),
        None => Edit::between(&Lines::default(), proposed),
    })
}
