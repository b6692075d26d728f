//! What starts before NVML has answered: the first step worker on a machine with one GPU, and the
//! helpers of `watch`.

use std::{
    fs,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Stdio},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::support::{Project, Ran, VRAMGATE, eventually, files};

const MODEL: &str = "vramgate simulator";
const WORKERS: &str =
    "processes: {p: {count: 2, steps: [set_device: home, alloc: {size: 10 MiB}]}}";
/// Stands in front of the simulator's NVML, and does not load until there is a file `go`.
/// If there is a file `terminate`, it signals the runner first.
const SLOW_NVML: &str = r#"#include <fcntl.h>
#include <signal.h>
#include <unistd.h>
__attribute__((constructor)) static void stall(void) {
    close(creat("loading", 0600));
    if (!access("terminate", F_OK)) kill(getpid(), SIGTERM);
    for (int tries = 0; tries < 120000 && access("go", F_OK); tries++) usleep(1000);
}"#;

/// A project that has had one usual run, and the UUID of its GPU.
fn project(devices: usize) -> (Project, String) {
    let project = Project::with_case(&format!("devices: {devices}\n{WORKERS}")).on("gpus 1");
    project.vramgate("run --update").exits(0);
    let [lock] = &files(&project.path("tmp"))[..] else {
        panic!("a run leaves only its GPU's lock");
    };
    let uuid = lock["vramgate-".len()..lock.len() - ".lock".len()].to_owned();
    fs::remove_dir_all(project.path("machine/accounts")).unwrap();
    fs::remove_file(project.path("machine/libnvidia-ml.so.1")).unwrap();
    project.write("slow.c", SLOW_NVML);
    project.compile("-shared -fPIC -o machine/libnvidia-ml.so.1 slow.c -Wl,--no-as-needed -lcuda");
    (project, uuid)
}

/// Starts the gate where the kernel module claims to have this one GPU.
fn start(project: &Project, model: &str, uuid: &str) -> Child {
    let information = format!("Model: \t\t {model}\nIRQ: \t 41\nGPU UUID: \t {uuid}\n");
    project.write("driver/nvidia/gpus/0000:00:06.0/information", &information);
    let script = r#"mount --bind driver /proc/driver; exec "$0" run a --update"#;
    let mut command = project.command("unshare", "--map-root-user --mount sh -ec");
    command
        .args([script, VRAMGATE])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command.spawn().unwrap()
}

fn await_early_worker(project: &Project) {
    eventually("a worker", || project.gpu_users().pop());
}

fn finish(project: &Project, runner: Child) -> Ran {
    project.write("go", "");
    runner.wait_with_output().unwrap().into()
}

fn assert_terminated(project: &Project, mut runner: Child) {
    let status = eventually("the end", || runner.try_wait().unwrap());
    assert_eq!(status.signal(), Some(Signal::TERM.as_raw()));
    assert!(!project.gpu_users_running().contains(&true));
    assert_eq!(files(&project.path("tmp")).len(), 1);
}

