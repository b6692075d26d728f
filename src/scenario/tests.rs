use super::*;
use crate::model::seeded;
use proptest::{collection::vec, prelude::*, sample::Index};

fn one(text: &str) -> Scenario {
    from_text(text).unwrap().remove(0)
}

fn with_steps(steps: &str) -> String {
    format!("devices: 2\nprocesses:\n  w:\n    steps: [{steps}]\n")
}

fn actions(steps: &str) -> Vec<Action> {
    match one(&with_steps(steps)).groups.remove(0).work {
        Work::Steps(steps) => steps.into_iter().map(|step| step.action).collect(),
        other => panic!("{other:?}"),
    }
}

fn blocks(step: &str) -> Vec<(Target, u64)> {
    match actions(step).remove(0) {
        Action::Alloc { blocks, .. } => blocks,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn refused(text: &str, line: usize, message: &str, help: &str) {
    let invalid = from_text(text).unwrap_err();
    assert!(
        invalid.message.contains(message) && invalid.help.contains(help),
        "{invalid}"
    );
    assert_eq!(invalid.location.line, line, "{invalid}");
}

#[test]
fn sizes_are_exact() {
    for (text, bytes) in [
        ("512 MiB", 512 << 20),
        ("1.5GiB", 3 << 29),
        ("4 MB", 4_000_000),
        ("4096", 4096),
        ("1_000 kb", 1_000_000),
        ("0.1 KiB", 103),
        ("'2\u{a0}mib'", 2 << 20),
    ] {
        assert_eq!(
            blocks(&format!("alloc: {{size: {text}}}")),
            [(Target::Current, bytes)],
            "{text}"
        );
    }
}

#[test]
fn bad_sizes_say_what_to_write() {
    for (text, help) in [
        ("1G", "`1 GiB` or `1 GB`"),
        ("4 MiBs", "did you mean `MiB`?"),
        ("'1,5 GiB'", "comma"),
        ("1,5 GiB", "comma"),
        ("'0,500 GiB'", "comma"),
        ("-4 MiB", "such as"),
        ("1.5", "add a unit"),
        ("1e9", "such as"),
        ("9999999 TiB", "no GPU"),
        ("$size", "declare `size` under `matrix`"),
        ("[4]", "such as"),
        ("1.2.3 MiB", "such as"),
    ] {
        refused(
            &with_steps(&format!("alloc: {{size: {text}}}")),
            4,
            "expected a size",
            help,
        );
    }
}

#[test]
fn layers_batches_and_shapes_become_blocks() {
    let (first, second) = (Target::Device(0), Target::Device(1));
    assert_eq!(
        blocks("linear: {in: 1000, out: 10, device: 1}"),
        [(second, 40_000), (second, 40)]
    );
    assert_eq!(
        blocks("scatter: {batch: 61, per_sample: 10}"),
        [(first, 310), (second, 300)]
    );
    assert_eq!(
        blocks("alloc: {shape: [3, 5], dtype: bf16, device: home}"),
        [(Target::Home, 30)]
    );
}

#[test]
fn a_step_knows_its_line_and_column() {
    let scenario = one(
        "# é\nprocesses:\n  w:\n    steps:\n      - init_runtime\n      - alloc: {name: x, size: 1}\n",
    );
    let sources = scenario
        .step_sources
        .iter()
        .map(|s| format!("{} {}", s.location, s.label));
    assert_eq!(
        sources.collect::<Vec<_>>(),
        [
            "cases/case.yaml:5:9 init_runtime",
            "cases/case.yaml:6:9 alloc x"
        ]
    );
}

#[test]
fn a_matrix_names_each_combination_and_keeps_text() {
    let scenarios = from_text(
        "matrix: {size: [4 MiB, 8 MiB], v: [3.10, a/b]}\nprocesses:\n  w:\n    env: {A: '$v ${v}x $vx $HOME', B: 1.50, C: null}\n    steps: [alloc: {size: $size}]",
    )
    .unwrap();
    let names: Vec<&str> = scenarios
        .iter()
        .map(|scenario| scenario.name.as_str())
        .collect();
    assert_eq!(
        names,
        [
            "case.size=4MiB.v=3.10",
            "case.size=4MiB.v=a_b",
            "case.size=8MiB.v=3.10",
            "case.size=8MiB.v=a_b"
        ]
    );
    let values: Vec<&str> = scenarios[0].groups[0]
        .env
        .iter()
        .map(|(_, value)| value.as_str())
        .collect();
    assert_eq!(values, ["3.10 3.10x $vx $HOME", "1.50", "null"]);
}

#[test]
fn anchors_and_merges_work() {
    let scenario = one(
        "processes:\n  a: &a {count: 2, steps: [init_runtime]}\n  b: {<<: *a, count: 3}\n  c: {<<: [*a]}",
    );
    assert_eq!(
        scenario
            .groups
            .iter()
            .map(|group| group.count)
            .collect::<Vec<_>>(),
        [Some(2), Some(3), Some(2)]
    );
}

#[test]
fn other_encodings_and_line_ends_read_the_same() {
    let text = "\u{feff}description: é\r\nprocesses:\r\n  w:\r\n    steps: [init_runtime]\r\n";
    let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [text.as_bytes(), &little, &big, &little[2..]] {
        let scenario = parse::scenarios("a", "a.yaml", bytes).unwrap().remove(0);
        assert_eq!(
            (
                scenario.description.as_deref(),
                scenario.step_sources[0].location.line
            ),
            (Some("é"), 4)
        );
    }
    assert_eq!(
        parse::scenarios("a", "a.yaml", b"devices: 1\n# caf\xe9\n")
            .unwrap_err()
            .location
            .line,
        2
    );
}

#[test]
fn faults_in_steps_are_located() {
    for (steps, message, help) in [
        ("init_runtme", "unknown step", "`init_runtime`"),
        ("set_device: 2", "device 2 is out of range", "`devices: 3`"),
        ("set_device: hom", "expected a device", "`home`"),
        (
            "alloc: {name: batch, size: 1}, free: bach",
            "unknown buffer `bach`",
            "`batch`",
        ),
        (
            "alloc: {name: a, size: 1}, free: a, free: a",
            "unknown buffer",
            "already been freed",
        ),
        ("gather: {from: a, to: 0}", "unknown buffer", "`name: a`"),
        ("alloc: {size: 0}", "0 bytes", "above 0"),
        (
            "alloc: {shape: [4294967296, 4294967296], dtype: f32}",
            "no GPU",
            "smaller",
        ),
        ("alloc: {size: 1, dtype: f32}", "twice", "either"),
        (
            "scatter: {batch: 1, per_sample: 1}",
            "whole number",
            "2 or more",
        ),
        (
            "scatter: {batch: 4, per_sample: 1, over: [0, 0]}",
            "twice",
            "once",
        ),
        (
            "repeat: {times: 2, steps: [alloc: {name: a, size: 1}]}",
            "second round",
            "leave the name out",
        ),
        (
            "alloc: {name: a, size: 1}, repeat: {times: 2, steps: [free: a]}",
            "gone",
            "after the loop",
        ),
        (
            "repeat: {times: 2, steps: [thread: [mark: a]]}",
            "inside `repeat`",
            "move it",
        ),
        ("mark: a, mark: a", "twice", "own name"),
        ("mark: end", "cannot name", "taken"),
        ("mark: a b", "cannot name", "letters"),
    ] {
        refused(&with_steps(steps), 4, message, help);
    }
}

#[test]
fn faults_in_checks_are_located() {
    for (check, message, help) in [
        ("stay_home: x", "unknown group", "`w`"),
        ("max: {}", "`max` needs", "`used`"),
        ("max: {used: 1, at: ned}", "unknown mark", "`end`"),
        ("balance: {ratio: 0.9}", "a ratio", "at least 1"),
        ("balance: {ratio: .nan}", "a ratio", "at least 1"),
        (
            "balance: {ratio: 2, devices: [1]}",
            "always in balance",
            "two or more",
        ),
        ("overhead: {max: 0.5}", "percentage", "`50%`"),
        ("overhead: {max: 100%}", "percentage", "below 100"),
        (
            "growth: {from: peak, to: end}",
            "nothing can grow",
            "earlier",
        ),
        ("exit", "always on", "remove"),
        ("released", "cannot outlive", "remove"),
    ] {
        refused(
            &format!("{}expect:\n  - {check}\n", with_steps("init_runtime")),
            6,
            message,
            help,
        );
    }
}

#[test]
fn faults_in_the_document_are_located() {
    let body = with_steps("mark: a");
    refused(
        &format!("{body}expect: [growth: {{from: end, to: a}}]"),
        5,
        "nothing can grow",
        "earlier",
    );
    refused("", 1, "needs `processes`", "add");
    refused(
        &format!("{body}expct: []"),
        5,
        "unknown key `expct`",
        "`expect`",
    );
    refused(&format!("{body}devices: 3"), 5, "duplicate key", "keep one");
    refused(&format!("{body}timeout: 60"), 5, "a time", "`90s`");
    refused(
        &format!("{body}---\n{body}"),
        5,
        "more than one document",
        "one scenario",
    );
    refused(
        &format!("{body}description: !x y"),
        5,
        "tags",
        "remove the tag",
    );
    refused(
        &format!("{body}matrix: {{a: [4 MiB, 4MiB]}}"),
        5,
        "same name",
        "remove one",
    );
    refused(
        &format!("{body}  v:\n    steps: [init_runtime]"),
        4,
        "`v` never reaches mark `a`",
        "add",
    );
    refused("# é\nprocesses:\n\tw: {}", 3, "invalid YAML", "spaces");
}

#[test]
fn an_alias_bomb_is_refused() {
    let mut text = format!("a0: &a0 [{}]\n", "x".repeat(4000));
    for level in 1..9 {
        text += &format!(
            "a{level}: &a{level} [{}]\n",
            format!("*a{}, ", level - 1).repeat(9)
        );
    }
    assert!(from_text(&text).unwrap_err().help.contains("fewer aliases"));
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_damaged_file_is_read_or_refused_with_its_place(
        damage in vec((any::<Index>(), "[{}\\[\\]:,&*!$'\"\n\t é0|#\u{85}-]"), 3),
    ) {
        let original = include_str!("../../cases/batch/gather-on-first.yaml");
        let mut characters: Vec<String> = original.chars().map(String::from).collect();
        for (place, character) in damage {
            *place.get_mut(&mut characters) = character;
        }
        match from_text(&characters.concat()) {
            Ok(scenarios) => assert!(!scenarios[0].groups.is_empty()),
            Err(invalid) => assert!(invalid.to_string().contains("cases/case.yaml:"), "{invalid}"),
        }
    }
}
