//! `vramgate doctor`.

use crate::support::Project;

#[test]
fn a_working_machine_is_measured_and_described() {
    let project = Project::new().on("gpus 2\ncontext_mib 300\ndriver 570.1");
    project
        .vramgate("doctor")
        .exits(0)
        .says("570.1, CUDA 13.0")
        .says("GPU 1")
        .says("`real` for up to 2 devices and `folded` for more")
        .says("one costs 300 MiB")
        .says("told apart")
        .never_says("PROBLEM");
    assert!(project.snapshots().is_empty());
}

#[test]
fn no_gpu_is_a_problem_only_under_ci() {
    Project::new()
        .vramgate("doctor")
        .exits(0)
        .says("picks `sim`")
        .says("finds no GPU")
        .says("no GPU was measured");
    Project::new()
        .env("CI", "true")
        .vramgate("doctor")
        .exits(3)
        .says("VRAMGATE_RIG=sim");
}

#[test]
fn each_problem_has_a_remedy() {
    for (fault, remedy) in [
        ("broken", "reboot"),
        ("no-cuda", "repair the driver"),
        ("no-bytes", "WSL2"),
    ] {
        let project = Project::new().on(&format!("gpus 1\nfault {fault}"));
        project
            .vramgate("doctor")
            .exits(3)
            .says("PROBLEM")
            .says(remedy)
            .never_says("one costs");
    }
}
