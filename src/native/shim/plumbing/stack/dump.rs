//! Python's frames through the function behind `faulthandler`. It is slow, and serves the versions
//! whose frames we cannot walk.

use std::{
    ffi::{c_char, c_int},
    fs::File,
    io::{Read, Seek},
    os::fd::{AsRawFd, FromRawFd},
};

use crate::wire::Frame;

const CLOSE_ON_EXEC: u32 = 1;

unsafe extern "C" {
    fn memfd_create(name: *const c_char, flags: u32) -> c_int;
}

/// `dump` writes a traceback to the descriptor that it is given.
pub fn frames(dump: impl FnOnce(c_int)) -> Vec<Frame> {
    // SAFETY: the name is a C string, and the descriptor is new and ours.
    let mut file = match unsafe { memfd_create(c"vramgate".as_ptr(), CLOSE_ON_EXEC) } {
        ..0 => return Vec::new(),
        // SAFETY: as above.
        descriptor => unsafe { File::from_raw_fd(descriptor) },
    };
    dump(file.as_raw_fd());
    let mut text = String::new();
    let _ = file.rewind().and_then(|()| file.read_to_string(&mut text));
    text.lines().filter_map(parse_frame).collect()
}

/// Reads `  File "train.py", line 3 in main`.
fn parse_frame(line: &str) -> Option<Frame> {
    let (file, rest) = line.strip_prefix("  File \"")?.rsplit_once("\", line ")?;
    let (line, function) = rest.split_once(" in ")?;
    Some(Frame::Source {
        file: unescape(file),
        line: line.parse().unwrap_or(0),
        function: unescape(function),
    })
}

/// The dump writes what is not ASCII as `\xe9`, `\u4e2d` or `\U0001f600`.
fn unescape(text: &str) -> String {
    let mut pieces = text.split('\\');
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let escape = [('x', 2), ('u', 4), ('U', 8)]
            .into_iter()
            .find_map(|(letter, digits)| {
                let (code, rest) = piece.strip_prefix(letter)?.split_at_checked(digits)?;
                Some((char::from_u32(u32::from_str_radix(code, 16).ok()?)?, rest))
            });
        let (character, rest) = escape.unwrap_or(('\\', piece));
        result.push(character);
        result.push_str(rest);
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dumped_frame_gets_its_characters_back() {
        let frame =
            parse_frame(r#"  File "donn\xe9es\u4e2d\dir/a", line 1.py", line 12 in <module>"#);
        let (file, function) = (
            r#"données中\dir/a", line 1.py"#.to_owned(),
            "<module>".to_owned(),
        );
        assert_eq!(
            frame,
            Some(Frame::Source {
                file,
                line: 12,
                function
            })
        );
        assert_eq!(parse_frame("Stack (most recent call first):"), None);
    }
}
