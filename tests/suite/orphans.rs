//! Renamed and deleted cases.

use std::fs;

use crate::support::Project;

const CASE: &str = "matrix: {n: [1, 2]}\nprocesses: {p: {count: $n, steps: [init_runtime]}}";
const THEIRS: &str = "---\nsource: src/lib.rs\nexpression: x\n---\n1\n";

fn recorded() -> Project {
    let project = Project::with_case(CASE).on("gpus 1");
    project.write("cases/old/b.yaml", CASE);
    project.write("snapshots/theirs.snap", THEIRS);
    project.vramgate("run --update --testbed t4").exits(0);
    project.vramgate("check").exits(0);
    project
}

#[test]
fn a_renamed_case_keeps_the_bounds_of_every_testbed() {
    for (old, new) in [
        ("old/b", "new/b"),
        ("cases/old/b.yaml", "cases/new/b.yaml"),
        ("old/", "new"),
    ] {
        let project = recorded();
        project
            .vramgate(&format!("rename {old} {new}"))
            .exits(2)
            .says("rename the file under `cases` first");
        fs::rename(project.path("cases/old"), project.path("cases/new")).unwrap();
        project
            .vramgate("check")
            .exits(1)
            .says("snapshots/old/b.n=1@t4.snap")
            .says("vramgate rename");
        project
            .vramgate("rename old/b nw/b")
            .exits(2)
            .says("there is no scenario `nw/b.n=1`");
        project.vramgate(&format!("rename {old} {new}")).exits(0);
        project.vramgate("check").exits(0);
        project.vramgate("run --strict --testbed t4").exits(0);
        assert!(
            project
                .read("snapshots/new/b.n=2@t4.snap")
                .contains("source: cases/new/b.yaml\n")
        );
        assert!(!project.path("snapshots/old").exists());
    }
}

#[test]
fn renaming_replaces_nothing() {
    let project = recorded();
    fs::remove_file(project.path("cases/old/b.yaml")).unwrap();
    let before = project.snapshots();
    project
        .vramgate("rename old/b a")
        .exits(2)
        .says("already exists");
    assert_eq!(project.snapshots(), before);
}

#[test]
fn pruning_lists_first_and_deletes_only_our_orphans() {
    let project = recorded();
    let before = project.snapshots();
    project.write("cases/old/b.yaml", "proceses: {}");
    project.vramgate("prune --delete").exits(2);
    fs::remove_file(project.path("cases/old/b.yaml")).unwrap();
    project
        .vramgate("prune")
        .exits(0)
        .says("would delete snapshots/old/b.n=1.snap");
    assert_eq!(project.snapshots(), before);

    project.vramgate("prune --delete").exits(0);
    let left = [
        "a.n=1.snap",
        "a.n=1@t4.snap",
        "a.n=2.snap",
        "a.n=2@t4.snap",
        "theirs.snap",
    ];
    assert_eq!(project.snapshots(), left);
    fs::remove_file(project.path("cases/a.yaml")).unwrap();
    project.vramgate("prune --delete").exits(3);
    assert_eq!(project.snapshots(), left);
}

#[test]
fn a_stale_pending_file_replaces_no_newer_one_and_is_not_accepted() {
    let project = recorded();
    project.write(
        "snapshots/old/b.n=1.snap.new",
        &project.read("snapshots/a.n=1.snap"),
    );
    fs::rename(project.path("cases/old"), project.path("cases/new")).unwrap();
    project.write("cases/broken.yaml", "oops");
    project
        .vramgate("accept")
        .exits(1)
        .says("there is no scenario `old/b.n=1`");
    fs::remove_file(project.path("cases/broken.yaml")).unwrap();
    project.write("snapshots/new/b.n=1.snap.new", "newer");
    project.vramgate("rename old new").exits(0);
    assert_eq!(project.read("snapshots/new/b.n=1.snap.new"), "newer");
}
