//! Holds the simulator to recordings from real GPUs.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::support::{Project, REPOSITORY, files};

/// What each process did and what NVML then said, without addresses and timing.
fn readings(recording: &str) -> Vec<Vec<Value>> {
    let mut processes = Vec::<Vec<Value>>::new();
    for line in recording.lines().skip(1) {
        let event: Value = serde_json::from_str(line).unwrap();
        if event.get("began").is_some() {
            processes.push(Vec::new());
        }
        if let Some(event) = event.get("called").or(event.get("read")) {
            let call = event["call"]
                .as_object()
                .and_then(|call| call.iter().next());
            let call = call
                .map(|(kind, call)| json!([kind, call["device"], call["bytes"], call["reserved"]]));
            processes[event["process"].as_u64().unwrap() as usize]
                .push(json!([call, event["reading"]]));
        }
    }
    processes
}

#[test]
fn the_simulator_gives_every_reading_that_a_real_gpu_gave() {
    let folder = Path::new(REPOSITORY).join("tests/recordings");
    let mut names = files(&folder);
    names.retain(|name| name.ends_with(".jsonl"));
    assert!(names.len() >= 9);
    let project = Project::with_our_cases().on("gpus 1");
    project.write(
        "cases/every-kind.yaml",
        &fs::read_to_string(folder.join("every-kind.yaml")).unwrap(),
    );
    project.vramgate("run --record simulated").exits(0);
    for name in names {
        let real = readings(&fs::read_to_string(folder.join(&name)).unwrap());
        let simulated =
            readings(&project.read(&format!("simulated/{}", name.split_once('/').unwrap().1)));
        assert!(!real[0].is_empty());
        let lengths = |processes: &[Vec<Value>]| processes.iter().map(Vec::len).collect::<Vec<_>>();
        for (index, (simulated, real)) in simulated.concat().iter().zip(&real.concat()).enumerate()
        {
            assert_eq!(simulated, real, "{name}, reading {index}");
        }
        assert_eq!(lengths(&simulated), lengths(&real), "{name}");
    }
}
