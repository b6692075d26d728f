//! How ranks reach each other: by files in the simulator's folder, so that sending never waits.

use std::{
    fs,
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::Duration,
};

use crate::{python, values::Bytes};

const LONGEST_PAUSE: Duration = Duration::from_millis(5);

pub struct Message {
    pub contents: Vec<u8>,
    /// The parts that are uncomputed.
    pub gaps: Vec<Bytes>,
}

impl Message {
    /// The number of gaps, the ends of each, and the contents.
    fn encode(&self) -> Vec<u8> {
        let ends = self.gaps.iter().flat_map(|it| [it.start, it.end]);
        let words = [self.gaps.len()].into_iter().chain(ends);
        let mut bytes = Vec::from_iter(words.flat_map(usize::to_ne_bytes));
        bytes.extend(&self.contents);
        bytes
    }

    fn decode(mut bytes: Vec<u8>) -> Option<Self> {
        let mut words = bytes
            .as_chunks()
            .0
            .iter()
            .map(|&it| usize::from_ne_bytes(it));
        let gaps = (0..words.next()?).map(|_| Some(words.next()?..words.next()?));
        let gaps = Option::<Vec<_>>::from_iter(gaps)?;
        let contents = bytes.split_off((1 + 2 * gaps.len()) * size_of::<usize>());
        Some(Self { contents, gaps })
    }
}

/// Collectives are counted apart from sends, which only some ranks make.
#[derive(Clone, Copy, Debug)]
pub enum Channel {
    Collective,
    Direct,
}

/// One rank's end of a communicator.
pub struct Mail {
    pub name: String,
    pub rank: usize,
    /// By peer and channel, how many messages were sent and how many are expected.
    counts: Vec<[[AtomicU64; 2]; 2]>,
}

/// A message that may not have been sent yet.
pub struct Awaited(PathBuf);

impl Mail {
    pub fn new(name: String, rank: usize, ranks: usize) -> Self {
        let counts = (0..ranks).map(|_| Default::default()).collect();
        Self { name, rank, counts }
    }

    pub fn ranks(&self) -> usize {
        self.counts.len()
    }

    fn next_file(&self, channel: Channel, peer: usize, is_sent: bool) -> PathBuf {
        let number =
            self.counts[peer][channel as usize][usize::from(is_sent)].fetch_add(1, Relaxed);
        let (from, to) = if is_sent {
            (self.rank, peer)
        } else {
            (peer, self.rank)
        };
        let name = format!("{}-{channel:?}-{from}-{to}-{number}", self.name);
        python::folder().join("messages").join(name)
    }

    pub fn send(&self, channel: Channel, peer: usize, message: &Message) -> std::io::Result<()> {
        let file = self.next_file(channel, peer, true);
        let draft = file.with_extension("draft");
        fs::write(&draft, message.encode())?;
        fs::rename(draft, file)
    }

    pub fn expect(&self, channel: Channel, peer: usize) -> Awaited {
        Awaited(self.next_file(channel, peer, false))
    }
}

impl Awaited {
    /// As with NCCL, this never returns if the peer never sends.
    pub fn receive(self) -> Message {
        let mut pause = Duration::from_micros(50);
        loop {
            if let Some(message) = fs::read(&self.0).ok().and_then(Message::decode) {
                return message;
            }
            thread::sleep(pause);
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
