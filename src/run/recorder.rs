//! Numbers processes and sites, and feeds each event to the ledger and, if asked, to a file.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    time::Instant,
};

use serde::Serialize;

use super::Job;
use crate::{
    ledger::{Ledger, Measurement},
    recording::{Event, FORMAT, Header, ProcessId, Site, SiteId},
    rig::Unavailable,
};

/// Keeps a program with ever new stacks from filling our memory. Later ones go unnamed.
const MAX_SITES: usize = 4096;
const CLOCK_MICROSECONDS: u64 = 250;

pub struct Recorder {
    ledger: Ledger,
    file: Option<(PathBuf, io::Result<BufWriter<File>>)>,
    sites: HashMap<Site, SiteId>,
    processes: usize,
    pub ran_out_of_memory: bool,
    start: Instant,
    /// The last `Time`.
    time: u64,
}

fn create(path: &Path) -> io::Result<BufWriter<File>> {
    path.parent().map(fs::create_dir_all).transpose()?;
    File::create(path).map(BufWriter::new)
}

impl Recorder {
    pub fn new(job: &Job) -> Self {
        let file = job
            .recording
            .as_ref()
            .map(|path| (path.clone(), create(path)));
        let mut recorder = Self {
            ledger: Ledger::new(job.rig.info.layout()),
            file,
            sites: HashMap::new(),
            processes: 0,
            ran_out_of_memory: false,
            start: Instant::now(),
            time: 0,
        };
        recorder.save(&Header {
            format: FORMAT,
            scenario: job.scenario.name.clone(),
            rig: job.rig.info.clone(),
        });
        recorder
    }

    fn save(&mut self, line: &impl Serialize) {
        if let Some((_, result)) = &mut self.file
            && let Ok(file) = result
            && let Err(error) = serde_json::to_writer(&mut *file, line)
                .map_err(io::Error::from)
                .and_then(|()| writeln!(file))
        {
            *result = Err(error);
        }
    }

    fn tell_time(&mut self) {
        let now = self.start.elapsed().as_micros() as u64;
        if now - self.time >= CLOCK_MICROSECONDS {
            self.time = now;
            self.save(&Event::Time(now));
            self.ledger.apply(Event::Time(now));
        }
    }

    pub fn record(&mut self, event: Event) {
        self.tell_time();
        self.save(&event);
        self.processes += usize::from(matches!(event, Event::Began { .. }));
        self.ran_out_of_memory |= matches!(event, Event::OutOfMemory { .. });
        self.ledger.apply(event);
    }

    /// The id that the next `Began` will have.
    pub fn next_process(&self) -> ProcessId {
        self.processes
    }

    pub fn site(&mut self, site: Site) -> Option<SiteId> {
        let id = self.sites.len();
        if let Some(known) = self.sites.get(&site) {
            return Some(*known);
        }
        if id >= MAX_SITES && matches!(site, Site::Stack(_)) {
            return None;
        }
        self.record(Event::Site(site.clone()));
        self.sites.insert(site, id);
        Some(id)
    }

    pub fn finish(mut self) -> Result<Measurement, Unavailable> {
        self.tell_time();
        if let Some((path, file)) = self.file
            && let Err(error) = file.and_then(|mut file| file.flush())
        {
            return Err(Unavailable::new(
                format!("cannot write {}: {error}", path.display()),
                "give `--record` a writable folder",
            ));
        }
        Ok(self.ledger.finish())
    }
}
