//! Matches the entries of NVML's process list to the scenario's processes.
//!
//! Usually NVML lists a process under its pid. In containers on older drivers it gives the host's
//! pids, or thread ids. The runner then searches for the entry: the process allocates a few random
//! amounts in turn, and only an entry that changes by exactly those amounts is accepted.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use crate::{capture::rig::Listing, native::wire::PAGE};

const FEWEST_ROUNDS: u32 = 4;
const MOST_ROUNDS: u32 = 12;
/// Set on the ids of entries that are not ours, so that they match no pid: no pid has this bit.
const UNKNOWN_ID_BIT: u32 = 1 << 31;

struct Search {
    /// The entries that may still be the process, with their bytes when the search began.
    candidates: HashMap<u32, u64>,
    pages: u64,
    rounds: u32,
}

#[derive(Default)]
pub struct NvmlIds {
    /// Maps NVML's ids to the pids of our processes.
    owners: HashMap<u32, u32>,
    ids_differ: bool,
    /// For each process, the entries that existed before its first context, and so cannot be its
    /// own. This rules out an MPS server, whose entry also changes with its clients' allocations.
    earlier_entries: HashMap<u32, HashSet<u32>>,
    searches: HashMap<u32, Search>,
}

impl NvmlIds {
    pub fn ids_differ(&self) -> bool {
        self.ids_differ
    }

    pub fn translate(&mut self, listing: &mut Listing) {
        if self.ids_differ {
            self.owners.retain(|id, _| listing.entry(*id) > 0);
            listing.rename(|id| self.owners.get(&id).copied().unwrap_or(id | UNKNOWN_ID_BIT));
        }
    }

    pub fn before_first_context(&mut self, pid: u32, listing: &Listing) {
        self.earlier_entries
            .insert(pid, listing.entries().map(|(id, _)| id).collect());
    }

    /// Records that NVML lists the process under its own pid. This tests the listing and not
    /// `ids_differ`, which another process's search may have set since the listing was read.
    pub fn found_in(&mut self, pid: u32, listing: &Listing) {
        if !listing.is_renamed {
            self.owners.insert(pid, pid);
        }
    }

    pub fn is_searching(&self, pid: u32) -> bool {
        self.searches.contains_key(&pid)
    }

    pub fn end_search(&mut self, pid: u32) {
        self.searches.remove(&pid);
    }

    pub fn forget(&mut self, pid: u32) {
        self.earlier_entries.remove(&pid);
        self.end_search(pid);
    }

    /// Runs one round of the search, and returns how many pages the process should hold next.
    /// `None` once its entry is found, or cannot be.
    pub fn search(&mut self, pid: u32, listing: &Listing) -> Option<u64> {
        let mut search = self.searches.remove(&pid).unwrap_or_else(|| {
            let is_new = |id: &u32| {
                self.earlier_entries
                    .get(&pid)
                    .is_some_and(|earlier| !earlier.contains(id))
            };
            let entries = listing
                .entries()
                .filter(|(id, bytes)| *bytes > 0 && is_new(id));
            Search {
                candidates: entries.collect(),
                pages: 0,
                rounds: 0,
            }
        });
        let held = search.pages * PAGE;
        search
            .candidates
            .retain(|id, start| listing.entry(*id) == *start + held);
        let is_unique = search.candidates.len() == 1;
        if held == 0 && (search.rounds > 0 || search.candidates.is_empty()) {
            for id in search.candidates.into_keys().filter(|_| is_unique) {
                self.owners.insert(id, pid);
                self.ids_differ |= id != pid;
            }
            return None;
        }
        let is_over = search.rounds
            >= if search.candidates.len() > 1 {
                MOST_ROUNDS
            } else {
                FEWEST_ROUNDS
            };
        search.pages = if is_over {
            0
        } else {
            pages_for(pid, search.rounds)
        };
        search.rounds += 1;
        Some(self.searches.entry(pid).or_insert(search).pages)
    }
}

/// A random page count, 1 to 32. It changes every round, and depends on the pid because several
/// processes may be searched for at once.
fn pages_for(pid: u32, round: u32) -> u64 {
    let mut hasher = DefaultHasher::new();
    (pid, round, std::time::SystemTime::now()).hash(&mut hasher);
    1 + hasher.finish() % 16 * 2 + u64::from(round % 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_found_under_its_own_id_stays_found_when_another_is_not() {
        let listing = |thread: u64| Listing::of(&[(10, 500), (21, 700 + thread * PAGE)]);
        let (mut nvml_ids, mut pages) = (NvmlIds::default(), 0);
        nvml_ids.before_first_context(20, &Listing::of(&[]));
        while let Some(next) = nvml_ids.search(20, &listing(pages)) {
            pages = next;
        }
        nvml_ids.found_in(10, &listing(0));
        let mut later = listing(0);
        nvml_ids.translate(&mut later);
        assert_eq!([10, 20].map(|pid| later.reading(pid)), [[500], [700]]);
    }
}
