//! The checks that are always on, and the reasons why a run is inconclusive.

use super::{Cause, Finding, Judgement, MEASUREMENT};
use crate::{
    ledger::Measurement,
    recording::{Gap, Incident, ProcessId, SiteId},
    run::GRACE,
    scenario::Scenario,
    text,
};

const SHOWN: usize = 4;

pub fn judge(scenario: &Scenario, measurement: &Measurement) -> Judgement {
    let mut judgement = Judgement::default();
    let group_line = |group: usize| {
        Cause::line(
            &scenario.groups[group].location,
            &scenario.groups[group].name,
        )
    };
    let place = |process: ProcessId, site: Option<SiteId>| match measurement.site(site) {
        None => vec![group_line(measurement.started[process].0)],
        site => vec![Cause {
            site,
            note: String::new(),
        }],
    };
    let name = |process: ProcessId| {
        let (group, rank) = measurement.started[process];
        let group = &scenario.groups[group];
        match rank.filter(|_| group.count.is_some()) {
            Some(rank) => format!("`{}` rank {rank}", group.name),
            None => format!("`{}`", group.name),
        }
    };
    let mut lingering = Vec::new();
    for incident in &measurement.incidents {
        match incident {
            Incident::NotStarted { group, program, error } => {
                let help = "check its name and PATH; paths start from the root, and `run` uses no shell";
                let finding = Finding::violation("exit", format!("could not start `{program}`: {error}"), help);
                judgement.findings.push(finding.caused_by(vec![group_line(*group)]));
            }
            Incident::Failed { process, status, site, output } => {
                let help = if output.to_lowercase().replace('_', " ").contains("out of memory") {
                    "use less memory, or state the need with `requires: {free: SIZE}`"
                } else {
                    "every process must end with exit code 0"
                };
                let finding = Finding::violation("exit", format!("{} {status}", name(*process)), help);
                judgement.findings.push(finding.caused_by(place(*process, *site)).with_output(output));
            }
            Incident::TimedOut { running, site, output } => {
                let others = match running.len() {
                    1 => String::new(),
                    all => format!(" and {} more", all - 1),
                };
                let timeout = humantime::format_duration(scenario.timeout);
                let message = format!("timed out after {timeout} with {}{others} still running", name(running[0]));
                let finding = Finding::violation("exit", message, "find what it waits for, or raise `timeout`");
                judgement.findings.push(finding.caused_by(place(running[0], *site)).with_output(output));
            }
            Incident::Lingered { pid, command, bytes } => lingering.push((pid, command, *bytes)),
            Incident::Abandoned { commands } => judgement.notes.push(format!(
                "killed {} that outlived the scenario without GPU memory, such as `{}`",
                text::count(commands.len() as u64, "process"),
                text::clipped(&commands[0], 60),
            )),
            Incident::Managed { bytes } => judgement.notes.push(format!(
                "{} of managed memory was requested. NVML charges it to no process, so no figure includes it",
                text::size(*bytes),
            )),
            Incident::BadMark { name, problem } => {
                judgement.findings.push(Finding::unmeasured(MEASUREMENT, format!("mark `{name}` was refused"), problem));
            }
        }
    }
    if !lingering.is_empty() {
        let processes = text::count(lingering.len() as u64, "process");
        let message = format!(
            "{processes} still held the GPU {} s after the scenario ended, and had to be killed",
            GRACE.as_secs()
        );
        let mut finding = Finding::violation(
            "released",
            message,
            "have the parent stop its workers and wait for them",
        );
        for (pid, command, bytes) in lingering.into_iter().take(SHOWN) {
            let held = bytes.map_or("an unknown amount".to_owned(), text::size);
            finding.details.push(format!(
                "pid {pid} held {held}: {}",
                text::clipped(command, 70)
            ));
        }
        judgement.findings.push(finding);
    }
    judgement.findings.extend(
        measurement
            .gaps
            .iter()
            .take(SHOWN)
            .map(|gap| explain(gap, scenario)),
    );
    judgement
}

fn explain(gap: &Gap, scenario: &Scenario) -> Finding {
    let finding = |message: &str, help: &str| Finding::unmeasured(MEASUREMENT, message, help);
    match gap {
        Gap::Unobserved { pid, command } => finding(
            &format!(
                "pid {pid} (`{}`) held GPU memory that vramgate did not see it take",
                text::clipped(command, 60)
            ),
            "pass LD_PRELOAD and the VRAMGATE_ variables on to every child; an empty environment hides it",
        ),
        Gap::NoHandshake { group } => finding(
            &format!(
                "a `{}` process ran without vramgate's preloaded library",
                scenario.groups[*group].name
            ),
            "run a dynamically linked program that is not setuid; only those honour LD_PRELOAD",
        ),
        Gap::NoReading => finding(
            "a context was opened, but NVML charged the process nothing for it",
            "in a container, use `--pid=host` or driver 580 or later; WSL2 and MPS have no figures per process",
        ),
        Gap::Nvml { error } => finding(
            &format!("NVML could not be read: {error}"),
            "check that `nvidia-smi` shows memory for each process",
        ),
        Gap::Driver { output } => finding(
            "NVML works, but CUDA does not start",
            "repair the driver, or use the simulator: `--rig sim` or VRAMGATE_RIG=sim",
        )
        .with_output(output),
        Gap::LostCall => finding(
            "a process made driver calls while it could not reach vramgate",
            "see whether it runs out of file descriptors (`ulimit -n`)",
        ),
        Gap::ForeignDevice => finding(
            "a process used a GPU that is none of the scenario's devices",
            "raise `devices`, and select GPUs with CUDA_VISIBLE_DEVICES before CUDA starts",
        ),
        Gap::Runtime => finding(
            "the program uses the CUDA runtime, as PyTorch, JAX and CuPy do, which only the `real` rig supports",
            "run it with one GPU for each device; `requires: {gpu: true}` skips it on the simulator",
        ),
        Gap::MissingFunction { name, output } => finding(
            &format!("the program failed after asking for `{name}`, which the simulator lacks"),
            "run it on a GPU; `requires: {gpu: true}` skips it on the simulator",
        )
        .with_output(output),
    }
}
