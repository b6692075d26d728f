//! What each step does to the figures, on separate GPUs and folded.

use crate::support::Project;

fn on_both_rigs(case: &str, check: impl Fn(&Project)) {
    for machine in ["cuda_order 1,0", "gpus 1"] {
        let project = Project::with_case(&format!("devices: 2\nprocesses:\n{case}")).on(machine);
        project.vramgate("run --update").exits(0);
        check(&project);
    }
}

#[test]
fn a_new_thread_starts_on_device_0_and_leaves_the_old_one_alone() {
    on_both_rigs(
        "  w: {steps: [set_device: 1, thread: [alloc: {size: 2 MiB}], alloc: {size: 8 MiB}]}",
        |project| {
            assert_eq!(project.figure("end", "allocated"), [2, 8]);
        },
    );
}

#[test]
fn naming_a_device_does_not_select_it() {
    on_both_rigs(
        "  w: {steps: [create_context: 1, alloc: {size: 2 MiB, device: 1}, alloc: {size: 8 MiB}]}",
        |project| {
            assert_eq!(
                (
                    project.figure("end", "contexts"),
                    project.figure("end", "allocated")
                ),
                (vec![1, 2], vec![8, 2])
            );
        },
    );
}

#[test]
fn a_freed_spike_is_in_the_peak_and_a_leak_in_the_end() {
    let steps =
        "repeat: {times: 5, steps: [alloc: {name: a, size: 1 GiB}, free: a, alloc: {size: 4 MiB}]}";
    on_both_rigs(&format!("  w: {{steps: [{steps}]}}"), |project| {
        assert_eq!(
            (
                project.figure("peak", "allocated"),
                project.figure("end", "allocated")
            ),
            (vec![1040, 0], vec![20, 0])
        );
    });
}

#[test]
fn freeing_a_scattered_buffer_frees_every_shard() {
    let steps = "scatter: {name: a, batch: 3, per_sample: 2 MiB}, mark: m, gather: {from: a, to: 1}, free: a";
    on_both_rigs(&format!("  w: {{steps: [{steps}]}}"), |project| {
        assert_eq!(
            (
                project.figure("m", "allocated"),
                project.figure("end", "allocated")
            ),
            (vec![4, 2], vec![0, 6])
        );
    });
}

#[test]
fn groups_have_their_own_homes_and_a_mark_sums_each_at_its_own_time() {
    let case = "  a: {count: 3, steps: [set_device: home, mark: m, alloc: {size: 2 MiB}]}\n  b: {home: 1, steps: [alloc: {size: 8 MiB, device: home}, mark: m]}";
    on_both_rigs(case, |project| {
        assert_eq!(
            (
                project.figure("m", "contexts"),
                project.figure("m", "allocated")
            ),
            (vec![2, 2], vec![0, 8])
        );
    });
}

#[test]
fn a_groups_visible_devices_do_not_renumber_the_scenarios() {
    on_both_rigs(
        "  w: {env: {CUDA_VISIBLE_DEVICES: 1}, steps: [init_runtime]}",
        |project| {
            assert_eq!(project.figure("peak", "contexts"), [0, 1]);
        },
    );
}

#[test]
fn a_group_without_a_home_may_open_nothing() {
    let project = Project::with_case(
        "processes: {w: {home: none, steps: [init_runtime]}}\nexpect: [stay_home: w]",
    );
    project
        .vramgate("run --update")
        .exits(1)
        .says("keep it off the GPU");
}

#[test]
fn a_check_with_no_context_to_look_at_is_inconclusive() {
    let project =
        Project::with_case("processes: {w: {steps: [mark: m]}}\nexpect: [max: {used: 1 GiB}]");
    project
        .vramgate("run --update")
        .exits(3)
        .says("no process opened a context");
    project.edit("cases/a.yaml", "used: 1 GiB", "contexts: 0");
    project.vramgate("run --update").exits(0);
}
