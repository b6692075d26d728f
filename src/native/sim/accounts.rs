//! What each process holds on each GPU, shared between processes as one file each.
//!
//! A process keeps its file locked, and an unlocked file counts as holding nothing. The lock is
//! released however the process ends. A forked child keeps the lock, just as it keeps the real
//! driver's memory allocated.

use std::{
    ffi::{c_int, c_ulong},
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    os::{fd::AsRawFd, unix::fs::FileExt},
    path::PathBuf,
    time::{SystemTime, UNIX_EPOCH},
};

use crate::machine::{Fault, MACHINE};

const CLOSE_ON_EXEC: c_ulong = 0x5451;

unsafe extern "C" {
    fn ioctl(descriptor: c_int, request: c_ulong, ...) -> c_int;
}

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
        // The driver's memory changes only with an ioctl, which the shim relies on.
        // SAFETY: the request takes no argument, and sets a flag that the file has already.
        unsafe { ioctl(self.file.as_raw_fd(), CLOSE_ON_EXEC) };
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

impl Entry {
    fn of(name: &str, record: &[u8], gpu: usize) -> Option<Self> {
        let number =
            |index: usize| Some(u64::from_ne_bytes(*record.get(index * 8..)?.first_chunk()?));
        Some(Self {
            name: name.to_owned(),
            pid: name.split_once('-')?.0.parse().ok()?,
            held: number(gpu * 2)?,
            highest: number(gpu * 2 + 1).filter(|&highest| highest > 0)?,
        })
    }
}

/// A closed account is moved here and gets a line in the log, so that no one has to open it again.
const ENDED: &str = "ended";

fn log_of_ended() -> PathBuf {
    MACHINE.folder.join(ENDED).join("log")
}

fn move_to_log(name: &str, record: &[u8]) -> io::Result<()> {
    let highest =
        (0..MACHINE.gpus()).map(|gpu| Entry::of(name, record, gpu).map_or(0, |it| it.highest));
    let line = highest.fold(name.to_owned(), |line, bytes| format!("{line} {bytes}")) + "\n";
    fs::create_dir_all(MACHINE.folder.join(ENDED))?;
    let mut log = File::options()
        .append(true)
        .create(true)
        .open(log_of_ended())?;
    log.write_all(line.as_bytes())?;
    fs::rename(
        MACHINE.folder.join(name),
        MACHINE.folder.join(ENDED).join(name),
    )
}

/// The processes that have held memory on `gpu`, but for those in the log.
pub fn entries(gpu: usize) -> Vec<Entry> {
    let read = |entry: fs::DirEntry| {
        let (mut file, mut record) = (File::open(entry.path()).ok()?, Vec::new());
        let name = entry.file_name().into_string().ok()?;
        file.read_to_end(&mut record).ok()?;
        // An empty file may be so new that it is not locked yet.
        if record.is_empty() || file.try_lock_shared().is_err() {
            return Entry::of(&name, &record, gpu);
        }
        let _ = file.read_exact_at(&mut record, 0);
        let kept = move_to_log(&name, &record)
            .err()
            .and(Entry::of(&name, &record, gpu));
        kept.map(|entry| Entry { held: 0, ..entry })
    };
    let files = fs::read_dir(&MACHINE.folder)
        .into_iter()
        .flatten()
        .flatten();
    files.filter_map(read).collect()
}

/// The entries of the log after its first `offset` bytes, and the offset of its end.
pub fn ended(gpu: usize, offset: u64) -> (Vec<Entry>, u64) {
    let mut text = String::new();
    let _ = File::open(log_of_ended()).and_then(|mut log| {
        log.seek(SeekFrom::Start(offset))?;
        log.read_to_string(&mut text)
    });
    text.truncate(text.rfind('\n').map_or(0, |end| end + 1));
    let entry = |line: &str| {
        let mut words = line.split(' ');
        let name = words.next()?;
        Some(Entry {
            name: name.to_owned(),
            pid: name.split_once('-')?.0.parse().ok()?,
            held: 0,
            highest: words
                .nth(gpu)?
                .parse()
                .ok()
                .filter(|&highest| highest > 0)?,
        })
    };
    (
        text.lines().filter_map(entry).collect(),
        offset + text.len() as u64,
    )
}

pub fn free(gpu: usize) -> u64 {
    MACHINE
        .memory
        .saturating_sub(entries(gpu).iter().map(|entry| entry.held).sum())
}
