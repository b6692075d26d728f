//! Notices that processes have ended.
//!
//! A forked child keeps its dead parent's memory, for as long as it has the driver's files open.
//! NVML goes on listing the parent meanwhile, and so the parent goes on counting.

use super::{Known, Observer};
use crate::model::Event;

impl Observer<'_> {
    pub(super) fn notice_departures(&mut self, among: impl Fn(&Known) -> bool) {
        let departed = self
            .known
            .iter()
            .filter(|(_, known)| among(known) && !known.identity.is_alive());
        for pid in Vec::from_iter(departed.map(|(pid, _)| *pid)) {
            self.read_journal(pid);
            self.claims.remove(&pid);
            match self.known.remove(&pid) {
                Some(known) if known.has_called => {
                    self.departed.insert(pid);
                    self.outlived.insert(pid, known.id);
                }
                Some(known) => self.sink.event(Event::Gone { process: known.id }),
                None => {}
            }
        }
        if !self.outlived.is_empty() {
            let listing = self.listing();
            self.forget_outlived(|pid| listing.reading(pid).iter().all(|&bytes| bytes == 0));
        }
    }

    pub(super) fn forget_outlived(&mut self, is_gone: impl Fn(u32) -> bool) {
        for (pid, process) in Vec::from_iter(self.outlived.extract_if(.., |&pid, _| is_gone(pid))) {
            self.nvml_ids.forget(pid);
            self.sink.event(Event::Gone { process });
        }
    }
}
