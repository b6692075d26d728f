//! Says what the comparison with a scenario's snapshots means.

use std::cmp::Reverse;

use super::{
    Review, Status, Written,
    bounds::{self, Change, Subject},
    sites::{self, SiteChange},
};
use crate::{
    judge::{
        Finding, Judgement, Kind,
        advice::Evidence,
        blame::{self, Blame, Surplus},
        checks::amount,
    },
    ledger::{Held, Holding, Measurement, Usage},
    model::{
        CheckKind, Figure, Window,
        text::{self, MIB},
    },
    scenario::Scenario,
};

const LINES_SHOWN: usize = 6;
const SITES_SHOWN: usize = 5;

type Stored = (Review, Written);

fn remember(
    review: &Review,
    scenario: &Scenario,
    measurement: &Measurement,
    judgement: &mut Judgement,
) {
    if let Some(lead) = in_order(review.excused.iter().collect()).first() {
        judgement.notes.push(format!(
            "{}, all of it gradients; that passes, and the peak bounds them",
            headline(lead, "recorded")
        ));
    }
    if let Some(recorded) = &review.recorded {
        judgement
            .recorded
            .bounds
            .extend(bounds::with_bounds(&recorded.facts, scenario.tolerance));
        if recorded.has_parts() {
            judgement.recorded.sites = sites::changes(recorded, measurement);
        }
    }
}

pub fn explain(
    reviews: &[Stored],
    scenario: &Scenario,
    measurement: &Measurement,
    strict: bool,
    judgement: &mut Judgement,
) {
    judgement.recorded.is_all_pending = reviews.iter().all(|(review, written)| match written {
        Written::Nothing => matches!(review.status, Status::Matches | Status::OlderFormat),
        written => *written == Written::Pending,
    });
    let (mut differing, mut changes) = (Vec::new(), Vec::new());
    for entry @ (review, written) in reviews {
        remember(review, scenario, measurement, judgement);
        let file = &review.slot.file;
        let mut fail = |message, help| {
            judgement
                .findings
                .push(Finding::violation(CheckKind::Snapshot, message, help))
        };
        match written {
            Written::Failed(problem) => {
                let (message, help) = problem.clone().into_parts();
                fail(message, help);
            }
            Written::InPlace => {
                judgement.notes.push(format!("recorded {file}"));
                continue;
            }
            Written::Nothing | Written::Pending => {}
        }
        let remedy = remedy(&[entry]);
        match &review.status {
            Status::Matches => {}
            Status::OtherTolerance => judgement.notes.push(format!("{file} shows the bounds of another tolerance; {remedy}")),
            Status::OlderFormat => judgement.notes.push(format!(
                "{file} is of format 1, which gates the allocator's cache and names no changed line; `--update` moves it on"
            )),
            Status::Fell(found) => {
                let lead = in_order(found.iter().collect())[0];
                judgement.notes.push(format!("{}; to keep the gain, {remedy}", headline(lead, "recorded")));
            }
            Status::LacksFigures => judgement.findings.push(Finding::unmeasured(
                CheckKind::Snapshot,
                format!("{file} gates `live`, which this recording is too old to have"),
                "record the run again",
            )),
            Status::Missing if !review.slot.is_required(strict, measurement) => {
                let whose = if review.slot.is_simulated { "the simulated" } else { "this GPU's" };
                judgement.notes.push(format!("{file} does not exist, so {whose} figures have no bounds; {remedy}"));
            }
            Status::Missing => fail(format!("{file} does not exist"), remedy),
            Status::Unreadable(error) => fail(error.in_file(file), error.help.to_owned()),
            Status::Differs(found) => {
                differing.push(entry);
                changes.extend(found);
            }
        }
    }
    if !differing.is_empty() {
        let has_sites = differing
            .iter()
            .flat_map(|(review, _)| &review.recorded)
            .any(|recorded| recorded.has_parts());
        let sites = has_sites.then_some(&judgement.recorded.sites[..]);
        let mut finding = describe(changes, sites, "recorded", scenario, measurement);
        finding.details.extend(
            differing
                .iter()
                .filter_map(|(review, _)| review.other_driver()),
        );
        // A remedy that a check has already given is not repeated.
        let is_news = |help: &String| {
            !help.is_empty() && judgement.findings.iter().all(|other| other.help != *help)
        };
        let accept = format!("if the change is intended, {}", remedy(&differing));
        finding.help = text::join(
            Some(finding.help)
                .filter(is_news)
                .into_iter()
                .chain([accept]),
            "; ",
        );
        judgement.findings.push(finding);
    }
}

