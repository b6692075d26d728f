//! Says what the comparison with a scenario's snapshots means.

use super::{
    Review, Status, Written,
    bounds::{self, Change, Subject},
};
use crate::{
    judge::{
        Finding, Judgement,
        advice::Evidence,
        blame::{self, Against},
        checks::amount,
    },
    ledger::Measurement,
    model::{
        CheckKind, Figure, Window,
        text::{self, MIB},
    },
    scenario::Scenario,
};

const LINES_SHOWN: usize = 6;

pub fn explain(
    reviews: &[(Review, Written)],
    scenario: &Scenario,
    measurement: &Measurement,
    strict: bool,
    judgement: &mut Judgement,
) {
    if reviews.is_empty() {
        judgement.notes.push(
            "a program has no snapshot on the simulator, so only its checks apply".to_owned(),
        );
    }
    let (mut differing, mut changes) = (Vec::new(), Vec::new());
    for entry @ (review, written) in reviews {
        let facts = review
            .recorded
            .as_ref()
            .map_or(&[][..], |recorded| &recorded.facts);
        judgement
            .recorded
            .extend(bounds::with_bounds(facts, scenario.tolerance));
        let file = &review.slot.file;
        let mut fail = |message, help| {
            judgement
                .findings
                .push(Finding::violation(CheckKind::Snapshot, message, help))
        };
        match written {
            Written::Failed(error) => fail(
                format!("could not write {error}"),
                "make `snapshots` writable, or set INSTA_UPDATE=no".into(),
            ),
            Written::InPlace => {
                judgement.notes.push(format!("recorded {file}"));
                continue;
            }
            _ => {}
        }
        match &review.status {
            Status::Matches => {}
            Status::OtherTolerance => {
                judgement.notes.push(format!(
                    "{file} shows the bounds of another tolerance; {}",
                    remedy(&[entry])
                ));
            }
            Status::Missing if review.slot.hardware.is_some() && !strict => {
                judgement.notes.push(format!(
                    "{file} does not exist, so this GPU's figures have no bounds; {}",
                    remedy(&[entry])
                ));
            }
            Status::Missing => fail(format!("{file} does not exist"), remedy(&[entry])),
            Status::Unreadable(error) => fail(error.in_file(file), error.help.to_owned()),
            Status::Differs(found) => {
                differing.push(entry);
                changes.extend(found);
            }
        }
    }
    if !differing.is_empty() {
        let mut finding = describe(changes, scenario, measurement);
        finding.details.extend(
            differing
                .iter()
                .filter_map(|(review, _)| review.other_driver()),
        );
        // One explanation is enough where a check has already given it.
        let accept = format!("if the change is intended, {}", remedy(&differing));
        let is_news = |help: &String| {
            !help.is_empty() && judgement.findings.iter().all(|other| other.help != *help)
        };
        finding.help = text::join(
            Some(finding.help)
                .filter(is_news)
                .into_iter()
                .chain([accept]),
            "; ",
        );
        let told = |site: &_| {
            judgement
                .findings
                .iter()
                .flat_map(|finding| &finding.causes)
                .any(|cause| cause.site == *site)
        };
        if finding
            .causes
            .first()
            .is_some_and(|cause| told(&cause.site))
        {
            finding.causes.truncate(1);
        }
        judgement.findings.push(finding);
    }
}

fn remedy(reviews: &[&(Review, Written)]) -> String {
    let pending: Vec<String> = reviews
        .iter()
        .filter(|(_, written)| *written == Written::Pending)
        .map(|(review, _)| format!("{}.new", review.slot.file))
        .collect();
    match &pending[..] {
        [] => "record it with `--update` or VRAMGATE_UPDATE=1".to_owned(),
        files => format!("run `vramgate accept` to take {}", files.join(" and ")),
    }
}

/// The change in contexts or bytes, where there was a figure both times.
fn difference(change: &Change) -> Option<i64> {
    let unit = if change.key.figure == Figure::ContextCount {
        1
    } else {
        MIB as i64
    };
    Some(
        (change.measured? as i64)
            .saturating_sub(change.recorded.as_ref()?.0 as i64)
            .saturating_mul(unit),
    )
}

fn describe(mut changes: Vec<&Change>, scenario: &Scenario, measurement: &Measurement) -> Finding {
    // Most telling first: the peak, a device, and the figure that is nearest to a cause.
    let nearness = [
        Figure::ContextCount,
        Figure::Allocated,
        Figure::ContextBytes,
        Figure::Other,
        Figure::Used,
    ];
    changes.sort_by_key(|change| {
        let (key, difference) = (&change.key, difference(change));
        let figure = nearness.iter().position(|figure| *figure == key.figure);
        (
            difference.is_none(),
            key.window != Window::Run,
            key.subject == Subject::Spread,
            figure,
            difference.map(i64::saturating_neg),
        )
    });
    let lead = changes[0];
    let figure = lead.key.figure;
    let mut finding = Finding::violation(
        CheckKind::Snapshot,
        "the marks or devices are not the recorded ones",
        "",
    );
    if let Some(difference) = difference(lead) {
        let direction = match (difference > 0, figure) {
            (true, _) => "more",
            (false, Figure::ContextCount) => "fewer",
            (false, _) => "less",
        };
        let what = match figure {
            Figure::ContextCount => {
                text::count(difference.unsigned_abs(), &format!("{direction} context"))
            }
            _ => format!(
                "{} {direction} `{}`",
                amount(figure, difference.unsigned_abs()),
                figure.name()
            ),
        };
        let subject = if lead.key.subject == Subject::Spread {
            "the spread".to_owned()
        } else {
            lead.key.subject.to_string()
        };
        finding.message = format!(
            "{subject} has {what} {} than recorded",
            lead.key.window.at()
        );
        if let (Subject::Device(device), Some(usages), 1..) = (
            lead.key.subject,
            measurement.at(&lead.key.window),
            difference,
        ) {
            let usage = &usages[device];
            let mut rise = difference as u64;
            if figure == Figure::ContextCount {
                rise *= usage.figures.or_zero(Figure::ContextBytes)
                    / usage.figures.or_zero(Figure::ContextCount);
                finding.message += &format!(": {}", text::size(rise));
            }
            let against = Against::Rise(rise);
            finding.causes = blame::causes(measurement, usage, figure, against);
            finding.help = Evidence::new(CheckKind::Snapshot, measurement)
                .contexts(scenario, |_, opening| {
                    figure == Figure::ContextCount && opening.device == device
                })
                .excess((device, usage), figure, against, rise)
                .help();
        }
    }
    // A mark that only repeats the peak's line adds nothing.
    let mut shown: Vec<&Change> = Vec::new();
    for change in &changes {
        let story = |c: &Change| (c.key.subject, c.key.figure, c.recorded.clone(), c.measured);
        if shown.len() < LINES_SHOWN && !shown.iter().any(|earlier| story(earlier) == story(change))
        {
            shown.push(change);
        }
    }
    finding.details = shown.iter().map(|change| line(change)).collect();
    if changes.len() > shown.len() {
        finding.details.push(format!(
            "and {}",
            text::count((changes.len() - shown.len()) as u64, "more line")
        ));
    }
    finding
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
