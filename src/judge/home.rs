//! Stray contexts, and who opened them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use super::{Cause, Finding, advice::Evidence};
use crate::{
    ledger::{Holder, Measurement, Opening},
    model::{CheckKind, Figure, Site, text},
    scenario::{Home, Scenario},
};

const SITES_SHOWN: usize = 3;

/// The device that it used most, or else the one that it chose last.
pub fn busiest_device(holder: &Holder) -> Option<usize> {
    let devices = holder.openings.iter().map(|opening| opening.device);
    devices.max_by_key(|&device| holder.peak[device].figures.or_zero(Figure::Used))
}

pub fn home_of(holder: &Holder, scenario: &Scenario) -> Option<usize> {
    match (scenario.groups[holder.group].home, holder.rank) {
        (Home::ByRank, None) => busiest_device(holder),
        (home, rank) => home.of_rank(rank.unwrap_or(0), scenario.devices),
    }
}

pub fn stay_home(scenario: &Scenario, group: usize, measurement: &Measurement) -> Option<Finding> {
    let is_stray = |holder: &Holder, device| {
        holder.group == group && home_of(holder, scenario) != Some(device)
    };
    let (mut strays, mut devices, mut bytes) = (0, Vec::new(), 0);
    for holder in &measurement.holders {
        let away = (0..scenario.devices)
            .filter(|&d| holder.peak[d].figures.has_a_context() && is_stray(holder, d));
        let away: Vec<usize> = away.collect();
        strays += usize::from(!away.is_empty());
        bytes += away
            .iter()
            .map(|&device| holder.peak[device].figures.or_zero(Figure::ContextBytes))
            .sum::<u64>();
        devices.extend(away.into_iter().map(|device| device as u64));
    }
    let first = *devices.first()?;
    let holders = measurement
        .holders
        .iter()
        .filter(|holder| holder.group == group)
        .count();
    let members = holders.max(
        measurement
            .started
            .iter()
            .filter(|(of, _)| *of == group)
            .count(),
    );
    let name = &scenario.groups[group].name;
    let who = match members {
        1 => format!("the `{name}` process"),
        _ => format!("{strays} of {members} `{name}` processes"),
    };
    let what = if devices.iter().all(|&device| device == first) {
        "a context"
    } else {
        "contexts"
    };
    let cost = if measurement.knows(Figure::ContextBytes) {
        format!(": {}", text::size(bytes))
    } else {
        String::new()
    };
    let message = format!(
        "{who} opened {what} on {}, away from home{cost}",
        text::numbered("device", devices)
    );
    let wanted = |holder: &Holder, opening: &Opening| is_stray(holder, opening.device);
    let evidence = Evidence::new(CheckKind::StayHome, measurement).contexts(scenario, wanted);
    Some(
        evidence
            .finding(message)
            .caused_by(openers(measurement, wanted)),
    )
}

/// A note for a process that passes `stay_home` only because its inherited rank does not count.
pub fn inherited_rank_note(
    scenario: &Scenario,
    group: usize,
    measurement: &Measurement,
) -> Option<String> {
    let excused = |holder: &&Holder| {
        let by_rank = holder
            .inherited_rank
            .map(|rank| scenario.groups[group].home.of_rank(rank, scenario.devices));
        holder.group == group && by_rank.is_some_and(|home| home != home_of(holder, scenario))
    };
    let holder = measurement.holders.iter().find(excused)?;
    Some(format!(
        "pid {} (`{}`) used device {} with LOCAL_RANK={}; several processes inherited that value, so `stay_home` allows it any one device. `balance` and `max` still count it",
        holder.pid,
        text::clipped(&holder.command, 40),
        home_of(holder, scenario)?,
        holder.inherited_rank?,
    ))
}

/// The sites of some contexts. Processes with the same stack share one entry.
pub fn openers(
    measurement: &Measurement,
    wanted: impl Fn(&Holder, &Opening) -> bool,
) -> Vec<Cause> {
    let mut first_alike = HashMap::new();
    let mut by_site = BTreeMap::<_, Vec<&Holder>>::new();
    for holder in &measurement.holders {
        for opening in holder
            .openings
            .iter()
            .filter(|opening| wanted(holder, opening))
        {
            let excerpt = measurement.site(opening.site).map(Site::excerpt);
            let site = *first_alike.entry(excerpt).or_insert(opening.site);
            by_site.entry(site).or_default().push(holder);
        }
    }
    let mut sites: Vec<_> = by_site.into_iter().collect();
    sites
        .iter_mut()
        .for_each(|(_, holders)| holders.dedup_by_key(|holder| holder.id));
    sites.sort_by_key(|(site, holders)| (Reverse(holders.len()), *site));
    let hidden = sites.len().saturating_sub(SITES_SHOWN) as u64;
    let mut causes = Vec::new();
    for (site, holders) in sites.iter().take(SITES_SHOWN) {
        let site = measurement.site(*site);
        let note = match site {
            Some(Site::Step(_)) if sites.len() == 1 => String::new(),
            Some(Site::Step(_)) => ranks(holders).unwrap_or_default(),
            _ => processes(holders),
        };
        causes.push(Cause::at(site, note));
    }
    if hidden > 0 {
        causes.push(Cause::at(
            None,
            format!("and {}", text::count(hidden, "more place")),
        ));
    }
    causes
}

fn ranks(holders: &[&Holder]) -> Option<String> {
    let ranks: Vec<u64> = holders
        .iter()
        .filter_map(|holder| holder.rank)
        .map(u64::from)
        .collect();
    (!ranks.is_empty()).then(|| text::numbered("rank", ranks))
}

/// `ranks 1-3, pid 41 and 2 more: python train.py`.
fn processes(holders: &[&Holder]) -> String {
    let rank = ranks(holders).unwrap_or_else(|| "no rank".to_owned());
    let more = if holders.len() > 1 {
        format!(" and {} more", holders.len() - 1)
    } else {
        String::new()
    };
    format!(
        "{rank}, pid {}{more}: {}",
        holders[0].pid,
        text::clipped(&holders[0].command, 60)
    )
}
