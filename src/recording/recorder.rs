//! Turns what capture reports into a recording: it adds the time, and numbers and names the sites.

use std::{collections::HashMap, path::Path, time::Instant};

use super::names::Namer;
use crate::{
    capture::Sink,
    model::{Event, Site, SiteId},
};

/// Keeps a program with ever new stacks from filling our memory. Later ones have no site.
const MAX_SITES: usize = 4096;
/// A `Time` event is added only when the clock has moved on by this much.
const CLOCK_MICROSECONDS: u64 = 250;

pub struct Recorder<'a> {
    output: &'a mut dyn FnMut(Event),
    namer: Namer<'a>,
    /// By the site as it was captured, before it was named.
    sites: HashMap<Site, SiteId>,
    start: Instant,
    last_time: u64,
}

impl<'a> Recorder<'a> {
    pub fn new(root: &'a Path, output: &'a mut dyn FnMut(Event)) -> Self {
        Self {
            output,
            namer: Namer::new(root),
            sites: HashMap::new(),
            start: Instant::now(),
            last_time: 0,
        }
    }

    fn now(&self) -> u64 {
        self.start.elapsed().as_micros() as u64
    }

    pub fn finish(self) {
        let end = Event::Time(self.now());
        (self.output)(end);
    }
}

impl Sink for Recorder<'_> {
    fn event(&mut self, event: Event) {
        let now = self.now();
        if now - self.last_time >= CLOCK_MICROSECONDS {
            self.last_time = now;
            (self.output)(Event::Time(now));
        }
        (self.output)(event);
    }

    fn site(&mut self, site: Site) -> Option<SiteId> {
        if let Some(known) = self.sites.get(&site) {
            return Some(*known);
        }
        let id = self.sites.len();
        let named = match &site {
            Site::Stack(_) if id >= MAX_SITES => return None,
            Site::Stack(stack) => Site::Stack(self.namer.name(stack)),
            Site::Step(_) => site.clone(),
        };
        self.event(Event::Site(named));
        self.sites.insert(site, id);
        Some(id)
    }
}