/// For a review against another run, which is called `other`. Within the bounds, changed sites are a remark.
pub fn explain_difference(
    review: &Review,
    other: &str,
    scenario: &Scenario,
    measurement: &Measurement,
    judgement: &mut Judgement,
) {
    remember(review, scenario, measurement, judgement);
    let sites = review
        .proposal
        .has_parts()
        .then_some(&judgement.recorded.sites[..]);
    let finding = match &review.status {
        Status::Differs(changes) | Status::Fell(changes) => {
            let kind = if matches!(review.status, Status::Fell(_)) {
                Kind::Remark
            } else {
                Kind::Violation
            };
            Some(Finding {
                kind,
                ..describe(
                    changes.iter().collect(),
                    sites,
                    other,
                    scenario,
                    measurement,
                )
            })
        }
        _ => {
            let changed = largest_first(sites.unwrap_or_default().iter(), sites::NOISE, true);
            let causes = Vec::from_iter(changed.iter().map(|site| site.cause(measurement)));
            let finding = Finding::violation(
                CheckKind::Snapshot,
                "every figure is within its bounds, but some lines have changed",
                "",
            );
            (!causes.is_empty()).then_some(Finding {
                kind: Kind::Remark,
                causes,
                ..finding
            })
        }
    };
    judgement.findings.extend(finding);
    judgement.notes.extend(review.other_driver());
}

fn remedy(reviews: &[&Stored]) -> String {
    let pending = reviews
        .iter()
        .filter(|(_, written)| *written == Written::Pending);
    match &Vec::from_iter(pending.map(|(review, _)| format!("{}.new", review.slot.file)))[..] {
        [] => "record it with `--update` or VRAMGATE_UPDATE=1".to_owned(),
        files => format!("run `vramgate accept` to take {}", files.join(" and ")),
    }
}

/// Most telling first: a rise, the peak, a device, and the figure that is nearest to a cause.
fn in_order(mut changes: Vec<&Change>) -> Vec<&Change> {
    let nearness = [
        Figure::ContextCount,
        Figure::Live,
        Figure::Tensors,
        Figure::Cache,
        Figure::Allocated,
        Figure::ContextBytes,
        Figure::Other,
        Figure::Used,
    ];
    changes.sort_by_key(|change| {
        let (key, difference) = (&change.key, change.difference());
        let figure = nearness.iter().position(|figure| *figure == key.figure);
        (
            difference.is_none(),
            key.subject == Subject::Spread,
            change.is_a_fall(),
            key.window != Window::Run,
            figure,
            Reverse(difference.map(i64::abs)),
        )
    });
    changes
}

fn headline(change: &Change, other: &str) -> String {
    let (Some(difference), figure) = (change.difference(), change.key.figure) else {
        return format!("the marks or devices are not as {other}");
    };
    let (size, direction) = (
        difference.unsigned_abs(),
        if difference > 0 { "more" } else { "less" },
    );
    let what = match figure {
        Figure::ContextCount => format!(
            "has {}",
            text::count(
                size,
                if difference > 0 {
                    "more context"
                } else {
                    "fewer context"
                }
            )
        ),
        Figure::Live => format!("holds {} {direction}", amount(figure, size)),
        _ => format!(
            "has {} {direction} `{}`",
            amount(figure, size),
            figure.name()
        ),
    };
    let subject = match change.key.subject {
        Subject::Spread => "the spread".to_owned(),
        device => device.to_string(),
    };
    format!("{subject} {what} {} than {other}", change.key.window.at())
}

