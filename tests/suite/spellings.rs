//! Files as people type and save them.

use std::fs;

use crate::support::Project;

const CLEAN: &str = "description: plain
devices: 2
processes:
  a: {steps: [alloc: {size: 1024 MiB, device: 1}]}
  b: {steps: [alloc: {size: 1024 MiB, device: 1}]}
";

fn recorded() -> Project {
    let project = Project::with_case(CLEAN);
    project.vramgate("run --update").exits(0);
    project
}

#[test]
fn every_spelling_matches_the_clean_files_snapshot() {
    let utf16 =
        |text: &str, unit: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(unit));
    let block = "devices: 2\nprocesses:\n  a: &a\n    steps:\n      - alloc:\n          size: 1,024 MiB\n          device: 1\n  b: {<<: *a}";
    let sizes = [
        "1024MiB",
        "1024 mib",
        "1,024 MiB",
        "'1,024 MiB'",
        "1,073,741,824",
        "1 GiB",
    ];
    let texts = [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace("plain", "größer 显存"),
        block.to_owned(),
    ];
    let texts = texts
        .into_iter()
        .chain(sizes.map(|size| CLEAN.replace("1024 MiB", size)));
    let encoded = [
        utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes),
        utf16(CLEAN, u16::to_be_bytes),
    ];
    let project = recorded();
    fs::remove_file(project.path("cases/a.yaml")).unwrap();
    for bytes in texts.map(String::into_bytes).chain(encoded) {
        fs::write(project.path("cases/a.yml"), bytes).unwrap();
        project.vramgate("run").exits(0);
    }
}

#[test]
fn a_matrix_keeps_a_grouped_size_whole_and_a_list_of_numbers_apart() {
    let project = Project::with_case(
        "matrix: {s: [1,048,576 KiB], d: [0,1]}\ndevices: 2\nprocesses: {p: {steps: [alloc: {size: $s, device: $d}]}}",
    );
    project.vramgate("run --update").exits(0).says("2 passed");
    assert_eq!(project.figure("peak", "allocated"), [1024, 0]);
}

#[test]
fn what_is_ambiguous_is_named_for_every_file() {
    let project = Project::new();
    let files = [
        (CLEAN.replace("1024 MiB", "1G"), "`G` is ambiguous"),
        (CLEAN.replace("1024 MiB", "1,5 GiB"), "a comma is ambiguous"),
        (
            CLEAN.replace("size: 1024 MiB", "shape: [4,096, 8], dtype: f32"),
            "found `4,096`",
        ),
        (CLEAN.replace("  b:", "  a:"), "duplicate key `a`"),
        (CLEAN.replace("  b:", "\tb:"), "does not allow tabs"),
        (format!("{CLEAN}---\n{CLEAN}"), "one scenario in a file"),
        (
            format!("{CLEAN}<<<<<<< HEAD\ntimeout: 1s\n=======\n>>>>>>> b\n"),
            "merge conflict",
        ),
    ];
    for (index, (text, _)) in files.iter().enumerate() {
        project.write(&format!("cases/{index}.yaml"), text);
    }
    files
        .iter()
        .fold(project.vramgate("run").exits(2), |ran, (_, cause)| {
            ran.says(cause)
        });
}

#[test]
fn a_snapshot_with_crlf_passes_and_is_left_as_it_is() {
    let project = recorded();
    let text = project.read("snapshots/a.snap").replace('\n', "\r\n");
    project.write("snapshots/a.snap", &text);
    project.vramgate("run --update").exits(0);
    project.vramgate("check").exits(0);
    assert_eq!(
        (project.read("snapshots/a.snap"), project.snapshots().len()),
        (text, 1)
    );
}
