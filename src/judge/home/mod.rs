//! The `stay_home` check.

mod place;

use std::collections::BTreeMap;

pub use place::{Place, places};
use place::{devices_of, pinned_device};

use super::{Finding, advice::Evidence, openers::openers};
use crate::{
    ledger::{Holder, Measurement, Opening},
    model::{CheckKind, Figure, ProcessId, text},
    scenario::{Home, Scenario},
};

pub fn stay_home(scenario: &Scenario, group: usize, measurement: &Measurement) -> Option<Finding> {
    let members = measurement
        .holders
        .iter()
        .zip(places(scenario, measurement))
        .filter(|(holder, _)| holder.group == group);
    let check = GroupCheck {
        scenario,
        group,
        measurement,
        members: members
            .map(|(holder, place)| (holder.id, (holder, place)))
            .collect(),
    };
    check
        .strays()
        .or_else(|| check.unplaced())
        .or_else(|| check.crowd())
}

struct GroupCheck<'a> {
    scenario: &'a Scenario,
    group: usize,
    measurement: &'a Measurement,
    members: BTreeMap<ProcessId, (&'a Holder, Place)>,
}

impl GroupCheck<'_> {
    /// Such as ``3 of 4 `worker` processes``.
    fn who(&self, count: usize) -> String {
        let started = self
            .measurement
            .started
            .iter()
            .filter(|(group, _)| *group == self.group);
        let name = &self.scenario.groups[self.group].name;
        match self.members.len().max(started.count()) {
            1 => format!("the `{name}` process"),
            members => format!("{count} of {members} `{name}` processes"),
        }
    }

    fn place_of(&self, holder: &Holder) -> Option<Place> {
        self.members.get(&holder.id).map(|(_, place)| *place)
    }

    /// The processes that have a wanted context, and the device and cost of each such context.
    fn contexts(&self, wanted: impl Fn(&Holder, usize) -> bool) -> (Vec<&Holder>, Vec<u64>, u64) {
        let (mut holders, mut devices, mut bytes) = (Vec::new(), Vec::new(), 0);
        for &(holder, _) in self.members.values() {
            let before = devices.len();
            for device in devices_of(holder).filter(|&device| wanted(holder, device)) {
                devices.push(device as u64);
                bytes += holder.peak[device].figures.or_zero(Figure::ContextBytes);
            }
            holders.extend((devices.len() > before).then_some(holder));
        }
        (holders, devices, bytes)
    }

    fn strays(&self) -> Option<Finding> {
        let is_stray = |holder: &Holder, device| {
            self.place_of(holder)
                .is_some_and(|place| place != Place::Unknown && place.device() != Some(device))
        };
        let (strays, devices, bytes) = self.contexts(is_stray);
        let first = *devices.first()?;
        let what = if devices.iter().all(|&device| device == first) {
            "a context"
        } else {
            "contexts"
        };
        let cost = match self.measurement.knows(Figure::ContextBytes) {
            true => format!(": {}", text::size(bytes)),
            false => String::new(),
        };
        let message = format!(
            "{} opened {what} on {}, away from home{cost}",
            self.who(strays.len()),
            text::numbered("device", devices)
        );
        let wanted = |holder: &Holder, opening: &Opening| is_stray(holder, opening.device);
        let evidence =
            Evidence::new(CheckKind::StayHome, self.measurement).contexts(self.scenario, wanted);
        let mut finding = evidence
            .finding(message)
            .caused_by(openers(self.measurement, wanted));
        if self.scenario.groups[self.group].home == Home::ByRank
            && strays
                .iter()
                .any(|holder| matches!(self.place_of(holder), Some(Place::Inferred(_))))
        {
            finding.details.push("a process without a rank is taken to be at home on the device that the fewest others opened".to_owned());
        }
        Some(finding)
    }

    fn unplaced(&self) -> Option<Finding> {
        let is_unplaced = |holder: &Holder| self.place_of(holder) == Some(Place::Unknown);
        let (holders, devices, _) = self.contexts(|holder, _| is_unplaced(holder));
        let message = format!(
            "{} opened contexts on {}, and may use only one; without a rank, it is not known which is home",
            self.who(holders.len()),
            text::numbered("device", devices)
        );
        let help = "keep each process on one device. To have the stray context named, give the process a LOCAL_RANK, or its group a `home`";
        let causes = openers(self.measurement, |holder, _| is_unplaced(holder));
        (!holders.is_empty())
            .then(|| Finding::violation(CheckKind::StayHome, message, help).caused_by(causes))
    }

    /// Ranks that were each given one device are at home on it. It is still a fault if they were
    /// given the same one, while another has no rank at all.
    fn crowd(&self) -> Option<Finding> {
        let devices = self.scenario.devices;
        let is_home = |device| {
            self.members
                .values()
                .any(|(_, place)| place.device() == Some(device))
        };
        let unused = Vec::from_iter(
            (0..devices)
                .filter(|&device| !is_home(device))
                .map(|device| device as u64),
        );
        if unused.is_empty() || self.scenario.groups[self.group].home != Home::ByRank {
            return None;
        }
        let shares = |holder: &Holder, device| {
            pinned_device(holder, devices) == Some(device)
                && self.members.values().any(|(other, place)| {
                    // Jobs that run one after another may well use the same device.
                    let is_beside =
                        other.life.start < holder.life.end && holder.life.start < other.life.end;
                    let is_kin = other.id == holder.id
                        || other.ancestors.contains(&holder.id)
                        || holder.ancestors.contains(&other.id);
                    let is_another_rank = other.rank.is_some() && other.rank != holder.rank;
                    !is_kin
                        && place.device() == Some(device)
                        && (is_another_rank || is_beside && other.visible == holder.visible)
                })
        };
        let (ranks, crowded, _) = self.contexts(shares);
        let message = format!(
            "{} crowd onto {}, and none uses {}",
            self.who(ranks.len()),
            text::numbered("device", crowded),
            text::numbered("device", unused)
        );
        let help = "give each rank its own device in CUDA_VISIBLE_DEVICES; if they are meant to share, say so with `home`";
        let causes = openers(self.measurement, |holder, opening| {
            self.members.contains_key(&holder.id) && shares(holder, opening.device)
        });
        (!ranks.is_empty())
            .then(|| Finding::violation(CheckKind::StayHome, message, help).caused_by(causes))
    }
}

/// A note for a process that passes `stay_home` only because its inherited rank does not count.
pub fn inherited_rank_note(
    scenario: &Scenario,
    group: usize,
    measurement: &Measurement,
) -> Option<String> {
    let is_excused = |(holder, place): &(&Holder, Place)| {
        let by_rank = holder
            .inherited_rank
            .map(|rank| scenario.groups[group].home.of_rank(rank, scenario.devices));
        holder.group == group && by_rank.is_some_and(|home| home != place.device())
    };
    let (holder, place) = measurement
        .holders
        .iter()
        .zip(places(scenario, measurement))
        .find(is_excused)?;
    Some(format!(
        "pid {} (`{}`) used device {} with LOCAL_RANK={}; several processes inherited that value, so `stay_home` allows it any one device. `balance` and `max` still count it",
        holder.pid,
        text::clipped(&holder.command, 40),
        place.device()?,
        holder.inherited_rank?,
    ))
}
