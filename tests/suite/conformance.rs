//! Holds the simulator to recordings from real GPUs.

use std::{collections::BTreeMap, fs, path::Path};

use serde_json::{Value, json};

use crate::support::{Project, REPOSITORY, files};

/// What a process did and what it then held, without addresses and timing.
#[derive(Clone)]
struct Reading {
    /// The kind of call, or `read` if there was none.
    kind: String,
    facts: Value,
    is_from_nvml: bool,
}

/// By process. Formats 1 and 2 mark no reading as computed, but our recordings of those formats were
/// made when NVML was read around every call.
fn readings(recording: &str) -> Vec<Vec<Reading>> {
    let mut processes = Vec::<Vec<Reading>>::new();
    for line in recording.lines().skip(1) {
        let event: Value = serde_json::from_str(line).unwrap();
        if event.get("began").is_some() {
            processes.push(Vec::new());
        }
        if let Some(event) = event.get("called").or(event.get("read")) {
            let call = event["call"]
                .as_object()
                .and_then(|call| call.iter().next());
            let (kind, call) = call.map_or(("read", &Value::Null), |(kind, call)| (kind, call));
            processes[event["process"].as_u64().unwrap() as usize].push(Reading {
                kind: kind.to_owned(),
                facts: json!([
                    kind,
                    call["device"],
                    call["bytes"],
                    call["reserved"],
                    event["reading"]
                ]),
                is_from_nvml: event["computed"] != true,
            });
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
    let mut from_both_nvmls = BTreeMap::<String, usize>::new();
    for name in names {
        let real = readings(&fs::read_to_string(folder.join(&name)).unwrap());
        let simulated =
            readings(&project.read(&format!("simulated/{}", name.split_once('/').unwrap().1)));
        assert!(real[0].iter().any(|reading| reading.is_from_nvml), "{name}");
        let pairs = simulated
            .concat()
            .into_iter()
            .zip(real.concat())
            .enumerate();
        // Where only the simulated run computed its reading, the GPU tests that arithmetic instead.
        for (index, (simulated, real)) in pairs.filter(|(_, (_, real))| real.is_from_nvml) {
            assert_eq!(simulated.facts, real.facts, "{name}, reading {index}");
            *from_both_nvmls.entry(real.kind).or_default() += usize::from(simulated.is_from_nvml);
        }
        let lengths = |processes: &[Vec<Reading>]| Vec::from_iter(processes.iter().map(Vec::len));
        assert_eq!(lengths(&simulated), lengths(&real), "{name}");
    }
    for kind in "read open close switch stack alloc free managed pool pool_destroyed".split(' ') {
        assert!(
            from_both_nvmls.get(kind) >= Some(&2),
            "too few of `{kind}` in {from_both_nvmls:?}"
        );
    }
    assert!(
        from_both_nvmls.values().sum::<usize>() >= 400,
        "{from_both_nvmls:?}"
    );
}

#[test]
fn only_the_readings_of_a_call_that_did_not_wait_are_marked_as_computed() {
    for (rest, whole_pages_wait) in [("", false), ("capacity: 1 GiB", true)] {
        let project = Project::with_program("open=0 alloc=8 alloc=1", rest);
        project.vramgate("run --record saved").exits(0);
        let readings = readings(&project.read("saved/a.jsonl")).concat();
        let allocations = readings.windows(2).filter(|pair| pair[1].kind == "alloc");
        assert_eq!(
            Vec::from_iter(allocations.map(|pair| [pair[0].is_from_nvml, pair[1].is_from_nvml])),
            [[whole_pages_wait; 2], [true; 2]]
        );
    }
}
