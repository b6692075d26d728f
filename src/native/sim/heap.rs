//! How the driver turns allocations into pages. Each context has a heap of its own.

use std::collections::{BTreeMap, HashMap};

use crate::machine::MIB;

pub const PAGE: u64 = 2 * MIB;
const ALIGNMENT: u64 = 512;

#[derive(Default)]
pub struct Heap {
    /// The size of each block that has whole pages to itself.
    large: HashMap<u64, u64>,
    large_bytes: u64,
    /// Pages that small blocks share. Each maps an offset to the block there and its length.
    shared: Vec<BTreeMap<u64, (u64, u64)>>,
}

impl Heap {
    pub fn bytes(&self) -> u64 {
        self.large_bytes + self.shared.len() as u64 * PAGE
    }

    pub fn insert(&mut self, block: u64, bytes: u64) {
        if bytes >= PAGE {
            self.large.insert(block, bytes.next_multiple_of(PAGE));
            self.large_bytes += bytes.next_multiple_of(PAGE);
            return;
        }
        let length = bytes.next_multiple_of(ALIGNMENT);
        for page in &mut self.shared {
            if let Some(offset) = first_gap(page, length) {
                page.insert(offset, (block, length));
                return;
            }
        }
        self.shared.push(BTreeMap::from([(0, (block, length))]));
    }

    pub fn remove(&mut self, block: u64) {
        if let Some(bytes) = self.large.remove(&block) {
            self.large_bytes -= bytes;
        } else {
            for page in &mut self.shared {
                page.retain(|_, (other, _)| *other != block);
            }
            self.shared.retain(|page| !page.is_empty());
        }
    }
}

fn first_gap(page: &BTreeMap<u64, (u64, u64)>, length: u64) -> Option<u64> {
    let mut start = 0;
    for (&offset, &(_, taken)) in page {
        if offset - start >= length {
            break;
        }
        start = offset + taken;
    }
    (start + length <= PAGE).then_some(start)
}
