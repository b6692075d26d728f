//! Bad scenarios and bad usage.

use std::{fs, os::unix::fs::symlink};

use crate::support::Project;

#[test]
fn a_bad_scenario_stops_everything_before_any_process_starts() {
    for (step, column, suggestion) in [
        ("alloc: {sise: 1 MiB}", 17, "did you mean `size`?"),
        ("free: bach", 15, "did you mean `batch`?"),
        ("set_device: 4", 21, "`devices: 5`"),
        ("alloc: {size: 4 G}", 23, "`4 GiB` or `4 GB`"),
    ] {
        let project = Project::with_case(
            "requires: {command: [touch, started]}\nprocesses: {w: {steps: [init_runtime]}}",
        );
        project.write("cases/b.yaml", &format!("processes:\n  w:\n    steps:\n      - alloc: {{name: batch, size: 1}}\n      - {step}\n"));
        for command in ["run", "check"] {
            project
                .vramgate(command)
                .exits(2)
                .says(&format!("cases/b.yaml:5:{column}"))
                .says(suggestion);
        }
        project.harness("").exits(101).says(suggestion);
        assert!(!project.path("started").exists());
    }
}

#[test]
fn every_bad_file_is_reported_at_once() {
    let project = Project::with_case("nonsense");
    project.write("cases/b@c.yml", "");
    project.write("cases/.#backup.yaml", "{");
    project
        .vramgate("check")
        .exits(2)
        .says("cases/a.yaml:1:1")
        .says("cases/b@c.yml")
        .never_says("backup");
}

#[test]
fn two_files_cannot_share_a_name() {
    let project = Project::with_case("processes: {w: {steps: [init_runtime]}}");
    project.write("cases/a.yml", &project.read("cases/a.yaml"));
    project
        .vramgate("check")
        .exits(2)
        .says("already taken by cases/a.yaml");
}

#[test]
fn bad_options_exit_2() {
    let project = Project::with_our_cases;
    project().vramgate("run --rig simm").exits(2).says("sim");
    project()
        .vramgate("run --testbed ../x")
        .exits(2)
        .says("cannot name a testbed");
    project()
        .vramgate("run --root nowhere")
        .exits(2)
        .says("not a folder");
    project()
        .vramgate("run --json cases")
        .exits(2)
        .never_says("PASS");
    project()
        .env("VRAMGATE_RIG", "foldd")
        .vramgate("run")
        .exits(2)
        .says("did you mean `folded`?");
    project()
        .env("VRAMGATE_UPDATE", "maybe")
        .vramgate("run")
        .exits(2)
        .says("1 or 0");
}

#[test]
fn running_nothing_is_not_a_pass() {
    Project::new().vramgate("run").exits(3).says("no scenarios");
    Project::new().harness("").exits(101).says("no scenarios");
    Project::with_our_cases()
        .vramgate("run batch/evn")
        .exits(3)
        .says("did you mean `batch/even`?");
}

#[test]
fn filters_and_skips_combine() {
    let project = Project::with_our_cases().env("VRAMGATE_RIG", "");
    project
        .vramgate("run batch/even linears --skip split")
        .exits(0)
        .says("3 passed");
    project
        .env("VRAMGATE_SKIP", "workers, batch")
        .vramgate("run")
        .exits(0)
        .says("4 passed");
}

#[test]
fn a_folder_that_cannot_be_walked_is_refused_with_the_cause() {
    let project = Project::with_case("processes: {p: {steps: [init_runtime]}}");
    project.vramgate("run --update --record saved").exits(0);
    for (folder, arguments) in [("cases", "check"), ("saved", "replay saved")] {
        let link = project.path(folder).join("link");
        symlink("nowhere", &link).unwrap();
        project.vramgate(arguments).exits(2).says("No such file");
        fs::remove_file(link).unwrap();
    }
}
