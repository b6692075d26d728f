//! What the runner makes of the simulated CUDA runtime's disclosures. The programs here make them
//! through the shim's function, as that runtime does.

use crate::{
    python::python,
    support::{Project, Ran},
};

const NOT_INCLUDED: &str =
    "loaded kernels, the libraries' own memory and any workspaces are not included";
const INSTALL: &str = "`pip install --force-reinstall torch`, without a CPU index";

/// `body` starts at line 3 of `main.py`.
fn served(body: &str, rest: &str) -> Project {
    let start = "from gpu import *\nsays('started'); touch(); take(100)";
    python(&format!("{start}\n{body}\n"), rest)
}

/// The live run and its replay, which must both exit with `code`.
fn run_and_replay(project: &Project, code: i32) -> [Ran; 2] {
    ["run --record saved", "replay saved"].map(|command| project.vramgate(command).exits(code))
}

#[test]
#[ignore = "needs Python"]
fn an_unknown_size_or_function_is_inconclusive_whatever_follows() {
    for (disclosure, message) in [
        (
            "says('size', 'nonzero')",
            "decided a tensor's size in `nonzero`",
        ),
        (
            "says('function', 'cudaX')",
            "called `cudaX`, which is not simulated",
        ),
    ] {
        for ending in ["pass", "raise SystemExit(1)"] {
            let project = served(
                &format!("{disclosure}\n{ending}"),
                "expect:\n  - max: {live: 1 MiB}",
            );
            for ran in run_and_replay(&project, 3) {
                ran.says(&format!("{message}\n  --> main.py:3"));
            }
            assert!(project.report()[0]["devices"][0]["peak"]["live"].is_null());
            assert!(project.snapshots().is_empty());
            project
                .harness("")
                .exits(101)
                .says("INCONCLUSIVE")
                .says(message);
        }
    }
    Project::new()
        .vramgate("watch --rig sim --save a -- gpu-user open=0 says=size/unique")
        .exits(3)
        .says("in `unique`")
        .says("nothing was saved");
}

#[test]
#[ignore = "needs Python"]
fn placeholders_give_one_note_and_a_small_recording() {
    let body = "for _ in range(300): says('value')\n".repeat(7);
    let project = served(&body, "");
    for ran in run_and_replay(&project, 0) {
        ran.says("placeholders: main.py:3, main.py:4, main.py:5, main.py:6, main.py:7 and 2 more lines\n");
    }
    let recording = project.read("saved/a.jsonl");
    assert_eq!(recording.matches("\"topic\":\"value\"").count(), 7);
    assert!(recording.lines().count() < 60, "{recording}");
}

#[test]
#[ignore = "needs Python"]
fn a_failure_or_a_timeout_after_a_placeholder_is_not_the_users() {
    let after = ", after reading a value that the simulator did not compute\n  --> main.py:3";
    for ran in run_and_replay(&served("says('value')\nassert False", ""), 3) {
        ran.says(&format!("exited with code 1{after}"))
            .says("AssertionError");
    }
    for ran in run_and_replay(&served("while True: says('value')", "timeout: 3s"), 3) {
        ran.says(&format!("timed out after 3s with `p` still running{after}"));
    }
    run_and_replay(&served("says('workspace', 'cuDNN')\nassert False", ""), 1);
}

#[test]
#[ignore = "needs Python"]
fn a_placeholder_excuses_neither_a_check_nor_a_shortage() {
    run_and_replay(
        &served("says('value')", "expect:\n  - max: {live: 1 MiB}"),
        1,
    );
    for ran in run_and_replay(&served("says('value')\ntake(900)", "capacity: 1 GiB"), 1) {
        ran.says("out of memory on device 0")
            .says("518 MiB in contexts, 100 MiB live, 0 MiB of cache\n")
            .says(NOT_INCLUDED);
    }
}

