//! Starts the scenario's own processes.

#![allow(unsafe_code)]

use std::{
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, ExitStatus},
};

use rustix::process::{Signal, set_parent_process_death_signal};

use super::{Job, Stopped, output::Output};
use crate::{
    recording::Incident,
    scenario::{Group, Work},
    wire,
    worker::{self, Plan},
};

pub struct Launched {
    pub group: usize,
    pub rank: Option<u32>,
    pub child: Child,
    pub output: Output,
    pub status: Option<ExitStatus>,
}

/// Starts every process in order, up to the first that cannot be started.
pub fn launch(job: &Job) -> Result<(Vec<Launched>, Option<Incident>), Stopped> {
    let mut launched = Vec::new();
    for (index, group) in job.scenario.groups.iter().enumerate() {
        for rank in 0..group.count.unwrap_or(1) {
            let mut command = command(job, group, rank, launched.len())?;
            let output = Output::capture(&mut command)?;
            match spawn(&mut command) {
                Ok(child) => launched.push(Launched {
                    group: index,
                    rank: Some(rank),
                    child,
                    output,
                    status: None,
                }),
                Err(error) => {
                    let program = command.get_program().to_string_lossy().into_owned();
                    return Ok((
                        launched,
                        Some(Incident::NotStarted {
                            group: index,
                            program,
                            error: error.to_string(),
                        }),
                    ));
                }
            }
        }
    }
    Ok((launched, None))
}

fn command(job: &Job, group: &Group, rank: u32, origin: usize) -> Result<Command, Stopped> {
    let Work::Steps(steps) = &group.work;
    let plan = Plan {
        home: group.home.of_rank(rank, job.scenario.devices),
        steps: steps.clone(),
    };
    let plan = serde_json::to_vec(&plan).map_err(io::Error::from)?;
    let mut command =
        worker::command(&job.rig.stage.write(&format!("plan-{origin}.json"), &plan)?)?;
    command.env_remove("LOCAL_RANK");
    job.rig.equip(&mut command, &group.env);
    // In a group of its own, Ctrl-C reaches only the runner, which then ends it.
    command
        .env(wire::ORIGIN_VAR, origin.to_string())
        .current_dir(job.root)
        .process_group(0);
    Ok(command)
}

/// The child dies with the runner even if that is killed outright.
fn spawn(command: &mut Command) -> io::Result<Child> {
    // SAFETY: the closure makes one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) }.spawn()
}

pub fn describe_exit(status: ExitStatus) -> String {
    match (
        status.code(),
        status
            .signal()
            .and_then(signal_hook::low_level::signal_name),
    ) {
        (Some(code), _) => format!("exited with code {code}"),
        (None, Some(signal)) => format!("was killed by {signal}"),
        (None, None) => format!("ended with {status}"),
    }
}
