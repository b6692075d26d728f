//! What each process holds on each GPU, shared between processes as one file each.
//!
//! A process keeps its file locked, and an unlocked file counts as holding nothing. The lock is
//! released however the process ends. A forked child keeps the lock, just as it keeps the real
//! driver's memory allocated.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::FileExt,
    time::{SystemTime, UNIX_EPOCH},
};

use crate::machine::{Fault, MACHINE};

pub struct Account {
    file: File,
    highest: Vec<u64>,
}

impl Account {
    pub fn create() -> io::Result<Self> {
        fs::create_dir_all(&MACHINE.folder)?;
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let thread = fs::read_link("/proc/thread-self")
            .ok()
            .filter(|_| MACHINE.fault == Some(Fault::ThreadIds));
        let id = thread.and_then(|path| path.file_name()?.to_str()?.parse().ok());
        let name = format!("{}-{}", id.unwrap_or(std::process::id()), now.as_nanos());
        let file = File::create_new(MACHINE.folder.join(name))?;
        file.lock()?;
        Ok(Self {
            file,
            highest: vec![0; MACHINE.gpus()],
        })
    }

    pub fn publish(&mut self, held: &[u64]) -> io::Result<()> {
        let mut record = Vec::new();
        for (held, highest) in held.iter().zip(&mut self.highest) {
            *highest = (*highest).max(*held);
            record.extend(held.to_ne_bytes());
            record.extend(highest.to_ne_bytes());
        }
        self.file.write_all_at(&record, 0)
    }
}

pub struct Entry {
    /// The account's file name. Unlike the process id, it is never reused.
    pub name: String,
    pub pid: u32,
    pub held: u64,
    pub highest: u64,
}

/// Every process that has ever held memory on `gpu`.
pub fn entries(gpu: usize) -> Vec<Entry> {
    let read = |entry: fs::DirEntry| {
        let mut file = File::open(entry.path()).ok()?;
        let mut record = Vec::new();
        file.read_to_end(&mut record).ok()?;
        let number =
            |index: usize| Some(u64::from_ne_bytes(*record.get(index * 8..)?.first_chunk()?));
        let (held, highest) = (number(gpu * 2)?, number(gpu * 2 + 1)?);
        let name = entry.file_name().into_string().ok()?;
        let pid = name.split_once('-')?.0.parse().ok()?;
        let held = if file.try_lock_shared().is_ok() {
            0
        } else {
            held
        };
        (highest > 0).then_some(Entry {
            name,
            pid,
            held,
            highest,
        })
    };
    let files = fs::read_dir(&MACHINE.folder)
        .into_iter()
        .flatten()
        .flatten();
    files.filter_map(read).collect()
}

pub fn free(gpu: usize) -> u64 {
    MACHINE
        .memory
        .saturating_sub(entries(gpu).iter().map(|entry| entry.held).sum())
}
