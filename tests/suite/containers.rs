//! A PID namespace, in which every process, group and session outside has the id 0.

use std::process::{Command, Stdio};

use crate::support::{Project, Ran, VRAMGATE, eventually, files};

/// Runs a script as the namespace's first process. `$0` is vramgate.
fn inside(project: &Project, options: &str, script: &str) -> Command {
    let options = format!("--map-root-user --pid --kill-child {options} sh -ec");
    let mut command = project.command("unshare", &options);
    command
        .args([script, VRAMGATE])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

fn run_inside(project: &Project, options: &str, script: &str) -> Ran {
    inside(project, options, script).output().unwrap().into()
}

#[test]
#[ignore = "needs user namespaces"]
fn a_runner_that_is_killed_takes_its_tree_though_its_session_began_outside() {
    let project = Project::with_script(
        "(env -i $(command -v gpu-user) meet=9 hang &); gpu-user meet=9 hang",
        "",
    );
    // The namespace would end the survivors, so they are looked for from within.
    let script = r#""$0" run & runner=$!
        timeout 60 sh -c 'until [ "$(ls met 2>/dev/null | wc -l)" = 2 ]; do sleep 0.01; done'
        kill -KILL $runner
        for pid in $(ls met); do
            timeout 60 sh -c "while grep -qs ') [^Z] ' /proc/$pid/stat; do sleep 0.01; done"
        done"#;
    run_inside(&project.on("gpus 1"), "--mount-proc", script).exits(0);
}

#[test]
#[ignore = "needs user namespaces"]
fn watch_and_background_programs_work_though_the_group_began_outside() {
    let case = "processes:
  server: {run: [gpu-user, open=0, meet=2, hang], background: true}
  client: {run: [gpu-user, meet=2]}";
    for script in [r#""$0" run --update"#, r#""$0" watch -- gpu-user open=0"#] {
        // The simulator remembers ids, which each namespace gives out anew.
        let project = Project::with_case(case).on("gpus 1");
        run_inside(&project, "--mount-proc", script).exits(0);
        assert_eq!(project.figure("peak", "contexts"), [1]);
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn a_mark_from_outside_is_taken() {
    let project = Project::with_script(
        r#"printf %s "$VRAMGATE_MARK" > socket; gpu-user open=0 meet=2"#,
        "",
    )
    .on("gpus 1");
    let runner = inside(&project, "--mount-proc", r#""$0" run --update"#)
        .spawn()
        .unwrap();
    eventually("the program", || files(&project.path("met")).pop());
    let marked = project
        .command(VRAMGATE, "mark outside")
        .env("VRAMGATE_MARK", project.read("socket"))
        .output();
    project.write("met/outside", "");
    Ran::from(runner.wait_with_output().unwrap()).exits(0);
    Ran::from(marked.unwrap()).exits(0);
    assert_eq!(project.figure("outside", "contexts"), [1]);
}

#[test]
#[ignore = "needs user namespaces"]
fn the_proc_of_another_namespace_is_inconclusive() {
    let project = Project::with_program("open=0", "");
    run_inside(&project, "", r#""$0" run --update"#)
        .exits(3)
        .says("/proc shows another PID namespace");
    assert!(project.snapshots().is_empty());
}
