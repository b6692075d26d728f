//! A watched program gets the signals and the variables that it would get without us.

use std::{
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    process::Stdio,
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::support::{Project, VRAMGATE, eventually};

#[test]
fn a_signal_arrives_once_whether_it_is_sent_to_the_group_or_to_watch_alone() {
    // SIGUSR1 comes to `watch` last, and is passed on after any second copy of the signal.
    let script = "trap 'echo got >> log' INT TERM USR2; trap 'exit 0' USR1; echo up; while :; do sleep 0.01; done";
    for signal in [Signal::INT, Signal::TERM, Signal::USR2] {
        for send in [kill_process, kill_process_group] {
            let project = Project::new();
            project.write("s.sh", script);
            let mut command =
                project.command("env", &format!("--default-signal {VRAMGATE} watch sh s.sh"));
            let mut watch = command
                .process_group(0)
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .unwrap();
            BufReader::new(watch.stdout.take().unwrap())
                .read_line(&mut String::new())
                .unwrap();
            send(Pid::from_child(&watch), signal).unwrap();
            eventually("the signal", || project.path("log").exists().then_some(()));
            kill_process(Pid::from_child(&watch), Signal::USR1).unwrap();
            let status = watch.wait().unwrap();
            assert_eq!(
                (status.code(), &project.read("log")[..]),
                (Some(0), "got\n"),
                "{signal:?}"
            );
        }
    }
}

#[test]
fn ignored_signals_do_no_harm_and_stay_ignored() {
    let project = Project::new();
    let ignored = |prefix: &str| {
        let arguments =
            format!("--ignore-signal=CHLD,INT,USR1 {prefix} grep SigIgn /proc/self/status");
        let output = project.command("env", &arguments).output().unwrap();
        (output.status.code(), output.stdout)
    };
    assert_eq!(ignored(&format!("{VRAMGATE} watch")), ignored(""));
}

#[test]
fn a_groups_own_path_still_finds_vramgate() {
    Project::with_script("vramgate mark a", "    env: {PATH: \"/usr/bin:/bin\"}")
        .vramgate("run")
        .exits(0);
}

#[test]
fn numbered_devices_stay_numbered() {
    for (chosen, shown) in [("2,3", "2,3"), ("3,1", "3,1"), ("1,2", "0,1")] {
        let script = "echo $CUDA_VISIBLE_DEVICES > shown; CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES#*,} gpu-user open=0 alloc=8; CUDA_VISIBLE_DEVICES=0 gpu-user open=0 alloc=4";
        let project = Project::with_script(script, "devices: 2")
            .on("gpus 4")
            .env("CUDA_VISIBLE_DEVICES", chosen);
        project.vramgate("run").exits(0);
        assert_eq!(
            (project.read("shown").trim(), project.figure("peak", "live")),
            (shown, vec![4, 8])
        );
    }
}

#[test]
fn a_child_that_is_linked_to_musl_is_named_as_the_cause() {
    let script = "echo Error relocating $LD_PRELOAD: dlvsym: symbol not found >&2; exit 127";
    Project::with_script(script, "")
        .vramgate("run")
        .exits(1)
        .says("linked to musl");
}