#[test]
#[ignore = "needs Python"]
fn workspaces_give_one_note_with_the_libraries_and_the_lines() {
    let body = "for _ in range(9): says('workspace', 'cuDNN')\nsays('workspace', 'cuFFT')\nsays('workspace', 'cuDNN')";
    for ran in run_and_replay(&served(body, ""), 0) {
        ran.says("the workspaces of cuDNN, cuFFT, whose")
            .says("asked for at main.py:3, main.py:4, main.py:5\n");
    }
}

#[test]
fn other_is_absent_and_every_report_says_what_used_lacks() {
    let project = Project::with_program("says=started open=0 alloc=100 mark=m", "capacity: 1 GiB");
    project
        .vramgate("run -v --html r.html --markdown r.md --junit r.xml")
        .exits(0)
        .says("headroom at peak: 406 MiB")
        .says(NOT_INCLUDED)
        .never_says("░");
    for file in ["r.html", "r.md", "r.xml", "report.json"] {
        assert!(project.read(file).contains(NOT_INCLUDED), "{file}");
    }
    let scenario = &project.report()[0];
    let device = &scenario["devices"][0];
    for figures in [
        &device["peak"],
        &device["marks"]["m"],
        &scenario["processes"][0]["peak"][0],
    ] {
        assert!(
            figures["other"].is_null() && figures["used"] == 618 << 20,
            "{figures}"
        );
    }
    project
        .vramgate("watch --rig sim -- gpu-user says=started open=0")
        .exits(0)
        .says(NOT_INCLUDED)
        .never_says("other memory");
}

#[test]
fn a_check_on_other_is_inconclusive_and_one_on_used_applies() {
    let words = "says=started open=0 alloc=600 open=1";
    let check = |check| Project::with_program(words, &format!("devices: 2\nexpect:\n  - {check}"));
    check("balance: {of: other, spread: 1 GiB}")
        .vramgate("run")
        .exits(3)
        .says("`other` is not known on the simulator");
    let ran = check("balance: {ratio: 1.1}")
        .env("VRAMGATE_ANNOTATIONS", "1")
        .vramgate("run")
        .exits(1);
    let annotation = ran.text.lines().find(|line| line.starts_with("::error"));
    assert!(annotation.unwrap().contains(NOT_INCLUDED), "{}", ran.text);
}

#[test]
#[ignore = "needs Python"]
fn a_pytorch_without_cuda_or_none_gets_the_command_that_installs_it() {
    for ending in ["", "raise SystemExit(1)"] {
        let main = format!("from gpu import *\nsays('cpu-build')\n{ending}");
        for ran in run_and_replay(&python(&main, "expect:\n  - max: {contexts: 0}"), 3) {
            ran.says("built without CUDA").says(INSTALL);
        }
    }
    for ran in run_and_replay(&served("says('cpu-build')", ""), 0) {
        ran.never_says(INSTALL);
    }
    let missing = || python("import sys\nsys.path.clear()\nimport torch", "");
    for ran in run_and_replay(&missing(), 1) {
        ran.says(INSTALL);
    }
    missing()
        .on("gpus 1")
        .vramgate("run")
        .exits(1)
        .never_says(INSTALL);
    let watch = |words| Project::new().vramgate(&format!("watch --rig sim -- {words}"));
    watch("true").exits(0).says(INSTALL);
    watch("gpu-user open=0").exits(0).never_says(INSTALL);
}

#[test]
fn watch_says_how_pytorch_gets_a_simulated_runtime_and_at_what_risk() {
    let project = Project::new();
    for command in ["watch --record saved -- gpu-user runtime", "replay saved"] {
        let ran = project.vramgate(command).exits(3);
        ran.says("with `--rig sim`")
            .says("a checkpoint of zeros")
            .never_says(INSTALL);
    }
}

#[test]
fn a_disclosure_that_cannot_be_understood_is_no_pass() {
    Project::with_program("open=0 says=nonsense", "")
        .vramgate("run")
        .exits(3)
        .says("could not measure");
}

#[test]
fn the_folding_shim_takes_disclosures_too() {
    Project::with_program("open=1 says=function/cudaX", "devices: 2")
        .on("gpus 1")
        .vramgate("run")
        .exits(3)
        .says("called `cudaX`");
}
