//! The checks over devices' figures.

use std::cmp::Reverse;

use super::{
    Finding,
    advice::{Clue, Evidence},
    blame::{self, Against},
    home, released,
};
use crate::{
    ledger::{Figures, Holder, Measurement, Opening, Standing},
    scenario::{Check, Figure, Home, PEAK, Scenario},
    text,
};

/// Why a check can be neither passed nor failed.
pub enum Unknown {
    Hidden,
    Because { message: String, help: String },
}

/// The violation, if there is one.
pub fn apply(
    check: &Check,
    scenario: &Scenario,
    measurement: &Measurement,
) -> Result<Option<Finding>, Unknown> {
    let figures = match check {
        Check::StayHome { .. } => vec![Figure::Contexts],
        Check::Max { limits, .. } => limits.iter().map(|(figure, _)| *figure).collect(),
        Check::Balance { of, .. } | Check::Growth { of, .. } => vec![*of],
        Check::Overhead { .. } => vec![Figure::Used],
        Check::Released => Vec::new(),
    };
    if !figures.into_iter().all(|figure| measurement.knows(figure)) {
        return Err(Unknown::Hidden);
    }
    if !measurement.saw_a_context() && !expects_no_context(check, scenario) {
        return Err(Unknown::Because {
            message: "no process opened a context, so there was nothing to check".to_owned(),
            help: "make sure that the GPU is used; to require that it is not, write `max: {contexts: 0}`".to_owned(),
        });
    }
    let view = |point, devices| View::new(scenario, measurement, point, devices);
    Ok(match check {
        Check::StayHome { group } => home::stay_home(scenario, *group, measurement),
        Check::Max {
            limits,
            devices,
            at,
        } => {
            let view = view(at, devices)?;
            limits
                .iter()
                .find_map(|&(figure, limit)| view.max(figure, limit))
        }
        Check::Balance {
            ratio,
            spread,
            of,
            devices,
            at,
        } => view(at, devices)?.balance(*of, *ratio, *spread),
        Check::Overhead { share, devices, at } => view(at, devices)?.overhead(*share),
        Check::Growth {
            from,
            to,
            max,
            of,
            devices,
        } => {
            let (from, to) = (view(from, devices)?, view(to, devices)?);
            if measurement.precedes(to.point, from.point) {
                return Err(Unknown::Because {
                    message: format!(
                        "`{}` was sent before `{}`, so a leak would look like a gain",
                        to.point, from.point
                    ),
                    help: "swap `from` and `to`".to_owned(),
                });
            }
            if from.has_a_context() && !to.has_a_context() {
                return Err(Unknown::Because {
                    message: format!(
                        "every context was gone by `{}`, and any leak with it",
                        to.point
                    ),
                    help: "send the mark while the process that uses the GPU is still running"
                        .to_owned(),
                });
            }
            to.growth(&from, *of, *max)
        }
        Check::Released => released::judge(scenario, measurement),
    })
}

fn expects_no_context(check: &Check, scenario: &Scenario) -> bool {
    match check {
        Check::StayHome { group } => scenario.groups[*group].home == Home::None,
        Check::Max { limits, .. } => limits
            .iter()
            .any(|&(figure, limit)| figure != Figure::Allocated && limit == 0),
        _ => false,
    }
}

pub fn amount(figure: Figure, value: u64) -> String {
    match figure {
        Figure::Contexts => text::count(value, "context"),
        _ => text::size(value),
    }
}

/// `600 MiB allocated`, `2 contexts`.
fn holding(figure: Figure, value: u64) -> String {
    match figure {
        Figure::Contexts => amount(figure, value),
        Figure::Context => format!("{} in contexts", text::size(value)),
        Figure::Other => format!("{} of other memory", text::size(value)),
        Figure::Used | Figure::Allocated => format!("{} {}", text::size(value), figure.name()),
    }
}

pub fn at(point: &str) -> String {
    if point == PEAK {
        "at peak".to_owned()
    } else {
        format!("at `{point}`")
    }
}

/// Some devices at one point.
struct View<'a> {
    scenario: &'a Scenario,
    measurement: &'a Measurement,
    point: &'a str,
    devices: &'a [usize],
    standings: &'a [Standing],
}

