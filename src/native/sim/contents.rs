//! The bytes in a block. They take host memory only once they differ from each other, so filling a
//! simulated 20 GiB costs nothing.

use std::ops::Range;

pub struct Contents {
    length: usize,
    fill: u8,
    bytes: Option<Vec<u8>>,
}

impl Contents {
    pub fn new(length: usize) -> Self {
        Self {
            length,
            fill: 0,
            bytes: None,
        }
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// The value of every byte, if they are known to be the same.
    pub fn uniform(&self) -> Option<u8> {
        self.bytes.is_none().then_some(self.fill)
    }

    pub fn fill(&mut self, range: Range<usize>, value: u8) {
        if range.len() == self.length {
            (self.fill, self.bytes) = (value, None);
        } else if self.uniform() != Some(value) {
            self.bytes_mut()[range].fill(value);
        }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes
            .get_or_insert_with(|| vec![self.fill; self.length])
    }

    pub fn read(&self, range: Range<usize>, into: &mut [u8]) {
        match &self.bytes {
            Some(bytes) => into.copy_from_slice(&bytes[range]),
            None => into.fill(self.fill),
        }
    }
}
