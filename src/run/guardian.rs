//! Ends a scenario's processes if the runner is killed outright, and so cannot.
//!
//! The guardian is this executable again. It is told of each process, and acts only when its input
//! ends without it having been dismissed. It kills nothing that is not shown to be the scenario's.

use std::{
    collections::HashSet,
    env, fs,
    io::{self, BufRead, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{self, Child, Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use procfs::process::Stat;
use rustix::process::{Pid, Signal, getpgid, getsid, kill_process, test_kill_process_group};

use super::family::{self, Identity};
use crate::wire::SOCKET_VAR;

const ROLE: &str = "--vramgate-guardian";
/// An empty group is forgotten long before its id can come round again.
const PRUNE_EVERY: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Guardian(Child);

impl Guardian {
    /// Processes that have this socket in their environment are the scenario's too.
    pub fn start(socket: Option<&Path>) -> io::Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command
            .arg(ROLE)
            .args(socket)
            .env_remove("LD_PRELOAD")
            .process_group(0);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command.spawn().map(Self)
    }

    pub fn watch(&mut self, process: Identity) {
        let pid = Pid::from_raw(process.pid as i32);
        let leads_a_group = pid.is_some() && getpgid(pid).ok() == pid;
        if let Some(input) = &mut self.0.stdin {
            let _ = input.write_all(
                format!("{} {} {leads_a_group}\n", process.pid, process.started).as_bytes(),
            );
        }
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Plays the guardian and exits, if this process was started for that.
pub fn take_over_if_asked() {
    let mut arguments = env::args_os().skip(1);
    if arguments.next().is_none_or(|role| role != ROLE) {
        return;
    }
    let tag = arguments
        .next()
        .map(|socket| [SOCKET_VAR.as_bytes(), b"=", socket.as_encoded_bytes()].concat());
    let (sender, told) = mpsc::channel();
    thread::spawn(move || {
        io::stdin()
            .lock()
            .lines()
            .map_while(Result::ok)
            .try_for_each(|line| sender.send(line))
    });
    let (mut ours, mut leaders, mut pruned) = (HashSet::new(), Vec::new(), Instant::now());
    loop {
        match told.recv_timeout(PRUNE_EVERY).map(|line| parse(&line)) {
            Ok(Some((process, leads_a_group))) => {
                ours.insert(process);
                leaders.extend(leads_a_group.then_some(process));
            }
            Err(RecvTimeoutError::Disconnected) => break,
            Ok(None) | Err(RecvTimeoutError::Timeout) => {}
        }
        if pruned.elapsed() >= PRUNE_EVERY {
            ours.retain(|process| process.is_alive());
            let has_members = |pid| test_kill_process_group(pid).is_ok();
            leaders.retain(|leader| Pid::from_raw(leader.pid as i32).is_some_and(has_members));
            pruned = Instant::now();
        }
    }
    let start = Instant::now();
    while sweep(&mut ours, &leaders, tag.as_deref()) && start.elapsed() < PATIENCE {
        thread::sleep(Duration::from_millis(5));
    }
    process::exit(0);
}

fn parse(line: &str) -> Option<(Identity, bool)> {
    let mut words = line.split(' ');
    let process = Identity {
        pid: words.next()?.parse().ok()?,
        started: words.next()?.parse().ok()?,
    };
    Some((process, words.next()?.parse().ok()?))
}

/// Kills one generation. Says whether there was one.
fn sweep(ours: &mut HashSet<Identity>, leaders: &[Identity], tag: Option<&[u8]>) -> bool {
    let mut all: Vec<Stat> = family::everyone().collect();
    // Parents come before their children.
    all.sort_by_key(|stat| (stat.starttime, stat.pid));
    let session = getsid(None).map_or(0, |session| session.as_raw_pid());
    // A group's id is not given out again while it has members. Afterwards it may be.
    let leads = |leader: &Identity, stat: &Stat| {
        leader.pid == stat.pgrp as u32
            && (stat.session == session
                || stat.session == stat.pgrp && Identity::of(leader.pid).is_some())
            && leader.started <= stat.starttime
            && Identity::of(leader.pid).is_none_or(|(now, _)| now == *leader)
    };
    let is_tagged = |stat: &Stat| {
        let variables = || fs::read(format!("/proc/{}/environ", stat.pid)).unwrap_or_default();
        tag.is_some_and(|tag| {
            variables()
                .split(|&byte| byte == 0)
                .any(|variable| variable == tag)
        })
    };
    let (mut parents, mut alive) = (HashSet::new(), Vec::new());
    for stat in &all {
        let process = Identity::from_stat(stat);
        if ours.contains(&process)
            || parents.contains(&stat.ppid)
            || leaders.iter().any(|leader| leads(leader, stat))
            || is_tagged(stat)
        {
            ours.insert(process);
            parents.insert(stat.pid);
            alive.push(process);
        }
    }
    alive.retain(|process| process.is_alive());
    for pid in alive
        .iter()
        .filter_map(|process| Pid::from_raw(process.pid as i32))
    {
        let _ = kill_process(pid, Signal::KILL);
    }
    !alive.is_empty()
}