/// `sites` is `None` where the snapshot lists none.
pub(super) fn describe(
    changes: Vec<&Change>,
    sites: Option<&[SiteChange]>,
    other: &str,
    scenario: &Scenario,
    measurement: &Measurement,
) -> Finding {
    let changes = in_order(changes);
    let lead = changes[0];
    let mut finding = Finding::violation(CheckKind::Snapshot, headline(lead, other), "");
    finding.details = details(&changes);
    let (Subject::Device(device), Some(usages), Some(difference)) = (
        lead.key.subject,
        measurement.at(&lead.key.window),
        lead.difference(),
    ) else {
        return finding;
    };
    let (usage, figure, mut size) = (&usages[device], lead.key.figure, difference.unsigned_abs());
    if figure == Figure::ContextCount && difference > 0 {
        size *= usage.figures.or_zero(Figure::ContextBytes) / usage.figures.or_zero(figure);
        finding.message += &format!(": {}", text::size(size));
    }
    let mut blame = Blame::of(measurement, usage, figure, None);
    blame.parts = Figure::PARTS.map(|part| size * u64::from(blame::parts_of(figure)[0] == part));
    match sites {
        Some(sites) => {
            let on_device = || {
                changes
                    .iter()
                    .filter(|change| change.key.subject == lead.key.subject)
            };
            let has_changed =
                |part| on_device().any(|change| blame::parts_of(change.key.figure) == [part]);
            let noise = (size / 4).clamp(MIB / 2, sites::NOISE);
            // A line that has grown but holds nothing where a figure fails cannot be the cause.
            let can_be_the_cause = |site: &SiteChange| {
                site.difference() <= noise as i64
                    || on_device()
                        .any(|change| site.held_in(&change.key.window, measurement) > noise)
            };
            let relevant = sites.iter().filter(|site| {
                site.device == device && has_changed(site.figure) && can_be_the_cause(site)
            });
            let changed = largest_first(relevant, noise, difference > 0);
            finding.causes = changed.iter().map(|site| site.cause(measurement)).collect();
            blame
                .sites
                .retain(|surplus| surplus.kind == Holding::Reserves);
            blame.sites.extend(
                changed
                    .iter()
                    .filter_map(|site| as_surplus(site, usage, measurement)),
            );
            if figure == Figure::Live
                && difference > 0
                && changed.iter().all(|site| site.difference() < 0)
            {
                finding.details.push("no line that holds memory there has a higher peak of its own: something is kept for longer, or many lines hold a little more".to_owned());
            }
        }
        None => {
            keep_proven(&mut blame, lead);
            finding.causes = if difference > 0 {
                blame.causes(measurement)
            } else {
                Vec::new()
            };
        }
    }
    if difference > 0 {
        finding.help = Evidence::new(CheckKind::Snapshot, measurement)
            .contexts(scenario, |_, opening| {
                figure == Figure::ContextCount && opening.device == device
            })
            .excess((device, usage), &blame, size)
            .help();
    }
    finding
}

/// The first is always one that moved as the figure did, since reports put their annotation on it.
fn largest_first<'a>(
    sites: impl Iterator<Item = &'a SiteChange>,
    noise: u64,
    rose: bool,
) -> Vec<&'a SiteChange> {
    let mut changed = Vec::from_iter(sites.filter(|site| site.difference().unsigned_abs() > noise));
    changed.sort_by_key(|site| Reverse(site.difference().abs()));
    if let Some(index) = changed
        .iter()
        .position(|site| (site.difference() > 0) == rose)
    {
        changed[..=index].rotate_right(1);
    }
    changed.truncate(SITES_SHOWN);
    changed
}

fn as_surplus(change: &SiteChange, usage: &Usage, measurement: &Measurement) -> Option<Surplus> {
    let (kind, site, _) = *change.stacks(measurement).first()?;
    let held = usage
        .holdings(kind)
        .get(&Some(site))
        .copied()
        .unwrap_or_default();
    let bytes = u64::try_from(change.difference()).ok()?;
    Some(Surplus {
        kind,
        site: Some(site),
        held: Held { bytes, ..held },
        before: 0,
    })
}

/// Without recorded sites, one has certainly changed only if it alone holds more than the whole
/// device did. Any other may be innocent.
fn keep_proven(blame: &mut Blame, lead: &Change) {
    let recorded = lead.recorded.as_ref().map_or(0, |(value, _)| *value);
    blame.sites.retain(|surplus| match lead.key.figure {
        Figure::ContextCount => surplus.held.count > recorded,
        _ => text::to_mib(surplus.held.bytes) > recorded,
    });
}

fn details(changes: &[&Change]) -> Vec<String> {
    let mut shown: Vec<&Change> = Vec::new();
    for change in changes {
        // A mark's line that only repeats the peak's is left out, and so is `tensors` beside `live`.
        let figure = |c: &Change| {
            if c.key.figure == Figure::Tensors {
                Figure::Live
            } else {
                c.key.figure
            }
        };
        let repeats = |earlier: &&Change| {
            (earlier.key.subject, figure(earlier), earlier.difference())
                == (change.key.subject, figure(change), change.difference())
                && (earlier.measured == change.measured || earlier.key.figure != change.key.figure)
        };
        if shown.len() < LINES_SHOWN && !shown.iter().any(repeats) {
            shown.push(change);
        }
    }
    let more = changes.len() - shown.len();
    let rest = (more > 0).then(|| format!("and {}", text::count(more as u64, "more line")));
    shown.into_iter().map(line).chain(rest).collect()
}

fn line(
    Change {
        key,
        recorded,
        measured,
    }: &Change,
) -> String {
    let now = measured.map_or("gone".to_owned(), |value| key.amount(value));
    match recorded {
        None => format!("{key}  {now}, not recorded"),
        Some((value, _)) if key.figure == Figure::ContextCount => {
            format!("{key}  {now}, was {value}")
        }
        Some((value, bounds)) => format!(
            "{key}  {now}, was {} ({}..{})",
            text::grouped(*value),
            bounds.start(),
            bounds.end()
        ),
    }
}
