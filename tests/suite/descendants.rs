//! A program's children, however they are started.

use crate::support::{Project, is_running};

#[test]
fn forks_execs_and_new_sessions_are_all_followed() {
    for start in [
        "fork",
        "exec",
        "detach",
        "fork fork exec",
        "close-descriptors",
    ] {
        let project = Project::with_program(&format!("{start} open=0 alloc=8 stack=4096"), "");
        project.vramgate("run").exits(0);
        assert_eq!(project.figure("peak", "used"), [518 + 8 + 792], "{start}");
    }
}

#[test]
fn a_fork_or_an_exec_does_not_count_the_parents_memory_again() {
    for words in [
        "open=0 alloc=8 fork mark=m",
        "open=0 alloc=8 exec open=0 alloc=8 mark=m",
    ] {
        let project = Project::with_program(words, "");
        project.vramgate("run").exits(0);
        assert_eq!(
            ["peak", "m"].map(|point| project.figure(point, "used")),
            [[526]; 2],
            "{words}"
        );
    }
}

#[test]
fn children_add_up_only_while_alive_together() {
    for (script, contexts) in [
        ("gpu-user open=0; gpu-user open=0", 1),
        ("gpu-user open=0 meet=2 & gpu-user meet=2 open=0; wait", 2),
    ] {
        let project = Project::with_script(script, "");
        project.vramgate("run").exits(0);
        assert_eq!(project.figure("peak", "contexts"), [contexts]);
    }
}

#[test]
fn a_worker_that_outlives_its_parent_fails_and_is_gone() {
    let project = Project::with_script(
        "gpu-user detach open=0 alloc=8 meet=2 hang; gpu-user meet=2",
        "",
    )
    .on("gpus 1");
    project
        .vramgate("run --update")
        .exits(1)
        .says("released: 1 process still held the GPU")
        .says("held 526 MiB: gpu-user detach");
    assert_eq!(project.gpu_users_running(), [false]);
    assert!(project.snapshots().is_empty());
}

#[test]
fn a_fork_that_keeps_its_dead_parents_memory_fails() {
    Project::with_program("open=0 detach hang", "")
        .vramgate("run")
        .exits(1)
        .says("a forked child kept its memory");
}

#[test]
fn a_leftover_without_gpu_memory_is_killed_with_a_note() {
    let project = Project::with_script("gpu-user hang & echo $! > pid; gpu-user open=0", "");
    project
        .vramgate("run")
        .exits(0)
        .says("note: killed 1 process");
    assert!(!is_running(project.read("pid").trim().parse().unwrap()));
}

#[test]
fn a_timeout_ends_descendants_in_other_sessions() {
    let project = Project::with_script(
        "gpu-user detach open=0 hang; echo waiting; gpu-user hang",
        "timeout: 2s",
    )
    .on("gpus 1");
    project
        .vramgate("run")
        .exits(1)
        .says("timed out")
        .says("| waiting");
    assert_eq!(project.gpu_users_running(), [false]);
}

#[test]
fn a_child_that_the_shim_cannot_see_is_never_a_pass() {
    // The stand-in driver is found through LD_LIBRARY_PATH, where a real one needs nothing.
    let hidden = "env -i LD_LIBRARY_PATH=$LD_LIBRARY_PATH $(command -v gpu-user)";
    let while_marking = format!(
        "{hidden} open=0 meet=2 & until [ -d met ]; do :; done; gpu-user mark=m meet=2; wait"
    );
    for (machine, script) in [
        ("gpus 0", format!("{hidden} open=0")),
        (
            "gpus 0",
            "env -u VRAMGATE_SOCKET gpu-user open=0".to_owned(),
        ),
        ("gpus 1", while_marking.clone()),
        // It lands on a GPU that is not even the scenario's.
        ("cuda_order 1,0", while_marking),
    ] {
        let project = Project::with_script(&script, "expect: [max: {contexts: 0}]").on(machine);
        project
            .vramgate("run --update")
            .exits(3)
            .says("INCONCLUSIVE")
            .says("did not see it take");
        assert!(
            project.report()[0]["devices"][0]["peak"]["contexts"].is_null()
                && project.snapshots().is_empty()
        );
    }
}

#[test]
fn an_empty_environment_is_harmless_away_from_the_gpu() {
    Project::with_script(
        "env -i $(command -v gpu-user)",
        "expect: [max: {contexts: 0}]",
    )
    .vramgate("run")
    .exits(0);
}

#[test]
fn somebody_elses_process_is_neither_counted_nor_touched() {
    let project = Project::with_program("open=0", "").on("gpus 1");
    let mut other = project
        .command("gpu-user", "open=0 alloc=64 meet=2")
        .spawn()
        .unwrap();
    crate::support::eventually("the other process", || {
        project.path("met").exists().then_some(())
    });
    project.vramgate("run").exits(0);
    assert_eq!(project.figure("peak", "used"), [518]);
    project.write("met/test", "");
    assert!(other.wait().unwrap().success());
}

#[test]
fn an_orphan_can_be_a_known_bug_which_must_then_happen() {
    let known = "expect_failure: [released]";
    let project =
        Project::with_script("gpu-user open=0 meet=2 hang & gpu-user meet=2", known).on("gpus 1");
    let ran = project.vramgate("run --update --verbose").exits(0);
    ran.says("released (expected): 1 process")
        .says("tests/programs/gpu_user.rs:");
    assert_eq!(project.snapshots().len(), 1);
    assert!(!project.gpu_users().into_iter().any(is_running));

    let project = Project::with_program("open=0", known);
    project
        .vramgate("run")
        .exits(1)
        .says("under `expect_failure`, but it held");
    Project::with_program("open=0", "expect: [released: p]")
        .vramgate("check")
        .exits(2)
        .says("takes no value");
    Project::with_program("open=0", "expect: [released]")
        .vramgate("run")
        .exits(0);
}
