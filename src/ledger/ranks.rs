//! Decides whether a process's `LOCAL_RANK` is its own, or something that it merely inherited.

use super::Process;
use crate::model::ProcessId;

/// `LOCAL_RANK` at the moments when it was seen.
pub struct Seen {
    pub start: Option<u32>,
    pub loaded: Option<u32>,
    /// When it last opened a context with the variable set.
    pub opening: Option<u32>,
}

impl Seen {
    pub fn at_start(rank: Option<u32>) -> Self {
        Self {
            start: rank,
            loaded: rank,
            opening: None,
        }
    }
}

fn lineage(processes: &[Process], id: ProcessId) -> impl Iterator<Item = ProcessId> {
    std::iter::successors(Some(id), |&id| processes[id].parent)
}

pub(super) fn own_rank(processes: &[Process], id: ProcessId) -> Option<u32> {
    let process = &processes[id];
    let Some(parent) = process.parent else {
        return process.ranks.opening.or(process.ranks.start);
    };
    let rank = process.ranks.opening;
    if rank != process.ranks.start {
        return rank;
    }
    // A launcher's value and an inherited one look alike from inside. Two things tell them apart:
    // the parent had it too, or another holder has it at the same time.
    let parents = &processes[parent].ranks;
    let inherited = [parents.loaded, parents.opening].contains(&rank);
    let origin = lineage(processes, id).last();
    let shared = processes.iter().enumerate().any(|(other_id, other)| {
        other.account.is_some()
            && other.ranks.opening == rank
            && (inherited || other.overlaps(process))
            && lineage(processes, other_id).all(|ancestor| ancestor != id)
            && lineage(processes, other_id).last() == origin
    });
    rank.filter(|_| !shared)
}