impl<'a> View<'a> {
    fn new(
        scenario: &'a Scenario,
        measurement: &'a Measurement,
        point: &'a str,
        devices: &'a [usize],
    ) -> Result<Self, Unknown> {
        let standings = measurement.at(point).ok_or_else(|| {
            let sent: Vec<&str> = measurement
                .points
                .iter()
                .map(|(name, _)| name.as_str())
                .collect();
            Unknown::Because {
                message: format!("mark `{point}` was never sent"),
                help: format!(
                    "send it with `vramgate mark {point}`, or {}",
                    text::suggest(point, &sent)
                ),
            }
        })?;
        Ok(Self {
            scenario,
            measurement,
            point,
            devices,
            standings,
        })
    }

    fn value(&self, device: usize, figure: Figure) -> u64 {
        self.standings[device].figures.get(figure)
    }

    fn has_a_context(&self) -> bool {
        self.devices
            .iter()
            .any(|&device| self.value(device, Figure::Contexts) > 0)
    }

    /// The worst of the offending devices, and words for the rest.
    fn worst(&self, excess: impl Fn(usize) -> Option<u64>) -> Option<(usize, String)> {
        let offenders = || {
            self.devices
                .iter()
                .filter_map(|&device| Some((device, excess(device)?)))
        };
        let (worst, _) = offenders().min_by_key(|&(device, excess)| (Reverse(excess), device))?;
        let rest: Vec<u64> = offenders()
            .map(|(device, _)| device as u64)
            .filter(|&d| d != worst as u64)
            .collect();
        let also = match rest.len() {
            0 => String::new(),
            _ => format!(" ({} too)", text::numbered("device", rest)),
        };
        Some((worst, also))
    }

    /// Whether a context is among those that a device has at this point.
    fn has(&self, device: usize, opening: &Opening) -> bool {
        opening.device == device
            && (self.point == PEAK || self.standings[device].contexts.contains_key(&opening.site))
    }

