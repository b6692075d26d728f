//! `vramgate watch`.

use std::{os::unix::process::ExitStatusExt, process::Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Project, Ran, VRAMGATE, eventually, is_running};

#[test]
fn output_passes_through_and_the_report_follows_on_standard_error() {
    let project = Project::new().on("gpus 1");
    project.write("s.sh", "echo out; LOCAL_RANK=0 gpu-user open=0 alloc=100 meet=2 & LOCAL_RANK=1 gpu-user open=0 open=1 meet=2; wait");
    let output = project
        .command(VRAMGATE, "watch --devices 2 -- sh s.sh")
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"out\n");
    let ran = Ran::from(output)
        .exits(0)
        .says("2 devices folded on")
        .says("       0         2      1,136");
    let ran = ran
        .says("     0        618          -   gpu-user open=0")
        .says("     1        518        518   gpu-user");
    ran.says("stay_home: 1 of 2")
        .says("618 MiB more than device 1\n")
        .says("100 MiB in 1 allocation");
    assert_eq!(
        project.report()[0]["processes"].as_array().unwrap().len(),
        2
    );
    assert!(!project.path("cases").exists() && project.snapshots().is_empty());
}

#[test]
fn every_gpu_is_visible_by_default_and_unused_ones_are_no_imbalance() {
    let project = Project::new().on("gpus 3");
    project
        .vramgate("watch gpu-user open=2 alloc=4000")
        .exits(0)
        .never_says("balance");
    assert_eq!(project.figure("peak", "contexts"), [0, 0, 1]);
}

#[test]
fn one_command_makes_a_gate() {
    let project = Project::new().on("gpus 1").env("N", "100");
    project
        .vramgate("watch --save train/step -- gpu-user open=0 alloc=N")
        .exits(0)
        .says("saved cases/train/step.yaml");
    let case = "requires: {gpu: true}\nprocesses:\n  main:\n    run: [gpu-user, open=0, alloc=N]\nexpect:\n  - max: {contexts: 1}\n";
    assert_eq!(project.read("cases/train/step.yaml"), case);
    project.vramgate("run --strict").exits(0);
    project
        .vramgate("watch --save train/step -- touch ran")
        .exits(2)
        .says("already exists");
    project.vramgate("watch --save ../x -- touch ran").exits(2);
    assert!(!project.path("ran").exists());
    project
        .env("N", "200")
        .vramgate("run")
        .exits(1)
        .says("100 MiB more");
}

#[test]
fn a_failed_command_is_still_reported_and_never_saved() {
    let project = Project::new().on("gpus 1");
    project
        .vramgate("watch --save a -- gpu-user open=0 alloc=64 alloc=999999")
        .exits(1)
        .says("582")
        .says("nothing was saved");
    assert_eq!(project.figure("peak", "allocated"), [64]);
    project
        .vramgate("watch --save a -- no-such-program")
        .exits(1)
        .says("could not start")
        .never_says("GPU was not used");
    assert!(!project.path("cases").exists());
}

#[test]
fn it_says_when_it_simulates_and_when_the_gpu_was_not_used() {
    Project::new()
        .vramgate("watch -- true")
        .exits(0)
        .says("the GPU was not used")
        .says("no GPU was measured");
}

#[test]
fn a_signal_reaches_the_command_and_the_report_still_comes() {
    let project = Project::new().on("gpus 1");
    let watch = project
        .command(VRAMGATE, "watch --save a -- gpu-user open=0 meet=1 hang")
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    eventually("the command", || project.path("met").exists().then_some(()));
    kill_process(Pid::from_child(&watch), Signal::TERM).unwrap();
    let output = watch.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(Signal::TERM.as_raw()));
    Ran::from(output)
        .says("was killed by SIGTERM")
        .says("device 0 reached 518 MiB");
    assert!(!is_running(project.gpu_users()[0]) && !project.path("cases").exists());
}

#[test]
fn a_split_model_is_no_stray_and_its_gate_passes() {
    let project = Project::new().on("gpus 2");
    project
        .vramgate("watch --save a -- gpu-user open=0 alloc=2 open=1 alloc=2")
        .exits(0)
        .never_says("stay_home");
    project
        .vramgate("watch --save b -- gpu-user open=1")
        .exits(0);
    assert_eq!(
        ["a", "b"].map(|name| project
            .read(&format!("cases/{name}.yaml"))
            .contains("stay_home")),
        [false, true]
    );
    project.vramgate("run --strict").exits(0);
}
