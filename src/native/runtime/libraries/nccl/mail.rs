//! How ranks reach each other: by files in the simulator's folder, so that sending never waits.

use std::{
    fs,
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::Duration,
};

use crate::python;

const LONGEST_PAUSE: Duration = Duration::from_millis(5);

pub struct Message {
    pub contents: Vec<u8>,
    pub is_true: bool,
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
        fs::write(
            &draft,
            [&message.contents[..], &[message.is_true.into()]].concat(),
        )?;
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
            if let Ok(mut contents) = fs::read(&self.0) {
                let is_true = contents.pop() == Some(1);
                return Message { contents, is_true };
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
