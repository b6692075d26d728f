//! Baselines: the figures that a scenario's snapshots hold, and how a run compares with them.

pub(super) mod bounds;
mod contents;
mod crowding;
mod describe;
mod explain;
mod gradients;
mod leaks;
mod library_lines;
mod matching;
mod overlap;
pub(super) mod packages;
mod review;
mod revision;
mod site_record;
pub(super) mod sites;
mod slot;
mod timing;

pub use bounds::{Bound, Change, Fact, Key, Subject, compare, facts};
pub use contents::{Baseline, Unreadable};
pub use crowding::rise_beyond_crowding;
pub(super) use describe::{headline, noise};
pub use explain::{explain, explain_difference};
pub use review::{Review, Status, Written, review};
pub use revision::hold_to;
pub use site_record::{NOISE, SiteRecord, storable};
pub use sites::{LISTED, SiteChange};
pub use slot::{FORMAT, PORTABLE, SNAPSHOTS, Slot, figures_of_format, slots};
pub(super) use timing::Timing;