#[test]
#[ignore = "needs user namespaces"]
fn it_is_kept_only_if_nvml_agrees_and_changes_no_figure() {
    for (model, workers) in [(MODEL, 2), ("another model", 3)] {
        for devices in [1, 2] {
            let (project, uuid) = project(devices);
            let figures = || ["contexts", "used"].map(|figure| project.figure("peak", figure));
            let usual = figures();
            let runner = start(&project, model, &uuid);
            await_early_worker(&project);
            finish(&project, runner).exits(0);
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
    let runner = start(&project, MODEL, &uuid.replace("51d0", "0bad"));
    finish(&project, runner).exits(0);
    assert_eq!(project.gpu_users_running(), [false; 2]);
}

#[test]
#[ignore = "needs user namespaces"]
fn a_driver_that_does_not_start_is_reported_as_usual() {
    let (project, uuid) = project(1);
    let project = project.on("gpus 1\nfault no-cuda");
    finish(&project, start(&project, MODEL, &uuid)).exits(3);
    let early = project.report()[0]["findings"].take();
    project.vramgate("run").exits(3);
    assert_eq!(project.report()[0]["findings"], early);
}

#[test]
#[ignore = "needs user namespaces"]
fn no_requirement_is_tried_beside_it() {
    let (project, uuid) = project(1);
    // An early worker would have a folder.
    project.write("alone.sh", "! ls -d tmp/*/");
    project.write(
        "cases/ab.yaml",
        &format!("requires: {{command: [sh, alone.sh]}}\n{WORKERS}"),
    );
    finish(&project, start(&project, MODEL, &uuid))
        .exits(0)
        .says("2 passed");
}

#[test]
#[ignore = "needs user namespaces"]
fn it_takes_no_step_if_another_file_is_invalid() {
    let (project, uuid) = project(1);
    project.write("cases/b.yaml", "processes: [");
    let runner = start(&project, MODEL, &uuid);
    await_early_worker(&project);
    finish(&project, runner).exits(2);
    assert_eq!(project.gpu_users_running(), [false]);
    // An account stays empty until its process holds memory.
    let account = project.read(&format!("machine/accounts/{}", project.accounts()[0]));
    assert!(account.bytes().all(|byte| byte == 0));
    assert_eq!(files(&project.path("tmp")).len(), 1);
}

#[test]
#[ignore = "needs user namespaces"]
fn a_signal_ends_a_run_whose_nvml_hangs_and_leaves_nothing() {
    let too_large_to_start = format!(
        "processes: {{p: {{env: {{BIG: {}}}, steps: [init_runtime]}}}}",
        "x".repeat(200_000)
    );
    for (is_known, case) in [
        (true, WORKERS),
        (false, WORKERS),
        (true, &too_large_to_start),
    ] {
        let (project, uuid) = project(1);
        project.write("cases/a.yaml", case);
        let runner = start(&project, MODEL, if is_known { &uuid } else { "GPU-????" });
        eventually("NVML", || project.path("loading").exists().then_some(()));
        if is_known && case == WORKERS {
            await_early_worker(&project);
        }
        kill_process(Pid::from_child(&runner), Signal::TERM).unwrap();
        assert_terminated(&project, runner);
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn a_signal_is_not_lost_to_an_invalid_file() {
    let (project, uuid) = project(1);
    project.write("go", "");
    project.write("terminate", "");
    // These are still being read when NVML has answered.
    let steps = "init_runtime, ".repeat(2000);
    for index in 0..20 {
        project.write(
            &format!("cases/{index}.yaml"),
            &format!("processes: {{p: {{steps: [{steps}]}}}}"),
        );
    }
    project.write("cases/b.yaml", "processes: [");
    assert_terminated(&project, start(&project, MODEL, &uuid));
}

/// Returns once the guardian and the witness run, with their ids.
fn watch_while_nvml_stalls(project: &Project, arguments: &str) -> (Child, Vec<String>) {
    let mut command = project.command(VRAMGATE, &format!("watch {arguments}"));
    let piped = command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let runner = piped.spawn().unwrap();
    let children = format!("/proc/{0}/task/{0}/children", runner.id());
    let helpers = eventually("two helpers", || {
        let ids = fs::read_to_string(&children).unwrap();
        Some(Vec::from_iter(ids.split_whitespace().map(str::to_owned))).filter(|ids| ids.len() == 2)
    });
    (runner, helpers)
}

fn have_ended(ids: &[String]) -> bool {
    !ids.iter()
        .any(|id| fs::exists(format!("/proc/{id}")).unwrap())
}

#[test]
fn a_watched_command_gets_the_right_shim_however_many_gpus_nvml_finds() {
    for (gpus, flags, used) in [
        (1, "--devices 2", &[518, 528][..]),
        (2, "--devices 2", &[518, 528]),
        (2, "", &[518, 528]),
        (2, "--rig folded --devices 2", &[518, 528]),
        (1, "--rig folded", &[528]),
    ] {
        let (project, _) = project(1);
        project.write("machine/machine.conf", &format!("gpus {gpus}"));
        let program = format!("gpu-user open=0 open={} alloc=10", used.len() - 1);
        let (runner, helpers) = watch_while_nvml_stalls(&project, &format!("{flags} -- {program}"));
        finish(&project, runner).exits(0);
        assert_eq!(project.figure("peak", "used"), used, "{gpus} {flags}");
        assert!(have_ended(&helpers));
        assert_eq!(files(&project.path("tmp")).len(), 1);
    }
}

#[test]
fn a_signal_ends_a_watch_whose_nvml_hangs_before_its_command_starts() {
    let (project, _) = project(1);
    let (runner, helpers) = watch_while_nvml_stalls(&project, "-- touch started");
    kill_process(Pid::from_child(&runner), Signal::TERM).unwrap();
    assert_terminated(&project, runner);
    assert!(have_ended(&helpers) && !project.path("started").exists());
}

#[test]
fn no_signal_is_kept_for_a_command_that_has_not_started() {
    for signal in [Signal::TERM, Signal::INT, Signal::USR1, Signal::ALARM] {
        for visible in [None, Some(("CUDA_VISIBLE_DEVICES", "0"))] {
            let (project, _) = project(1);
            // A shell's background job starts with SIGINT ignored.
            let words = format!("--default-signal {VRAMGATE} watch --devices 1 -- touch started");
            let mut command = project.command("env", &words);
            let mut runner = command.envs(visible).process_group(0).spawn().unwrap();
            eventually("NVML", || project.path("loading").exists().then_some(()));
            kill_process_group(Pid::from_child(&runner), signal).unwrap();
            let status = eventually("the end", || runner.try_wait().unwrap());
            assert_eq!(status.signal(), Some(signal.as_raw()), "{visible:?}");
            assert!(!project.path("started").exists());
        }
    }
}
