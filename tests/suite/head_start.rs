//! The first step worker, which on a machine with one GPU starts before NVML has answered.

use crate::support::{Project, Ran, VRAMGATE, files};

const MODEL: &str = "vramgate simulator";
const FIRST: &str = "processes: {p: {count: 2, steps: [set_device: home, alloc: {size: 10 MiB}]}}";
/// Its requirement is tried before any run, and holds only once some process has started the driver.
const SECOND: &str = "requires: {command: [timeout, 60, sh, started.sh]}
processes: {p: {steps: [init_runtime]}}";
const STARTED: &str = "until [ -n \"$(find machine/accounts -type f)\" ]; do sleep 0.01; done";

/// A project, and the UUID of its GPU.
fn project(devices: usize) -> (Project, String) {
    let project = Project::with_case(&format!("devices: {devices}\n{FIRST}")).on("gpus 1");
    project.vramgate("run --update").exits(0);
    let [lock] = &files(&project.path("tmp"))[..] else {
        panic!("a run leaves only its GPU's lock");
    };
    let uuid = lock["vramgate-".len()..lock.len() - ".lock".len()].to_owned();
    std::fs::remove_dir_all(project.path("machine/accounts")).unwrap();
    (project, uuid)
}

/// Runs the gate where the kernel module claims to have this one GPU.
fn run_with_kernels_gpu(project: &Project, model: &str, uuid: &str) -> Ran {
    let information = format!("Model: \t\t {model}\nIRQ: \t 41\nGPU UUID: \t {uuid}\n");
    project.write("driver/nvidia/gpus/0000:00:06.0/information", &information);
    let script = r#"mount --bind driver /proc/driver; exec "$0" run --update"#;
    let mut command = project.command("unshare", "--map-root-user --mount sh -ec");
    command.args([script, VRAMGATE]).output().unwrap().into()
}

#[test]
#[ignore = "needs user namespaces"]
fn it_is_kept_only_if_nvml_agrees_and_changes_no_figure() {
    for (model, workers) in [(MODEL, 3), ("another model", 4)] {
        for devices in [1, 2] {
            let (project, uuid) = project(devices);
            let figures = || ["contexts", "used"].map(|figure| project.figure("peak", figure));
            let usual = figures();
            project.write("cases/b.yaml", SECOND);
            project.write("started.sh", STARTED);
            run_with_kernels_gpu(&project, model, &uuid)
                .exits(0)
                .says("2 passed");
            assert_eq!(figures(), usual);
            assert_eq!(project.gpu_users_running(), vec![false; workers]);
            assert_eq!(files(&project.path("tmp")).len(), 1);
        }
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn a_wrong_uuid_from_the_kernel_changes_no_verdict() {
    let (project, uuid) = project(2);
    run_with_kernels_gpu(&project, MODEL, &uuid.replace("51d0", "0bad"))
        .exits(0)
        .says("1 passed");
    assert_eq!(project.gpu_users_running(), [false; 2]);
}

#[test]
#[ignore = "needs user namespaces"]
fn a_driver_that_does_not_start_is_reported_as_usual() {
    let (project, uuid) = project(1);
    let project = project.on("gpus 1\nfault no-cuda");
    project.vramgate("run").exits(3);
    let usual = project.report()[0]["findings"].take();
    run_with_kernels_gpu(&project, MODEL, &uuid).exits(3);
    assert_eq!(project.report()[0]["findings"], usual);
}
