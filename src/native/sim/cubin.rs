//! Reads from a compiled module how large its kernels' parameters are. A launch does not say.

use std::{collections::HashMap, slice};

/// The bytes in each.
pub type Parameters = Vec<usize>;

const ELF_64: &[u8] = b"\x7fELF\x02";
const SECTION_HEADER_BYTES: usize = 64;
/// The section of this name and the kernel's lists facts about it.
const FACTS: &[u8] = b".nv.info.";
const WITH_LENGTH: u8 = 4;
const PARAMETER: u8 = 0x17;
const LARGE_PARAMETER: u8 = 0x45;

fn number(bytes: &[u8]) -> usize {
    bytes
        .iter()
        .rfold(0, |sum, &byte| sum << 8 | usize::from(byte))
}

/// By kernel. Empty for other kinds of image, such as PTX. `image` must be a whole module.
pub unsafe fn kernels(image: *const u8) -> HashMap<Vec<u8>, Parameters> {
    // SAFETY: the module's own headers say what it has where.
    let at = |offset: usize, length| unsafe { slice::from_raw_parts(image.add(offset), length) };
    if image.is_null() || (0..ELF_64.len()).any(|index| at(index, 1)[0] != ELF_64[index]) {
        return HashMap::new();
    }
    let [table, count, names] = [(0x28, 8), (0x3c, 2), (0x3e, 2)].map(|(o, n)| number(at(o, n)));
    let header = |index| at(table + index * SECTION_HEADER_BYTES, SECTION_HEADER_BYTES);
    let contents = |index| {
        at(
            number(&header(index)[0x18..0x20]),
            number(&header(index)[0x20..0x28]),
        )
    };
    let kernel = |index| {
        let mut name = contents(names)
            .get(number(&header(index)[..4])..)?
            .split(|&byte| byte == 0);
        Some((
            name.next()?.strip_prefix(FACTS)?.to_vec(),
            parameters(contents(index)),
        ))
    };
    (0..count).filter_map(kernel).collect()
}

fn parameters(mut facts: &[u8]) -> Parameters {
    let mut found = Vec::new();
    while let Some(([format, kind, length @ ..], rest)) = facts.split_first_chunk::<4>() {
        let length = if *format == WITH_LENGTH {
            number(length)
        } else {
            0
        };
        let Some((value, rest)) = rest.split_at_checked(length) else {
            break;
        };
        match (*kind, value.len()) {
            (PARAMETER, 12) => found.push((number(&value[4..6]), number(&value[8..]) >> 18)),
            (LARGE_PARAMETER, 12) => found.push((number(&value[4..6]), number(&value[8..10]))),
            _ => {}
        }
        facts = rest;
    }
    found.sort_unstable();
    found.into_iter().map(|(_, bytes)| bytes).collect()
}
