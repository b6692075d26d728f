//! Spans, and the checks with `during`.

use crate::support::{MIB, Project, Ran};

fn run(script: &str, check: &str) -> Ran {
    let project = Project::with_script(script, &format!("devices: 2\nexpect: [{check}]"));
    let (live, replayed) = (
        project.vramgate("run --record saved"),
        project.vramgate("replay saved"),
    );
    assert_eq!(live.text.lines().last(), replayed.text.lines().last());
    live
}

#[test]
fn a_span_has_a_peak_of_its_own_and_the_worst_of_its_repeats_counts() {
    let script = "gpu-user open=0 alloc=900 free alloc=10 begin=all \
        begin=eval pooled=20 free-async end=eval begin=eval alloc=50 free end=eval begin=eval end=eval \
        begin=save alloc=80 free end=save end=all";
    for (pattern, held) in [
        ("eval", "60 MiB live during `eval`"),
        ("all", "90 MiB live during `all`"),
        ("'*v*'", "90 MiB live during `save`"),
    ] {
        run(script, &format!("max: {{live: 59 MiB, during: {pattern}}}"))
            .exits(1)
            .says(held)
            .says("MiB in 2 allocations");
    }
    run(script, "max: {live: 60 MiB, during: eval}").exits(0);
}

#[test]
fn the_worst_span_is_the_worst_for_each_check() {
    let script = "gpu-user open=1 open=0 begin=s end=s begin=s alloc=100 free end=s \
        begin=s alloc=400 open=1 alloc=400 free free end=s begin=s alloc=8 end=s";
    for (check, message) in [
        (
            "balance: {ratio: 1.1, during: s}",
            "100 MiB more than device 1",
        ),
        (
            "overhead: {max: 99%, during: s}",
            "contexts are 100% of device",
        ),
        ("growth: {during: s}", "device 1 grew by 8 MiB during `s`"),
    ] {
        run(script, check).exits(1).says(message);
    }
    run(script, "growth: {during: s, max: 8 MiB}").exits(0);
}

#[test]
fn ranks_need_not_be_in_step_and_jobs_in_turn_are_not_summed() {
    let span = "begin=s alloc=100 free end=s";
    let ranks = |second| {
        format!(
            "gpu-user open=0 meet-up=2 {span} meet=2 meet-end=2 & gpu-user open={second} meet-up=2 meet=2 {span} meet-end=2; wait"
        )
    };
    run(&ranks(1), "balance: {spread: 0, during: s}").exits(0);
    run(&ranks(0), "max: {live: 199 MiB, during: s}")
        .exits(1)
        .says("has 200 MiB live");
    run(
        &format!("gpu-user open=0 {span}; gpu-user open=0 {span}; true"),
        "max: {live: 100 MiB, during: s}",
    )
    .exits(0);
}

#[test]
fn a_span_covers_processes_that_do_not_send_it() {
    let script = "gpu-user open=0 alloc=900 free; gpu-user begin=s; gpu-user open=0 alloc=70; gpu-user open=0 alloc=30; gpu-user end=s; true";
    run(script, "max: {live: 1 MiB, during: s}")
        .exits(1)
        .says("has 70 MiB live");
    let beside = "gpu-user open=0 begin=s meet-up=2 meet=2 end=s meet-end=2 & \
        gpu-user meet-up=2; gpu-user open=0 alloc=70; gpu-user meet=2; gpu-user open=0 begin=s end=s meet-end=2; wait";
    run(beside, "max: {live: 1 MiB, during: s}")
        .exits(1)
        .says("has 70 MiB live");
}

#[test]
fn a_span_that_could_not_show_a_fault_is_inconclusive() {
    let max = "max: {live: 1 GiB, during: eval}";
    for (script, check, cause) in [
        (
            "gpu-user open=0 begin=evals end=evals",
            max,
            "did you mean `evals`?",
        ),
        (
            "gpu-user open=0 begin=eval end=eval begin=eval",
            max,
            "span `eval` never ended",
        ),
        (
            "gpu-user open=0 end=eval",
            max,
            "begin a span before you end it",
        ),
        (
            "gpu-user begin=eval end=eval open=0",
            max,
            "no process had a context during `eval`",
        ),
        ("gpu-user open=0 loop=1025 begin=eval", max, "at most 1,024"),
        (
            "gpu-user open=0 begin=s alloc=8; gpu-user open=0 end=s; true",
            "growth: {during: s}",
            "ended during `s`",
        ),
    ] {
        run(script, check).exits(3).says(cause);
    }
}

#[test]
fn the_worst_of_many_names_is_found_and_reports_keep_the_first() {
    let project = Project::with_program(
        "open=0 spans=1000",
        "expect: [max: {live: 1 MiB, during: step *}]",
    );
    project
        .vramgate("run")
        .exits(1)
        .says("2 MiB live during `step 700`");
    let spans = project.report()[0]["devices"][0]["spans"].take();
    assert_eq!(
        (spans.as_object().unwrap().len(), &spans["step 3"]["live"]),
        (256, &MIB.into())
    );
}

#[test]
fn during_stands_alone_and_needs_a_program() {
    for (check, message) in [
        (
            "max: {live: 1, at: a, during: b}",
            "takes the place of `at`",
        ),
        ("growth: {from: a, during: b}", "takes the place of `from`"),
        ("growth: {to: a}", "`from`"),
        ("max: {live: 1, during: ''}", "cases/a.yaml:4"),
    ] {
        Project::with_program("open=0", &format!("expect: [{check}]"))
            .vramgate("check")
            .exits(2)
            .says(message);
    }
    Project::with_case(
        "processes: {p: {steps: [init_runtime]}}\nexpect: [max: {live: 1, during: a}]",
    )
    .vramgate("check")
    .exits(2)
    .says("steps have no spans");
}
