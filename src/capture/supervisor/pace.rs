//! When to sample NVML. Each reading holds a lock in the driver, which slows the programs a little.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::capture::rig::Listing;

/// The time between samples when they are not taken at every tick.
const SLOW: Duration = Duration::from_millis(50);
/// A run that has had no news for this long is in a steady loop.
const STEADY_AFTER: Duration = Duration::from_secs(1);

pub struct Pace {
    /// Such a job always samples slowly. A reading takes longer the more processes there are, and
    /// eight jobs at every tick would leave little of the lock to the programs.
    is_beside_others: bool,
    last_sample: Option<Instant>,
    last_news: Instant,
    listed: BTreeMap<u32, u64>,
}

impl Pace {
    pub fn new(now: Instant, is_beside_others: bool) -> Self {
        Self {
            is_beside_others,
            last_sample: None,
            last_news: now,
            listed: BTreeMap::new(),
        }
    }

    pub fn is_due(&self, now: Instant, is_worth_every_tick: bool) -> bool {
        let is_slow =
            !is_worth_every_tick || self.is_beside_others || now - self.last_news >= STEADY_AFTER;
        !is_slow || self.last_sample.is_none_or(|last| now - last >= SLOW)
    }

    /// A process has started, sent a mark, or made a call that waits for a reading.
    pub fn note_news(&mut self, now: Instant) {
        self.last_news = now;
    }

    pub fn note_sample(&mut self, now: Instant, listing: &Listing) {
        self.last_sample = Some(now);
        let listed = BTreeMap::from_iter(listing.entries());
        if listed != self.listed {
            self.listed = listed;
            self.note_news(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The samples in each of five seconds. `at_tick` gives the one process's bytes.
    fn samples(is_beside_others: bool, at_tick: fn(u32, &mut Pace, Instant) -> u64) -> [u32; 5] {
        let start = Instant::now();
        let (mut pace, mut samples) = (Pace::new(start, is_beside_others), [0; 5]);
        for tick in 0..500 {
            let now = start + tick * Duration::from_millis(10);
            let bytes = at_tick(tick, &mut pace, now);
            if pace.is_due(now, bytes > 0) {
                pace.note_sample(now, &Listing::of(&[(7, bytes)]));
                samples[tick as usize / 100] += 1;
            }
        }
        samples
    }

    #[test]
    fn a_steady_run_and_a_job_beside_others_are_sampled_slowly() {
        assert_eq!(samples(false, |_, _, _| 1), [100, 20, 20, 20, 20]);
        assert_eq!(samples(true, |tick, _, _| tick.into()), [20; 5]);
    }

    #[test]
    fn every_tick_is_sampled_only_once_there_is_a_process_to_read() {
        let after_a_second = |tick, _: &mut Pace, _| u64::from(tick >= 100);
        assert_eq!(samples(false, after_a_second), [20, 100, 20, 20, 20]);
    }

    #[test]
    fn a_message_or_a_change_in_the_list_brings_back_every_tick() {
        let with_a_message = |tick, pace: &mut Pace, now| {
            if tick == 300 {
                pace.note_news(now);
            }
            1
        };
        assert_eq!(samples(false, with_a_message), [100, 20, 20, 100, 20]);
        let with_a_change = |tick, _: &mut Pace, _| 1 + u64::from(tick >= 299);
        assert_eq!(samples(false, with_a_change), [100, 20, 20, 99, 20]);
    }
}
