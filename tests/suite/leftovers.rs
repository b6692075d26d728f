//! Stale filters, snapshots and pending files, and snapshots as they are really stored.

use std::{fs, os::unix::fs::symlink};

use crate::support::Project;

fn recorded() -> Project {
    let project =
        Project::with_case("processes: {p: {steps: [alloc: {size: 100 MiB}, mark: =======]}}");
    project.vramgate("run --update").exits(0);
    project.env("VRAMGATE_RIG", "sim")
}

#[test]
fn a_filter_that_matches_nothing_is_named_and_fails_a_strict_run() {
    let project = recorded();
    project
        .vramgate("run a typo")
        .exits(0)
        .says("warning: the filter `typo` matches no scenario");
    project
        .vramgate("run a typo --strict")
        .exits(1)
        .says("error: the filter `typo`");
    project
        .env("CI", "true")
        .harness("typo")
        .exits(0)
        .never_says("matches no");
}

#[test]
fn a_snapshot_whose_case_has_vanished_is_named_and_fails_a_strict_run() {
    let project = recorded();
    project.write("snapshots/gone.snap", &project.read("snapshots/a.snap"));
    project
        .vramgate("run")
        .exits(0)
        .says("warning: snapshots/gone.snap belongs to `gone`");
    project
        .harness("")
        .exits(0)
        .says("warning: snapshots/gone.snap");
    let project = project.env("CI", "true");
    project
        .vramgate("run")
        .exits(1)
        .says("vramgate prune --delete");
    project
        .harness("")
        .exits(101)
        .says("vramgate prune --delete");
}

#[test]
fn a_snapshot_with_a_byte_order_mark_still_gates() {
    let project = recorded();
    project.write(
        "snapshots/a.snap",
        &format!("\u{feff}{}", project.read("snapshots/a.snap")),
    );
    project.vramgate("run").exits(0);
    project.edit("cases/a.yaml", "100", "200");
    project.vramgate("run").exits(1).says("100 MiB more");
}

#[test]
fn a_reverted_regression_cannot_come_back_through_a_stale_pending_file() {
    for (size, is_kept) in [("100", false), ("300", false), ("200", true)] {
        let project = recorded();
        project.edit("cases/a.yaml", "100", "200");
        project.vramgate("run").exits(1);
        project.edit("cases/a.yaml", "200", size);
        let project = project.env("INSTA_UPDATE", "no");
        project.vramgate("run");
        assert_eq!(project.path("snapshots/a.snap.new").exists(), is_kept);
    }
}

#[test]
fn accept_sees_through_a_linked_folder() {
    let project = Project::new();
    project.write(
        "cases/team/a.yaml",
        "processes: {p: {steps: [init_runtime]}}",
    );
    project.write("elsewhere/.keep", "");
    fs::create_dir(project.path("snapshots")).unwrap();
    symlink("../elsewhere", project.path("snapshots/team")).unwrap();
    symlink("nowhere", project.path("snapshots/broken")).unwrap();
    project.vramgate("run").exits(1);
    project
        .vramgate("accept")
        .exits(0)
        .says("accepted snapshots/team/a.snap");
    project.vramgate("run").exits(0);
}

#[test]
fn under_cargo_insta_test_only_a_pending_snapshot_is_forced_to_pass() {
    let project = recorded().env("INSTA_FORCE_PASS", "1");
    project.edit("cases/a.yaml", "100", "200");
    project.harness("").exits(0).says("100 MiB more");
    assert!(project.path("snapshots/a.snap.new").exists());
    project.vramgate("run").exits(1);
    let case = project.read("cases/a.yaml");
    project.write(
        "cases/a.yaml",
        &format!("{case}\nexpect: [max: {{used: 1 MiB}}]"),
    );
    project.harness("").exits(101);
    project.write("cases/a.yaml", &case);
    project.env("INSTA_UPDATE", "no").harness("").exits(101);
}

#[test]
fn a_second_name_for_a_live_snapshot_is_never_pruned() {
    let project = recorded();
    project.write("cases/sub/b.yaml", &project.read("cases/a.yaml"));
    project.vramgate("run --update").exits(0);
    std::os::unix::fs::symlink("sub", project.path("snapshots/alias")).unwrap();
    project
        .vramgate("prune --delete")
        .exits(0)
        .says("every snapshot has its case");
    assert!(project.path("snapshots/sub/b.snap").exists());
}
