//! Passes on what processes have written to their journals.

use super::Observer;
use crate::{
    capture::journal::SharedJournal,
    model::{Gap, SiteId},
    native::wire::{hash::QuickMap, journal::Entry},
};

/// A process's journal, and the stacks that its entries refer to.
pub struct Inbox {
    journal: SharedJournal,
    pub sites: QuickMap<u64, Option<SiteId>>,
}

impl Inbox {
    pub fn new(journal: SharedJournal) -> Self {
        Self {
            journal,
            sites: QuickMap::default(),
        }
    }
}

impl Observer<'_> {
    /// Must come before any other event of the process, so that they stay in order.
    pub(super) fn read_journal(&mut self, pid: u32) {
        let Some((process, inbox)) = self
            .known
            .get(&pid)
            .and_then(|known| Some((known.id, known.inbox.as_ref()?)))
        else {
            return;
        };
        inbox.journal.drain(|entry| match entry {
            Entry::Taken(block) if usize::from(block.device) >= self.job.scenario.devices => {
                inbox.journal.note_loss()
            }
            Entry::Taken(block) => self.sink.journal_entry(
                process,
                entry,
                inbox.sites.get(&block.stack).copied().flatten(),
            ),
            Entry::Freed { .. } | Entry::Workspace { .. } => {
                self.sink.journal_entry(process, entry, None)
            }
        });
        if inbox.journal.take_losses() && !std::mem::replace(&mut self.has_lost_calls, true) {
            self.gap(Gap::LostCall);
        }
    }

    pub(super) fn read_journals(&mut self) {
        for pid in Vec::from_iter(self.known.keys().copied()) {
            self.read_journal(pid);
        }
    }
}
