//! Marks that cannot show what a check asks about, and processes that end or are replaced.

use crate::support::Project;

const GROWTH: &str = "expect: [growth: {from: warm, to: done}]";

#[test]
fn a_check_at_a_mark_without_a_context_is_inconclusive_unless_it_asks_for_nothing() {
    for (check, code) in [
        ("max: {allocated: 10 MiB, at: after}", 3),
        ("balance: {ratio: 1.1, at: after}", 3),
        ("overhead: {max: 50%, at: after}", 3),
        ("growth: {from: before, to: after}", 3),
        ("max: {contexts: 0, at: after}", 0),
        ("max: {allocated: 0, at: after}", 0),
    ] {
        let script = "vramgate mark before; gpu-user open=0 alloc=100; vramgate mark after";
        let ran = Project::with_script(script, &format!("devices: 2\nexpect: [{check}]"))
            .vramgate("run")
            .exits(code);
        assert_eq!(ran.text.contains("no process had a context at"), code == 3);
    }
}

#[test]
fn growth_never_passes_over_a_process_that_ended_or_was_replaced_between_the_marks() {
    let leaver = "gpu-user open=0 meet=2 mark=warm meet-gone=2 mark=done & gpu-user open=0 meet=2 mark=warm alloc=100; gpu-user meet-gone=2; wait";
    for script in [
        leaver,
        "gpu-user open=0 mark=warm alloc=100 exec open=0 mark=done",
    ] {
        Project::with_script(script, GROWTH)
            .vramgate("run")
            .exits(3)
            .says("ended between `warm` and `done`");
    }
    let helper = "gpu-user open=0 mark=warm meet=2 meet-gone=2 mark=done & gpu-user meet=2; gpu-user open=0 alloc=100; gpu-user meet-gone=2; wait";
    Project::with_script(helper, GROWTH)
        .vramgate("run")
        .exits(0);
}

#[test]
fn growth_never_passes_if_its_first_mark_came_last() {
    let two = "gpu-user open=0 mark=warm alloc=8 mark=done mark=warm meet=2 & gpu-user open=0 mark=warm meet=2 mark=done; wait";
    for script in ["gpu-user open=0 mark=warm alloc=8 mark=done mark=warm", two] {
        Project::with_script(script, GROWTH)
            .vramgate("run")
            .exits(3)
            .says("`done` was sent before the last `warm`");
    }
}

#[test]
fn jobs_in_turn_are_not_summed_because_the_shell_execs_the_last() {
    let project = Project::with_script(
        "gpu-user open=0 alloc=1000 mark=m && exec gpu-user open=0 alloc=600 mark=m",
        "",
    );
    project.vramgate("run").exits(0);
    assert_eq!(
        [project.figure("peak", "used"), project.figure("m", "used")],
        [[1518], [1118]]
    );
}

#[test]
fn memory_that_a_forked_child_keeps_counts_for_as_long_as_it_does() {
    let project = Project::with_script(
        "gpu-user open=0 alloc=100 detach meet=2; gpu-user open=0 alloc=10 mark=m meet=2",
        "",
    );
    project.vramgate("run").exits(0);
    assert_eq!(
        [project.figure("peak", "used"), project.figure("m", "used")],
        [[1146], [1146]]
    );
}

#[test]
fn a_later_job_does_not_hide_the_growth_of_an_earlier_one() {
    for (first, code, text) in [
        ("alloc=500 mark=done", 1, "grew by 500 MiB"),
        ("alloc=500", 3, "ended between"),
        ("mark=done", 0, "1 passed"),
    ] {
        let script =
            format!("gpu-user open=0 mark=warm {first}; gpu-user open=0 mark=warm mark=done; true");
        Project::with_script(&script, GROWTH)
            .vramgate("run")
            .exits(code)
            .says(text);
    }
}
