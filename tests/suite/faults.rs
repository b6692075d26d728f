//! Processes that are killed, stopped or unruly, the runner among them.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Project, Ran, VRAMGATE, eventually, files, is_running};

const BUSY: &str = "gpu-user open=0 meet=2 loop=100000000 alloc=2 free";

#[test]
fn a_process_that_is_killed_crashes_or_stops_in_mid_call_fails_and_is_gone() {
    for (signal, said) in [
        ("KILL", "code 137"),
        ("ABRT", "code 134"),
        ("STOP", "timed out"),
    ] {
        let script =
            format!("{BUSY} & gpu-user meet=2; vramgate mark a; kill -{signal} $!; wait $!");
        let timeout = if signal == "STOP" { "timeout: 3s" } else { "" };
        let project = Project::with_script(&script, timeout).on("gpus 1");
        project.vramgate("run --update").exits(1).says(said);
        assert!(!project.gpu_users().into_iter().any(is_running) && project.snapshots().is_empty());
    }
}

#[test]
fn a_worker_that_is_killed_while_it_waits_for_the_runner_fails_the_run() {
    let project = Project::with_case("processes:\n  a: {steps: [init_runtime]}\n  b: {steps: [repeat: {times: 500000, steps: [alloc: {name: b, size: 2 MiB}, free: b]}]}").on("gpus 1");
    let runner = project
        .command(VRAMGATE, "run --update")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let workers = eventually("the workers", || {
        Some(project.gpu_users()).filter(|users| users.len() == 2)
    });
    kill_process(
        Pid::from_raw(*workers.iter().min().unwrap() as i32).unwrap(),
        Signal::KILL,
    )
    .unwrap();
    crate::support::Ran::from(runner.wait_with_output().unwrap())
        .exits(1)
        .says("killed by SIGKILL");
    assert!(!workers.into_iter().any(is_running) && project.snapshots().is_empty());
}

#[test]
fn forking_from_several_threads_changes_no_figure() {
    let forks = "beside=loop=20+fork ".repeat(3);
    let project = Project::with_program(
        &format!("open=0 beside=open=0+loop=100+alloc=2 {forks}join"),
        "",
    );
    project.vramgate("run").exits(0);
    assert_eq!(
        (
            project.figure("peak", "contexts"),
            project.figure("peak", "used")
        ),
        (vec![1], vec![718])
    );
}

#[test]
fn garbage_on_the_mark_socket_is_inconclusive() {
    for words in ["open=0 garbage=3", "open=0 garbage=1000000"] {
        Project::with_program(words, "")
            .vramgate("run")
            .exits(3)
            .says("was refused");
    }
}

#[test]
fn endless_output_does_not_hold_off_the_timeout() {
    for command in ["yes", "cat /dev/zero"] {
        let ran = Project::with_script(command, "timeout: 1s")
            .vramgate("run")
            .exits(1)
            .says("timed out");
        assert!(ran.text.len() < 4000);
    }
}

#[test]
fn a_runner_that_is_killed_takes_its_whole_tree_and_nothing_else() {
    let hang = "$(command -v gpu-user) meet=9 hang";
    let tree = format!(
        "gpu-user detach open=0 meet=9 hang; (env -i {hang} &); (setsid env -u LD_PRELOAD {hang} &); sh -c 'setsid env -i {hang}; :' & {hang}"
    );
    let in_setup =
        Project::with_case("setup: [sh, script.sh]\nprocesses: {p: {steps: [init_runtime]}}");
    in_setup.write(
        "script.sh",
        &format!("(env -i {hang} &); setsid {hang} & {hang}"),
    );
    for (project, processes) in [(Project::with_script(&tree, ""), 5), (in_setup, 3)] {
        let project = project.on("gpus 1");
        let _neighbour = project.neighbour("open=0", "hang");
        let mut runner = project
            .command(VRAMGATE, "run")
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let met = eventually("the tree", || {
            Some(files(&project.path("met"))).filter(|met| met.len() == processes)
        });
        runner.kill().and_then(|()| runner.wait()).unwrap();
        eventually("the tree to die", || {
            (!met.iter().any(|pid| is_running(pid.parse().unwrap()))).then_some(())
        });
    }
}

#[test]
fn a_runner_that_is_short_of_descriptors_blames_no_command_and_skips_no_scenario() {
    let program = "processes: {p: {run: [gpu-user, open=0]}}";
    for (case, arguments) in [
        (program.to_owned(), "watch -- gpu-user open=0"),
        (program.to_owned(), "run"),
        (format!("setup: [sleep, 0]\n{program}"), "run"),
        (
            format!("requires: {{command: [sleep, 0]}}\n{program}"),
            "run",
        ),
        ("processes: {p: {steps: [init_runtime]}}".to_owned(), "run"),
    ] {
        let project = Project::with_case(&case);
        project.vramgate("run --update").exits(0);
        let run_with = |limit: u32| -> Ran {
            let script = format!("ulimit -n {limit}; exec \"$0\" {arguments}");
            let mut shell = project.command("sh", "-c");
            shell.args([&script, VRAMGATE]).output().unwrap().into()
        };
        let runs = (6..20).map(|limit| run_with(limit).never_says("could not start"));
        let short = runs.filter(|ran| ran.text.contains("ulimit -a"));
        let inconclusive: Vec<_> = short.map(|ran| ran.exits(3)).collect();
        assert!(!inconclusive.is_empty(), "{case}");
        run_with(64).exits(0);
    }
}

#[test]
fn a_thread_that_cannot_start_is_no_fault_of_its_step() {
    // No machine has room for such a stack.
    let env = "{RUST_MIN_STACK: 1000000000000000000}";
    Project::with_case(&format!(
        "processes: {{p: {{env: {env}, steps: [thread: [init_runtime]]}}}}"
    ))
    .vramgate("run")
    .exits(3)
    .says("no thread for a `thread` step");
}
