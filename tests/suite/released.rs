//! The two promises: what a release wrote still opens, and what it offered still works.
//!
//! Each folder of `tests/released` is as that commit wrote it, and never changes. 034ced2 ran on an
//! H100, and f5f3cc1 on the stand-in machine. `tests/users/test_released.py` runs their Python code.

use std::{collections::BTreeSet, path::Path};

use serde_json::Value;

use crate::support::{Project, REPOSITORY, files};

const RELEASES: [&str; 2] = ["034ced2", "f5f3cc1"];

fn released(release: &str) -> Project {
    let project = Project::new();
    project.copy(&format!("tests/released/{release}"), "");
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
fn no_release_is_left_out() {
    let folder = Path::new(REPOSITORY).join("tests/released");
    let names = files(&folder);
    let releases = BTreeSet::from_iter(names.iter().map(|name| name.split('/').next().unwrap()));
    assert_eq!(releases, RELEASES.into());
}

#[test]
fn its_recordings_give_its_json_report_against_its_snapshots() {
    for release in RELEASES {
        let project = released(release);
        let then: Value = serde_json::from_str(&project.read("expected.json")).unwrap();
        project.vramgate("replay recordings --strict").exits(0);
        let now: Value = serde_json::from_str(&project.read("report.json")).unwrap();
        assert_contains(&now, &then, release);
        let first_place = |report: &Value| {
            report["scenarios"][0]["findings"][0]["causes"][0]["places"][0].clone()
        };
        assert!(first_place(&then).is_string() && first_place(&now) == first_place(&then));
    }
}

#[test]
fn its_snapshots_still_gate_and_are_left_untouched() {
    for release in RELEASES {
        let project = released(release);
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
        let names = project.snapshots();
        for name in names.iter().filter(|name| !name.starts_with("pytest/")) {
            let project = released(release);
            project.edit(&format!("snapshots/{name}"), " MiB (", "00 MiB (");
            project
                .vramgate("replay recordings")
                .exits(1)
                .says("than recorded");
        }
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
    for release in RELEASES {
        let project = released(release);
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
            .for_each(|key| assert!(now.contains(key), "{release}: {key}"));
    }
}

#[test]
fn every_command_flag_and_variable_that_it_had_is_still_offered() {
    for release in RELEASES {
        let project = released(release);
        for name in files(&project.path("help")) {
            let command = name.trim_end_matches(".txt");
            let now = project.vramgate(&format!("{command} --help")).exits(0).text;
            let then = project.read(&format!("help/{name}"));
            let words = then.split(|c: char| !(c.is_alphanumeric() || "-_".contains(c)));
            for word in words.filter(|word| word.starts_with("--") || word.starts_with("VRAMGATE_"))
            {
                assert!(
                    now.contains(word),
                    "`{command}` has lost {word} of {release}"
                );
            }
        }
    }
}
