//! Tells which of some files are opened, where the run's calls cannot be intercepted. It cannot
//! tell by whom.

use std::{collections::HashMap, io, iter, mem::MaybeUninit, os::fd::OwnedFd, path::PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

pub struct Openings {
    events: OwnedFd,
    watched: HashMap<i32, PathBuf>,
}

impl Openings {
    pub fn of(files: impl Iterator<Item = PathBuf>) -> io::Result<Self> {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let flags = WatchFlags::OPEN | WatchFlags::DONT_FOLLOW | WatchFlags::ONESHOT;
        let watch = |file| Ok((inotify::add_watch(&events, &file, flags)?, file));
        let watched = files.filter(|file| file.is_file()).map(watch);
        let watched = watched.collect::<io::Result<_>>()?;
        Ok(Self { events, watched })
    }

    pub fn so_far(&self) -> Vec<PathBuf> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.events, &mut buffer);
        iter::from_fn(|| reader.next().ok().map(|event| (event.wd(), event.events())))
            .filter(|(_, kind)| kind.contains(ReadFlags::OPEN))
            .filter_map(|(watch, _)| self.watched.get(&watch).cloned())
            .collect()
    }
}
