//! The two promises: what a release wrote still opens, and what it offered still works.
//!
//! The files in `tests/released` are as commit 034ced2 wrote them on an H100. They never change.

use serde_json::Value;

use crate::support::{Project, files};

fn released() -> Project {
    let project = Project::new();
    project.copy("tests/released", "");
    project
}

/// Wording may improve, and timing differs.
const FREE_TO_CHANGE: [&str; 6] = ["message", "details", "causes", "help", "notes", "seconds"];

/// Every field of the old report must be there, with its type and value. Fields may be added.
#[track_caller]
fn assert_contains(now: &Value, then: &Value, path: &str) {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            for (key, then) in then {
                let (now, path) = (now.get(key), format!("{path}.{key}"));
                let now = now.unwrap_or_else(|| panic!("{path} is gone"));
                assert_eq!(
                    std::mem::discriminant(now),
                    std::mem::discriminant(then),
                    "{path}"
                );
                if !FREE_TO_CHANGE.contains(&key.as_str()) {
                    assert_contains(now, then, &path);
                }
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            for (index, (now, then)) in now.iter().zip(then).enumerate() {
                assert_contains(now, then, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(now, then, "{path}"),
    }
}

#[test]
fn its_recordings_give_its_json_report_against_its_snapshots() {
    let project = released();
    let then: Value = serde_json::from_str(&project.read("expected.json")).unwrap();
    project.vramgate("replay recordings --strict").exits(0);
    let now: Value = serde_json::from_str(&project.read("report.json")).unwrap();
    assert_contains(&now, &then, "report");
    let first_place =
        |report: &Value| report["scenarios"][0]["findings"][0]["causes"][0]["places"][0].clone();
    assert!(first_place(&then).is_string() && first_place(&now) == first_place(&then));
}

#[test]
fn its_snapshots_still_gate_and_are_left_untouched() {
    let project = released();
    let contents = || {
        Vec::from_iter(
            files(&project.path("snapshots"))
                .iter()
                .map(|name| project.read(&format!("snapshots/{name}"))),
        )
    };
    let before = contents();
    project.vramgate("check").exits(0);
    project.vramgate("run --rig sim").exits(0);
    project.vramgate("replay recordings").exits(0);
    assert_eq!(contents(), before);
    for name in files(&project.path("snapshots")) {
        let project = released();
        project.edit(&format!("snapshots/{name}"), " MiB (", "00 MiB (");
        project
            .vramgate("replay recordings")
            .exits(1)
            .says("than recorded");
    }
}

#[test]
fn every_scenario_key_that_it_had_is_still_in_the_schema() {
    fn keys(schema: &Value, path: &str, found: &mut Vec<String>) {
        match schema {
            Value::Object(entries) => {
                for (key, value) in entries {
                    let path = format!("{path}/{key}");
                    found.extend(value.get("description").map(|_| path.clone()));
                    keys(value, &path, found);
                }
            }
            Value::Array(items) => items.iter().for_each(|item| keys(item, path, found)),
            _ => {}
        }
    }
    let project = released();
    let [then, now] = [
        project.read("vramgate.schema.json"),
        project.vramgate("schema").text,
    ]
    .map(|text| {
        let mut found = Vec::new();
        keys(&serde_json::from_str(&text).unwrap(), "", &mut found);
        found
    });
    assert!(then.len() > 60);
    then.iter()
        .for_each(|key| assert!(now.contains(key), "{key}"));
}

#[test]
fn every_command_flag_and_variable_that_it_had_is_still_offered() {
    let project = released();
    for name in files(&project.path("help")) {
        let command = name.trim_end_matches(".txt");
        let now = project.vramgate(&format!("{command} --help")).exits(0).text;
        let then = project.read(&format!("help/{name}"));
        let words = then.split(|c: char| !(c.is_alphanumeric() || "-_".contains(c)));
        for word in words.filter(|word| word.starts_with("--") || word.starts_with("VRAMGATE_")) {
            assert!(now.contains(word), "`{command}` has lost {word}");
        }
    }
}
