//! One page that needs nothing else: no script, font or request.

mod chart;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{cause, comparison, wording};
use crate::{
    judge::{Finding, Kind, Outcome},
    ledger::Measurement,
    model::{
        Figure, Figures, Site,
        text::{self, grouped, inert, to_mib},
    },
};

const PARTS: [Figure; 3] = [Figure::ContextBytes, Figure::Allocated, Figure::Other];
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";
/// With more failures than this, a reader needs the list first.
const MOST_OPEN: usize = 5;
const SITES_SHOWN: usize = 8;

pub fn render(outcomes: &[Outcome]) -> String {
    let title = wording::title(outcomes);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (title) }
                @if let Some(caveat) = wording::caveat(outcomes) { p.caveat { "Note: " (caveat) "." } }
                @for hardware in wording::hardware(outcomes) { p.quiet { (inert(&hardware)) } }
                @for (index, outcome) in wording::failures_first(outcomes).into_iter().enumerate() {
                    @let stands_out = outcome.verdict().stops_the_build() || outcomes.len() == 1;
                    (scenario(outcome, stands_out && index < MOST_OPEN))
                }
            }
        }
    };
    page.into_string() + "\n"
}

fn mib(bytes: u64) -> String {
    grouped(to_mib(bytes))
}

fn scenario(outcome: &Outcome, open: bool) -> Markup {
    let measurement = outcome
        .measurement
        .as_ref()
        .filter(|m| m.knows(Figure::Used) && m.saw_a_context());
    let word = outcome.verdict().word();
    html! {
        details.scenario open[open] {
            summary {
                span class={ "verdict " (word.to_lowercase()) } { (word) }
                span.name { (inert(&outcome.scenario.name)) }
                span.quiet { (inert(&wording::rig(outcome))) }
                span.fullest {
                    @if let Some(measurement) = measurement.filter(|m| !m.cut_short) {
                        (mib(measurement.most_used())) " MiB"
                    }
                }
            }
            @for prose in wording::prose(outcome) { p.quiet { (inert(&prose)) } }
            @if let Some(measurement) = measurement {
                @if measurement.cut_short { p.caveat { "These figures end where the run was stopped." } }
                (chart::devices(outcome, measurement))
            }
            @for each in &outcome.findings { (finding(each)) }
            @for note in outcome.skipped.iter().chain(&outcome.notes) { p.note { (inert(note)) } }
            @if let Some(measurement) = measurement {
                div.tables { (split(measurement)) (compared(outcome)) }
                (sites(measurement))
            }
        }
    }
}

fn stack(site: Option<&Site>, note: &str) -> Markup {
    let places = site.map(cause::places).unwrap_or_default();
    html! {
        div.stack {
            @if let Some(first) = places.first() { b { (inert(first)) } "  " }
            span.quiet { (inert(note)) }
            @for place in places.iter().skip(1) { "\n    " (inert(place)) }
        }
    }
}

fn finding(finding: &Finding) -> Markup {
    let tone = match finding.kind {
        Kind::Violation => "fail",
        Kind::Unmeasured => "inconclusive",
        Kind::Known | Kind::Remark => "remark",
    };
    let lines = |lines: Vec<&str>| text::join(lines.into_iter().map(inert), "\n");
    html! {
        div class={ "finding " (tone) } {
            p { b { (wording::label(finding)) ": " } (inert(&finding.message)) }
            @if !finding.details.is_empty() { div.stack { (lines(finding.details.iter().map(String::as_str).collect())) } }
            @for cause in &finding.causes { (stack(cause.site.as_ref(), &cause.note)) }
            @if !finding.output.is_empty() { div.stack.output { (lines(finding.output.lines().collect())) } }
            @if !finding.help.is_empty() { p.quiet { "help: " (inert(&finding.help)) } }
        }
    }
}

/// The parts may peak at different times, so they share out the bar of `used`.
fn bar(figures: Figures, fullest: u64) -> Markup {
    let parts: u64 = PARTS.iter().map(|&part| figures.or_zero(part)).sum();
    let scale =
        100.0 * figures.or_zero(Figure::Used) as f64 / fullest.max(1) as f64 / parts.max(1) as f64;
    html! {
        div.bar { @for part in PARTS {
            i class=(part.name()) style=(format!("width:{:.1}%", figures.or_zero(part) as f64 * scale)) {}
        } }
    }
}

fn split(measurement: &Measurement) -> Markup {
    html! {
        table {
            caption { "At the peak, in MiB" }
            tr { td {} th { "contexts" } th { "used" } @for part in PARTS { th { (part.name()) } } td {} }
            @for (device, usage) in measurement.peak().iter().enumerate() {
                @let figures = usage.figures;
                tr {
                    th.label { "device " (device) }
                    td { (figures.or_zero(Figure::ContextCount)) }
                    td { b { (mib(figures.or_zero(Figure::Used))) } }
                    @for part in PARTS { td { (mib(figures.or_zero(part))) } }
                    td { (bar(figures, measurement.most_used())) }
                }
            }
        }
    }
}

fn compared(outcome: &Outcome) -> Markup {
    html! {
        @if !outcome.recorded.is_empty() {
            table {
                caption { "Against the snapshot" }
                tr { @for (column, title) in comparison::TITLES.iter().enumerate() { th.label[column < 2] { (title) } } }
                @for row in comparison::rows(outcome) {
                    tr.changed[row.is_out_of_bounds] {
                        @for (column, cell) in row.cells.iter().enumerate() { td.label[column < 2] { (inert(cell)) } }
                    }
                }
            }
        }
    }
}

/// The largest holders at the peak, whether or not a check blames them.
fn sites(measurement: &Measurement) -> Markup {
    let mut sites = std::collections::BTreeMap::<_, (u64, Vec<u64>)>::new();
    for (usage, device) in measurement.peak().iter().zip(0..) {
        for (holdings, noun) in [
            (&usage.contexts, "contexts"),
            (&usage.allocations, "allocations"),
            (&usage.stacks, "stacks"),
        ] {
            for (site, held) in holdings
                .iter()
                .filter(|(site, held)| site.is_some() && held.bytes > 0)
            {
                let (bytes, devices) = sites.entry((*site, noun)).or_default();
                *bytes += held.bytes;
                devices.push(device);
            }
        }
    }
    let mut sites: Vec<_> = sites.into_iter().collect();
    sites.sort_by_key(|(_, (bytes, _))| std::cmp::Reverse(*bytes));
    html! {
        details.sites {
            summary { "Where the memory was taken" }
            @for ((site, noun), (bytes, devices)) in sites.into_iter().take(SITES_SHOWN) {
                @let note = format!("{} in {noun} on {}", text::size(bytes), text::numbered("device", devices));
                (stack(measurement.site(site).map(Site::excerpt).as_ref(), &note))
            }
        }
    }
}