    fn evidence(&self, check: &'static str) -> Evidence<'a> {
        Evidence::new(check, self.measurement)
    }

    /// A finding that a device has `excess` too much of a figure.
    fn blamed(
        &self,
        evidence: Evidence,
        message: String,
        (device, figure): (usize, Figure),
        against: Against,
        excess: u64,
    ) -> Finding {
        let standing = &self.standings[device];
        let causes = blame::causes(self.measurement, standing, figure, against);
        evidence
            .excess((device, standing), figure, against, excess)
            .finding(message)
            .caused_by(causes)
    }

    fn max(&self, figure: Figure, limit: u64) -> Option<Finding> {
        let (device, also) = self.worst(|device| {
            self.value(device, figure)
                .checked_sub(limit)
                .filter(|&over| over > 0)
        })?;
        let (value, point) = (self.value(device, figure), at(self.point));
        let held = holding(figure, value);
        if figure == Figure::Contexts {
            let cost = text::size(self.value(device, Figure::Context));
            let cost = if self.measurement.knows(Figure::Context) {
                format!(" ({cost})")
            } else {
                String::new()
            };
            let message =
                format!("device {device} has {held}{cost} {point}; the limit is {limit}{also}");
            let wanted = |_: &Holder, opening: &Opening| self.has(device, opening);
            let evidence = self
                .evidence("max")
                .given(Clue::NoneAllowed, limit == 0)
                .given(Clue::SomeDevices, self.devices.len() < self.standings.len())
                .contexts(self.scenario, wanted);
            return Some(
                evidence
                    .finding(message)
                    .caused_by(home::openers(self.measurement, wanted)),
            );
        }
        let excess = value - limit;
        let (over, limit) = (text::size(excess), text::size(limit));
        let message =
            format!("device {device} has {held} {point}, {over} above the limit of {limit}{also}");
        let Figures {
            contexts,
            context,
            allocated,
            ..
        } = self.standings[device].figures;
        let beyond_the_first = context - context / contexts.max(1);
        let contexts_weigh_most = figure == Figure::Used && beyond_the_first > allocated;
        let evidence = self.evidence("max").contexts(self.scenario, |_, opening| {
            contexts_weigh_most && self.has(device, opening)
        });
        Some(self.blamed(
            evidence,
            message,
            (device, figure),
            Against::Nothing,
            excess,
        ))
    }

    fn balance(&self, figure: Figure, ratio: Option<f64>, spread: Option<u64>) -> Option<Finding> {
        let (fullest, _) = self.worst(|device| Some(self.value(device, figure)))?;
        let (emptiest, _) = self.worst(|device| Some(u64::MAX - self.value(device, figure)))?;
        let (most, least) = (self.value(fullest, figure), self.value(emptiest, figure));
        // A quotient of whole numbers rounds as the written ratio does, so equality holds exactly.
        let found = most as f64 / least as f64;
        let limit = match (
            ratio.filter(|&ratio| found > ratio),
            spread.filter(|&spread| most - least > spread),
        ) {
            (Some(ratio), _) if least == 0 => format!("the ratio may be {ratio}"),
            (Some(ratio), _) => format!(
                "the ratio is {}, and may be {ratio}",
                decimals_above(found, ratio, 2)
            ),
            (_, Some(spread)) => format!("the spread may be {}", amount(figure, spread)),
            (None, None) => return None,
        };
        let (held, more) = (holding(figure, most), amount(figure, most - least));
        let message = format!(
            "device {fullest} has {held} {}, {more} more than device {emptiest}; {limit}",
            at(self.point)
        );
        let has_more_contexts = figure != Figure::Allocated
            && self.value(fullest, Figure::Contexts) > self.value(emptiest, Figure::Contexts);
        let evidence = self
            .evidence("balance")
            .compared_with(emptiest)
            .given(Clue::Unused, least == 0)
            .contexts(self.scenario, |_, opening| {
                least > 0 && has_more_contexts && self.has(fullest, opening)
            });
        let against = Against::Standing(&self.standings[emptiest]);
        Some(self.blamed(evidence, message, (fullest, figure), against, most - least))
    }

    fn overhead(&self, limit: f64) -> Option<Finding> {
        let share = |device| {
            self.value(device, Figure::Context) as f64 / self.value(device, Figure::Used) as f64
        };
        let (device, also) = self.worst(|device| {
            (share(device) > limit + f64::EPSILON).then(|| share(device).to_bits())
        })?;
        let limit = (limit * 1e8).round() / 1e6;
        let message = format!(
            "contexts are {}% of device {device} {}, {} of {}; the limit is {limit}%{also}",
            decimals_above(share(device) * 100.0, limit, 0),
            at(self.point),
            text::size(self.value(device, Figure::Context)),
            text::size(self.value(device, Figure::Used)),
        );
        let cost = self.value(device, Figure::Context);
        Some(self.blamed(
            self.evidence("overhead"),
            message,
            (device, Figure::Context),
            Against::Nothing,
            cost,
        ))
    }

    fn growth(&self, from: &Self, figure: Figure, limit: u64) -> Option<Finding> {
        let grown = |device| {
            self.value(device, figure)
                .saturating_sub(from.value(device, figure))
        };
        let (device, also) =
            self.worst(|device| Some(grown(device)).filter(|&grown| grown > limit))?;
        let message = format!(
            "device {device} grew by {} from `{}` to `{}`, to {}; the limit is {}{also}",
            amount(figure, grown(device)),
            from.point,
            self.point,
            holding(figure, self.value(device, figure)),
            amount(figure, limit),
        );
        let against = Against::Standing(&from.standings[device]);
        Some(self.blamed(
            self.evidence("growth"),
            message,
            (device, figure),
            against,
            grown(device),
        ))
    }
}

/// A value with enough decimals to show that it is above its limit.
fn decimals_above(value: f64, limit: f64, fewest: usize) -> String {
    let rounded = (fewest..9).map(|decimals| format!("{value:.decimals$}"));
    rounded
        .into_iter()
        .find(|text| text.parse().is_ok_and(|shown: f64| shown > limit))
        .unwrap_or_else(|| value.to_string())
}
