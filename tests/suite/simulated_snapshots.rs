//! The snapshots of programs on the simulator.

use crate::support::Project;

const SNAPSHOT: &str = "snapshots/a@sim.snap";

fn recorded(words: &str) -> Project {
    let project = Project::with_program(words, "");
    project.vramgate("run --update").exits(0);
    project
}

#[test]
fn they_gate_what_the_simulator_knows_and_leave_out_the_rest() {
    for start in ["", "says=started "] {
        let project = recorded(&format!("{start}open=0 alloc=100 stack=4096"));
        assert_eq!(project.snapshots(), ["a@sim.snap"]);
        let text = project.read(SNAPSHOT);
        assert!(
            text.contains("live       100 MiB") && text.contains("site  live"),
            "{text}"
        );
        assert!(
            !text.contains(" used ") && !text.contains(" other "),
            "{text}"
        );
        project.vramgate("run --strict --rig sim").exits(0);
        project.edit("cases/a.yaml", "alloc=100", "alloc=200");
        project
            .vramgate("run --markdown r.md")
            .exits(1)
            .says("holds 100 MiB more at peak");
        assert!(!project.read("r.md").contains("| none |"));
        project.vramgate("accept").exits(0);
        project.vramgate("run").exits(0);
    }
}

#[test]
fn a_strict_run_needs_one_where_the_simulated_runtime_served() {
    let strict = |words| Project::with_program(words, "").vramgate("run --strict --rig sim");
    strict("says=started open=0")
        .exits(1)
        .says("a@sim.snap does not exist");
    strict("open=0")
        .exits(0)
        .says("so the simulated figures have no bounds");
}

#[test]
fn a_gpus_testbed_never_gets_simulated_figures() {
    let project = Project::with_program("open=0", "").env("VRAMGATE_TESTBED", "h100");
    project.vramgate("run --update --record saved").exits(0);
    project
        .vramgate("replay saved --update --testbed h200")
        .exits(0);
    assert_eq!(project.snapshots(), ["a@sim.snap"]);
    project.vramgate("run --update --testbed sim-old").exits(0);
    assert_eq!(project.snapshots(), ["a@sim-old.snap", "a@sim.snap"]);
}

#[test]
fn watch_saves_one_which_jobs_check_rename_and_prune_all_know() {
    let project = Project::new();
    for case in ["a", "b"] {
        let command =
            format!("watch --rig sim --save {case} -- gpu-user says=started open=0 alloc=50");
        project
            .vramgate(&command)
            .exits(0)
            .says(&format!("recorded snapshots/{case}@sim.snap"));
    }
    project.vramgate("check").exits(0).says("2 snapshots");
    project
        .vramgate("run --strict --rig sim --jobs 2")
        .exits(0)
        .says("any workspaces are not included");
    project.edit("cases/b.yaml", "alloc=50", "alloc=90");
    project
        .vramgate("run --jobs 2")
        .exits(1)
        .says("holds 40 MiB more");
    std::fs::rename(project.path("cases/a.yaml"), project.path("cases/c.yaml")).unwrap();
    std::fs::remove_file(project.path("cases/b.yaml")).unwrap();
    project.vramgate("rename a c").exits(0);
    project.vramgate("prune --delete").exits(0);
    assert_eq!(project.snapshots(), ["c@sim.snap"]);
}

#[test]
fn a_diff_with_a_gpus_run_compares_only_what_both_know() {
    let record = |project: Project, folder: &str, words: &str| {
        project
            .vramgate(&format!("watch --record {folder} -- gpu-user {words}"))
            .exits(0);
        project
    };
    let project = record(Project::new(), "sim", "says=started open=0 alloc=100");
    let project = record(project.on("gpus 1"), "gpu", "open=0 alloc=100 stack=4096");
    let project = record(project, "more", "open=0 alloc=300");
    for [old, new, code] in [
        ["gpu", "sim", "0"],
        ["sim", "gpu", "0"],
        ["sim", "more", "1"],
    ] {
        project
            .vramgate(&format!("diff {old}/watch.jsonl {new}/watch.jsonl"))
            .exits(code.parse().unwrap())
            .says("any workspaces are not included")
            .never_says("`other`");
    }
}

#[test]
fn another_revision_takes_their_place() {
    let project = Project::with_program("says=started open=0 alloc=100", "");
    for git in [
        "init -q",
        "add cases",
        "-c user.name=t -c user.email=t@localhost commit -qm a",
    ] {
        assert!(project.command("git", git).status().unwrap().success());
    }
    project
        .vramgate("run --rig sim --strict --against HEAD")
        .exits(0);
    project.edit("cases/a.yaml", "alloc=100", "alloc=200");
    project
        .vramgate("run --against HEAD")
        .exits(1)
        .says("100 MiB more at peak than at HEAD");
    assert!(project.snapshots().is_empty());
}

#[test]
fn eight_large_cards_need_no_memory_of_the_host() {
    let fill = |device| format!("open={device} written=80000");
    let words = Vec::from_iter((0..8).map(fill)).join(" ");
    let watch =
        format!("watch --rig sim --devices 8 --capacity 80GiB -- gpu-user says=started {words}");
    let project = Project::new();
    project
        .vramgate(&watch)
        .exits(0)
        .says("1,402 / 1,402 MiB of 81,920 MiB");
    assert_eq!(project.figure("peak", "live"), [80_000; 8]);
    project
        .vramgate(&format!("{watch} alloc=2000"))
        .exits(1)
        .says("out of memory on device 7");
}
