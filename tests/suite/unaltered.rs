//! A watched program gets the signals and the variables that it would get without us.

use std::{
    io::{BufRead, BufReader},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::support::{Project, VRAMGATE, eventually, is_running};

/// SIGUSR1 ends it. Sent to `watch` last, that is passed on after any second copy of another signal.
const LOGS_SIGNALS: &str = "trap 'echo got >> log' INT TERM HUP USR2 XCPU; trap 'exit 0' USR1; echo up; while :; do sleep 0.01; done";

type Send = fn(Pid, Signal) -> rustix::io::Result<()>;

/// Sends each signal once the program has had the one before. Returns how `watch` ended, and how many arrived.
fn signal_watched(prefix: &str, send: Send, signals: &[Signal]) -> (ExitStatus, usize) {
    let project = Project::new();
    project.write("s.sh", LOGS_SIGNALS);
    project.write("log", "");
    let mut command = project.command(
        "env",
        &format!("--default-signal {VRAMGATE} watch {prefix} sh s.sh"),
    );
    let mut watch = command
        .process_group(0)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    BufReader::new(watch.stdout.take().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    let (pid, arrived) = (Pid::from_child(&watch), || {
        project.read("log").lines().count()
    });
    for (before, &signal) in signals.iter().enumerate() {
        send(pid, signal).unwrap();
        eventually("the signal", || {
            (arrived() > before || !is_running(watch.id().into())).then_some(())
        });
    }
    kill_process(pid, Signal::USR1).unwrap();
    (watch.wait().unwrap(), arrived())
}

#[test]
fn a_signal_arrives_once_whether_it_is_sent_to_the_group_or_to_watch_alone() {
    for signal in [Signal::INT, Signal::TERM, Signal::USR2, Signal::XCPU] {
        for (prefix, send) in [
            ("", kill_process as Send),
            ("", kill_process_group),
            ("setsid", kill_process_group),
        ] {
            let (status, arrived) = signal_watched(prefix, send, &[signal]);
            assert_eq!(
                (status.code(), arrived),
                (Some(0), 1),
                "{signal:?} {prefix}"
            );
        }
    }
}

#[test]
fn a_second_request_to_end_kills_the_program_and_is_no_success() {
    let (status, _) = signal_watched("", kill_process, &[Signal::TERM; 2]);
    assert_eq!(status.signal(), Some(Signal::TERM.as_raw()));
    let (status, arrived) = signal_watched("", kill_process, &[Signal::HUP; 2]);
    assert_eq!((status.code(), arrived), (Some(0), 2));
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
