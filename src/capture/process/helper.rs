//! Runs commands such as `setup` before a scenario, without the shim.

use std::{
    os::unix::process::CommandExt,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, Signal, kill_process_group},
};

use super::{
    guardian::Guardian,
    launch::{describe_exit, is_lack_of_resources},
    output::Output,
};
use crate::capture::{Stopped, interrupt, secrets};

const TICK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 5_000_000,
};

#[derive(Debug, Clone)]
pub struct HelperFailure {
    /// Such as `exited with code 1`.
    pub status: String,
    pub output: String,
}

pub fn run_helper(
    words: &[String],
    root: &Path,
    limit: Option<Duration>,
    confine: &dyn Fn(&mut Command),
) -> Result<Option<HelperFailure>, Stopped> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).current_dir(root).process_group(0);
    confine(&mut command);
    let guardian = Guardian::start(None).ok();
    let started = guardian
        .iter()
        .try_for_each(|guardian| guardian.expect(&mut command))
        .and_then(|()| Output::capture(&mut command))
        .and_then(|output| Ok((command.spawn()?, output)));
    let (mut child, mut output) = match started {
        Ok(started) => started,
        Err(error) if is_lack_of_resources(&error) => return Err(error.into()),
        Err(error) => {
            return Ok(Some(HelperFailure {
                status: format!("could not start: {error}"),
                output: String::new(),
            }));
        }
    };
    let start = Instant::now();
    let status = loop {
        let mut pipe: Vec<PollFd> = output
            .fd()
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .into_iter()
            .collect();
        let _ = poll(&mut pipe, Some(&TICK));
        output.drain();
        match child.try_wait() {
            Ok(Some(status)) if status.success() => return Ok(None),
            Ok(Some(status)) => break describe_exit(status),
            Err(error) => break format!("was lost: {error}"),
            Ok(None) => {}
        }
        let interrupted = interrupt::check();
        if interrupted.is_err() || limit.is_some_and(|limit| start.elapsed() > limit) {
            // The child is not reaped yet, so the group's id is still ours.
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            let _ = child.wait();
            interrupted?;
            break "timed out".to_owned();
        }
    };
    let mut secrets = secrets::inherited();
    secrets.learn_command(words);
    Ok(Some(HelperFailure {
        status,
        output: output.tail(&secrets),
    }))
}
