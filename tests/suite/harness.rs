//! The libtest face.

use crate::support::{Project, REPOSITORY};

const STEP: &str = "processes: {w: {steps: [alloc: {size: 2 MiB}]}}\n";

#[test]
fn without_a_gpu_it_passes_on_the_simulator_and_says_so() {
    let ran = Project::with_our_cases()
        .harness("")
        .exits(0)
        .says("10 passed");
    ran.says("the SIMULATOR, because")
        .says("no GPU was measured");
}

#[test]
fn under_ci_it_fails_until_the_simulator_is_asked_for() {
    let project = Project::with_our_cases().env("CI", "true");
    project.harness("").exits(101).says("VRAMGATE_RIG=sim");
    project.harness("--list").exits(0).says("batch/even: test");
    project
        .env("VRAMGATE_RIG", "sim")
        .harness("batch")
        .exits(0)
        .says("4 passed")
        .says("6 filtered out");
}

#[test]
fn a_matrix_lists_one_test_for_each_combination() {
    let project = Project::with_case(&format!(
        "matrix: {{size: [2 MiB, 4 MiB]}}\n{}",
        STEP.replace("2 MiB", "$size")
    ));
    assert_eq!(
        project.harness("--list --format terse").exits(0).text,
        "a.size=2MiB: test\na.size=4MiB: test\n"
    );
    project
        .harness("--exact a.size=4MiB")
        .exits(101)
        .says("FAIL a.size=4MiB");
    assert_eq!(project.snapshots(), ["a.size=4MiB.snap.new"]);
}

#[test]
fn a_skip_is_known_when_listing_and_never_passes() {
    let project = Project::with_case(&format!("requires: {{gpu: true}}\n{STEP}"));
    assert_eq!(
        project.harness("--list --format terse --ignored").text,
        "a: test\n"
    );
    project
        .harness("")
        .exits(0)
        .says("1 ignored")
        .says("needs a real GPU")
        .says("nothing was measured");
    assert_eq!(project.report()[0]["verdict"], "skipped");
    project.harness("--include-ignored").exits(101);
}

#[test]
fn under_nextest_each_test_has_its_own_report() {
    let project = Project::with_our_cases().env("NEXTEST", "1");
    project
        .harness("--exact batch/even --nocapture")
        .exits(0)
        .says("█ context");
    assert!(
        project
            .read("report/batch/even.json")
            .contains("\"passed\"")
    );
}

#[test]
fn insta_is_told_of_other_testbeds_snapshots() {
    let project = Project::with_case(STEP)
        .env("VRAMGATE_UPDATE", "1")
        .env("INSTA_SNAPSHOT_REFERENCES_FILE", "used");
    project.write("snapshots/a@elsewhere.snap", "");
    project.write("snapshots/gone.snap", "");
    project.write("snapshots/theirs.snap", "---\nsource: src/lib.rs\n---\n1\n");
    project.harness("").exits(0);
    let used = project.read("used");
    assert!(
        used.contains("/a.snap\n")
            && used.contains("/a@elsewhere.snap\n")
            && used.contains("/gone.snap\n")
            && !used.contains("theirs"),
        "{used}"
    );
}

/// Plain `cargo insta test` leaves this repository's gate out, and would take its files for unused.
#[test]
fn insta_is_told_of_this_repositorys_snapshots() {
    let project = Project::new()
        .env("VRAMGATE_ROOT", REPOSITORY)
        .env("VRAMGATE_RIG", "sim");
    let list =
        std::env::var_os("INSTA_SNAPSHOT_REFERENCES_FILE").map_or(project.path("used"), Into::into);
    let project = project.env("INSTA_SNAPSHOT_REFERENCES_FILE", list.to_str().unwrap());
    project.harness("--list").exits(0);
    assert!(
        std::fs::read_to_string(list)
            .unwrap()
            .contains("/snapshots/batch/even@h200-folded.snap\n")
    );
}

#[test]
fn the_harness_measures_another_revision_and_leaves_no_copy_behind() {
    let project = Project::with_program("open=0 alloc=10", "").on("gpus 1");
    let commit = "-c user.name=test -c user.email=test@localhost commit -qm test";
    for git in ["init -q", "add cases", commit] {
        assert!(project.command("git", git).status().unwrap().success());
    }
    let project = project.env("VRAMGATE_AGAINST", "HEAD").env("CI", "true");
    project.harness("").exits(0);
    project.edit("cases/a.yaml", "10", "30");
    project
        .harness("")
        .exits(101)
        .says("20 MiB more at peak than at HEAD");
    assert!(
        project.snapshots().is_empty()
            && !crate::support::files(&project.path("tmp"))
                .iter()
                .any(|file| file.contains("base"))
    );
}
