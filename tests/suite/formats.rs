//! JUnit, Markdown, HTML and annotations. `tests/users` gives them to real parsers and a browser.

use crate::support::{Project, files};

const REPORTS: &str = "--junit r.xml --markdown r.md --html r.html";

/// A passing scenario, and a later one that has grown by 64 MiB on device 1.
fn regressed() -> Project {
    let project = Project::with_case("processes: {p: {steps: [init_runtime]}}").on("gpus 1");
    project.write("cases/z.yaml", "devices: 2\nprocesses:\n  p:\n    steps:\n      - scatter: {batch: 2, per_sample: 10 MiB}\n");
    project.vramgate("run --update").exits(0);
    project.write(
        "cases/z.yaml",
        &(project.read("cases/z.yaml") + "      - alloc: {size: 64 MiB, device: 1}\n"),
    );
    project
}

#[test]
fn markdown_has_failures_first_with_recorded_now_and_change() {
    let project = regressed();
    project.vramgate(&format!("run {REPORTS}")).exits(1);
    let page = project.read("r.md");
    assert!(
        page.starts_with("## vramgate: 1 passed, 1 failed\n"),
        "{page}"
    );
    assert!(page.find("### FAIL `z`").unwrap() < page.find("| PASS | `a` | real | 518 |").unwrap());
    for row in [
        "| device 0 | `used at peak` | 528 MiB | 528 MiB | 0 |",
        "| device 1 | `used at peak` | 528 MiB | 592 MiB | **+64 MiB** |",
        "| device 1 | `allocated at peak` | 10 MiB | 74 MiB | **+64 MiB** |",
        "--> cases/z.yaml:6:9  alloc",
    ] {
        assert!(page.contains(row), "{row} in {page}");
    }
}

#[test]
fn the_harness_writes_what_the_command_does() {
    let project = regressed();
    project.vramgate("run --markdown command.md").exits(1);
    let project = project
        .env("VRAMGATE_MARKDOWN", "r.md")
        .env("VRAMGATE_JUNIT", "r.xml")
        .env("VRAMGATE_HTML", "r.html");
    project.harness("").exits(101);
    assert_eq!(project.read("r.md"), project.read("command.md"));
    assert!(
        project
            .read("r.xml")
            .contains("<failure type=\"snapshot\" message=\"device 1 has 64 MiB more")
    );
    assert!(project.read("r.html").contains("+64 MiB"));

    let project = project.env("NEXTEST", "1");
    project.harness("--exact z").exits(101);
    assert_eq!(files(&project.path("r")), ["z.html", "z.md", "z.xml"]);
}

#[test]
fn what_was_simulated_or_not_measured_says_so_in_every_format() {
    let project = Project::with_case("processes: {p: {steps: [init_runtime]}}");
    let says = |texts: [&str; 3]| {
        for (file, text) in ["r.xml", "r.md", "r.html"].into_iter().zip(texts) {
            assert!(
                project.read(file).contains(text),
                "{text} in {}",
                project.read(file)
            );
        }
    };
    project
        .vramgate(&format!("run --update {REPORTS}"))
        .exits(0);
    says([
        "classname=\"vramgate.sim\"",
        "are simulated",
        "are simulated",
    ]);
    project
        .vramgate(&format!("run --strict {REPORTS}"))
        .exits(3);
    says([
        "<error type=\"inconclusive\"",
        "nothing was measured",
        "nothing was measured",
    ]);
    project.write("cases/a.yaml", "oops: 1");
    project.vramgate(&format!("run {REPORTS}")).exits(2);
    says([
        "tests=\"0\"",
        "no scenario has finished",
        "no scenario has finished",
    ]);
}

#[test]
fn two_reports_cannot_share_a_file() {
    regressed()
        .vramgate("run --junit r --html r")
        .exits(2)
        .says("both name r");
}

#[test]
fn markdown_fits_a_comment_and_leaves_no_failure_uncounted() {
    let values: Vec<u32> = (0..300).collect();
    let project = Project::with_case(&format!(
        "matrix: {{n: {values:?}}}\nsetup: [sh, -c, 'seq 9000 9100; false']\nprocesses: {{p: {{steps: [init_runtime]}}}}"
    ));
    project.vramgate("run --markdown r.md").exits(1);
    let page = project.read("r.md");
    assert!(page.len() < 65_536);
    assert_eq!(
        page.matches("### FAIL").count() + page.matches("| FAIL |").count(),
        300
    );
}

#[test]
fn annotations_are_on_the_line_to_blame_counted_from_the_checkout() {
    let project = regressed();
    project.vramgate("run").exits(1).never_says("::error");
    let (root, workspace) = (project.path(""), project.path(".."));
    let folder = root.file_name().unwrap().to_str().unwrap();
    let project = project
        .env("GITHUB_ACTIONS", "true")
        .env("GITHUB_WORKSPACE", workspace.to_str().unwrap());
    let command = format!(
        "\n::error file={folder}/cases/z.yaml,line=6,title=vramgate%3A snapshot in z (2 devices folded"
    );
    project
        .vramgate("run")
        .exits(1)
        .says(&command)
        .says("than recorded%0A");
    project.harness("").exits(101).says(&command);
    project.write("cases/z.yaml", "devices: 2\nproceses: {}");
    project
        .vramgate("check")
        .exits(2)
        .says("/cases/z.yaml,line=2,title=vramgate%3A bad scenario::unknown key");
    project
        .env("VRAMGATE_ANNOTATIONS", "0")
        .vramgate("check")
        .exits(2)
        .never_says("::error");
}
