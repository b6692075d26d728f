//! Failing, hanging and interrupted runs leave nothing behind.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::process::ExitStatusExt,
    process::{Child, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{Project, VRAMGATE, eventually, example, is_running};

const ENDLESS: &str = "processes:\n  quick: {steps: [init_runtime]}\n  w:\n    count: 3\n    steps:\n      - repeat: {times: 500000, steps: [alloc: {name: b, size: 2 MiB}, free: b]}\n";

fn start(project: &Project, program: impl AsRef<std::path::Path>, arguments: &str) -> Child {
    project
        .command(program, arguments)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

#[test]
fn a_timeout_names_the_step_and_ends_every_worker() {
    let project = Project::with_case(&format!("timeout: 2s\n{ENDLESS}")).on("gpus 1");
    project
        .vramgate("run --update")
        .exits(1)
        .says("timed out after 2s with `w` rank")
        .says("cases/a.yaml:7:");
    assert_eq!(project.gpu_users_running(), [false; 4]);
    assert_eq!(
        project.report()[0]["devices"][0]["peak"]["used"],
        Value::Null
    );
    assert!(project.snapshots().is_empty());
}

#[test]
fn a_signal_ends_every_worker() {
    for (program, arguments, signal) in [
        (VRAMGATE.into(), "run", Signal::INT),
        (VRAMGATE.into(), "run", Signal::TERM),
        (VRAMGATE.into(), "run", Signal::KILL),
        (example("user-harness"), "", Signal::INT),
    ] {
        let project = Project::with_case(ENDLESS).on("gpus 1");
        let mut runner = start(&project, program, arguments);
        let workers = eventually("the workers", || {
            Some(project.gpu_users()).filter(|workers| workers.len() == 4)
        });
        kill_process(Pid::from_child(&runner), signal).unwrap();
        assert_eq!(runner.wait().unwrap().signal(), Some(signal.as_raw()));
        if signal == Signal::KILL {
            eventually("the workers to die", || {
                (!workers.iter().copied().any(is_running)).then_some(())
            });
        } else {
            assert!(!workers.into_iter().any(is_running));
            assert!(
                fs::read_dir(project.path("tmp"))
                    .unwrap()
                    .all(|entry| entry.unwrap().path().is_file())
            );
        }
    }
}

#[test]
fn running_out_of_memory_names_the_step_and_stops_the_others() {
    let project = Project::with_case(&format!(
        "{ENDLESS}  big: {{steps: [alloc: {{size: 1 TiB}}]}}\n"
    ))
    .on("gpus 1");
    project
        .vramgate("run --update")
        .exits(1)
        .says("cases/a.yaml:7:17  alloc")
        .says("out of memory")
        .says("too much is live");
    assert!(!project.gpu_users().into_iter().any(is_running) && project.snapshots().is_empty());
}

#[test]
fn a_second_run_waits_for_the_gpu() {
    let project = Project::with_case(ENDLESS).on("gpus 1");
    project.write("cases/b.yaml", "processes: {w: {steps: [init_runtime]}}");
    let mut first = start(&project, VRAMGATE, "run a");
    eventually("the workers", || project.gpu_users().first().copied());
    let mut second = start(&project, VRAMGATE, "run b --update");
    let line = BufReader::new(second.stderr.take().unwrap()).lines().next();
    kill_process(Pid::from_child(&first), Signal::INT).unwrap();
    first.wait().unwrap();
    assert!(second.wait().unwrap().success());
    assert!(
        line.unwrap()
            .unwrap()
            .starts_with("waiting for another vramgate run")
    );
}
