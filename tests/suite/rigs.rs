//! Choosing a rig, and machines that cannot measure.

use serde_json::Value;

use crate::support::Project;

const TWO_DEVICES: &str =
    "devices: 2\nprocesses: {w: {steps: [set_device: 1, alloc: {size: 64 MiB}]}}\n";

#[test]
fn the_same_snapshots_pass_on_every_rig() {
    let mut figures = Vec::new();
    for (rig, machine) in [
        ("sim", "gpus 0"),
        ("folded", "gpus 1"),
        ("real", "cuda_order 2,0,3,1"),
    ] {
        let project = Project::with_our_cases().on(machine);
        project
            .vramgate(&format!("run --rig {rig}"))
            .exits(0)
            .says("10 passed, 0 failed");
        let report = project.report();
        let scenarios = report.as_array().unwrap();
        assert!(scenarios.iter().all(|scenario| scenario["rig"] == rig));
        figures.push(
            scenarios
                .iter()
                .map(|scenario| scenario["devices"].clone())
                .collect::<Vec<_>>(),
        );
    }
    assert!(figures[0] == figures[1] && figures[1] == figures[2]);
}

#[test]
fn a_context_is_measured_and_never_assumed() {
    let project = Project::with_case(TWO_DEVICES).on("gpus 1\ncontext_mib 102");
    project.vramgate("run --update").exits(0);
    assert_eq!(
        (
            project.figure("peak", "context"),
            project.figure("peak", "used")
        ),
        (vec![0, 102], vec![0, 166])
    );
}

#[test]
fn auto_prefers_real_then_folded_then_sim() {
    for (gpus, rig) in [(3, "real"), (2, "real"), (1, "folded"), (0, "sim")] {
        let project = Project::with_case(TWO_DEVICES).on(&format!("gpus {gpus}"));
        project
            .vramgate("run --update")
            .exits(0)
            .says(&format!("on rig `{rig}`"));
    }
}

#[test]
fn the_users_visible_devices_count_in_cudas_order() {
    let project = Project::with_case(&format!("requires: {{free: 1 TiB}}\n{TWO_DEVICES}"));
    let project = project
        .on("cuda_order 2,0,3,1")
        .env("CUDA_VISIBLE_DEVICES", "2,0");
    project.vramgate("run").exits(3).says("free on GPU 3");
    project.edit("cases/a.yaml", "1 TiB", "1 GiB");
    project
        .vramgate("run --update")
        .exits(0)
        .says("on rig `real`");
    assert_eq!(project.figure("peak", "allocated"), [0, 64]);
    project
        .env("CUDA_VISIBLE_DEVICES", "")
        .vramgate("run")
        .exits(0)
        .says("CUDA_VISIBLE_DEVICES hides every GPU");
}

#[test]
fn the_simulator_is_never_assumed_when_strict_or_when_the_driver_is_broken() {
    Project::with_case(TWO_DEVICES)
        .vramgate("run --strict")
        .exits(3)
        .says("--rig sim");
    Project::with_case(TWO_DEVICES)
        .env("CI", "true")
        .vramgate("run")
        .exits(3)
        .says("VRAMGATE_RIG=sim");
    Project::with_case(TWO_DEVICES)
        .env("CI", "true")
        .vramgate("run --no-strict --update")
        .exits(0);
    Project::with_case(TWO_DEVICES)
        .env("CI", "false")
        .vramgate("run --update")
        .exits(0);
    for fault in ["broken", "no-cuda"] {
        let project = Project::with_case(TWO_DEVICES).on(&format!("fault {fault}"));
        project.vramgate("run --update").exits(3).says("--rig sim");
        assert!(project.snapshots().is_empty());
    }
}

#[test]
fn a_context_without_a_reading_is_inconclusive_and_null() {
    for fault in ["mps", "no-bytes"] {
        let project = Project::with_case(&format!("{TWO_DEVICES}expect: [max: {{used: 1 GiB}}]"))
            .on(&format!("fault {fault}"));
        project
            .vramgate("run --update")
            .exits(3)
            .says("INCONCLUSIVE")
            .says("--pid=host");
        let peak = &project.report()[0]["devices"][1]["peak"];
        assert_eq!(
            (&peak["contexts"], &peak["used"]),
            (&Value::from(1), &Value::Null)
        );
        assert!(project.snapshots().is_empty());
    }
}

#[test]
fn free_memory_is_needed_on_each_device_and_summed_when_folded() {
    let case = format!("requires: {{free: 3 GiB}}\n{TWO_DEVICES}");
    Project::with_case(&case)
        .on("gpus 2\nmemory_mib 4096")
        .vramgate("run --update")
        .exits(0);
    let folded = Project::with_case(&case).on("gpus 1\nmemory_mib 4096");
    folded
        .vramgate("run")
        .exits(3)
        .says("SKIP")
        .says("needs 6,144 MiB free");
    folded
        .vramgate("run --strict")
        .exits(1)
        .says("a skip fails");
}

#[test]
fn unmet_requirements_skip() {
    let project = Project::with_case(&format!("requires: {{gpu: true}}\n{TWO_DEVICES}"));
    project.write(
        "cases/b.yaml",
        &format!("requires: {{command: ['true']}}\n{TWO_DEVICES}"),
    );
    project
        .vramgate("run --rig sim --strict --update")
        .exits(0)
        .says("1 passed, 0 failed, 1 skipped");
    project.edit("cases/b.yaml", "'true'", "'false'");
    project
        .vramgate("run b")
        .exits(3)
        .says("needs `false` to succeed");
    project.vramgate("run b --rig sim --strict").exits(1);
    Project::with_case(TWO_DEVICES)
        .on("gpus 1")
        .vramgate("run --rig real")
        .exits(3)
        .says("needs 2 GPUs");
}

#[test]
fn a_temporary_folder_with_a_space_does_not_blind_the_shim() {
    let project = Project::with_case(TWO_DEVICES);
    project.write("my tmp/keep", "");
    let folder = project.path("my tmp");
    let project = project.env("TMPDIR", folder.to_str().unwrap());
    project.vramgate("run --update").exits(0);
    assert_eq!(project.figure("peak", "contexts"), [0, 1]);
}
