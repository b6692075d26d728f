//! Ends a scenario's processes if the runner is killed outright and cannot do so itself.
//!
//! The guardian is a second process of this executable. The runner tells it of each process over a
//! socket, and kills it after a normal run. If the socket closes first, the runner has died, and
//! the guardian kills every process that it can show to be the scenario's, and no other.

#![allow(unsafe_code)]

use std::{
    collections::HashSet,
    env, fs, io,
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::Path,
    process::{self, Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use procfs::{FromRead, process::Stat};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{Mode, OFlags, open},
    io::read,
    net::{AddressFamily, SendFlags, SocketFlags, SocketType, send, socketpair},
    process::{Pid, Signal, kill_process, test_kill_process_group},
};

use super::family::{self, Identity};
use crate::native::wire::SOCKET_VAR;

const ROLE: &str = "--vramgate-guardian";
/// How often dead processes and empty process groups are forgotten: long before their ids can be
/// reused.
const PRUNE_EVERY: Duration = Duration::from_millis(250);
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

/// Room for a process's `stat` file, which is all that a message holds.
const MESSAGE_BYTES: usize = 2048;

pub struct Guardian {
    process: Child,
    channel: OwnedFd,
}

impl Guardian {
    /// Any process whose environment names `socket`, the runner's, also counts as the scenario's.
    pub fn start(socket: Option<&Path>) -> io::Result<Self> {
        family::check_proc()?;
        let (channel, input) = message_pair()?;
        let process = Command::new(env::current_exe()?)
            .arg(ROLE)
            .args(socket)
            .env_remove("LD_PRELOAD")
            .process_group(0)
            .stdin(input)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { process, channel })
    }

    pub fn watch(&self, pid: u32) {
        if let Ok(stat) = fs::read(format!("/proc/{pid}/stat")) {
            let _ = send(&self.channel, &stat, SendFlags::NOSIGNAL);
        }
    }

    /// Makes the command's process report itself to the guardian before `exec`, because the runner
    /// may be killed as soon as the program runs.
    pub fn expect(&self, command: &mut Command) -> io::Result<()> {
        announce(command, self.channel.try_clone()?);
        Ok(())
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn message_pair() -> rustix::io::Result<(OwnedFd, OwnedFd)> {
    socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )
}

fn announce(command: &mut Command, channel: OwnedFd) {
    let tell = move || {
        let mut stat = [0; MESSAGE_BYTES];
        let _ = open(c"/proc/self/stat", OFlags::CLOEXEC, Mode::empty())
            .and_then(|file| read(file, &mut stat))
            .and_then(|length| send(&channel, &stat[..length], SendFlags::NOSIGNAL));
        Ok(())
    };
    // SAFETY: the closure only makes system calls, which are safe between fork and exec.
    unsafe { command.pre_exec(tell) };
}

/// Runs as the guardian and exits, if this process was started for that.
pub fn take_over_if_asked() {
    let mut arguments = env::args_os().skip(1);
    if arguments.next().is_none_or(|role| role != ROLE) {
        return;
    }
    let tag = arguments
        .next()
        .map(|socket| [SOCKET_VAR.as_bytes(), b"=", socket.as_encoded_bytes()].concat());
    let (mut ours, mut leaders, mut pruned) = (HashSet::new(), Vec::new(), Instant::now());
    let (input, mut message) = (io::stdin(), [0; MESSAGE_BYTES]);
    let timeout = Timespec::try_from(PRUNE_EVERY).ok();
    loop {
        if poll(&mut [PollFd::new(&input, PollFlags::IN)], timeout.as_ref()) == Ok(1) {
            let Ok(length @ 1..) = read(&input, &mut message) else {
                break;
            };
            if let Ok(stat) = Stat::from_read(&message[..length]) {
                let process = Identity::from_stat(&stat);
                ours.insert(process);
                leaders.extend((stat.pgrp == stat.pid).then_some(process));
            }
        }
        if pruned.elapsed() >= PRUNE_EVERY {
            ours.retain(|process| process.is_alive());
            let has_members = |pid| test_kill_process_group(pid).is_ok();
            leaders.retain(|leader| Pid::from_raw(leader.pid as i32).is_some_and(has_members));
            pruned = Instant::now();
        }
    }
    let start = Instant::now();
    while sweep(&mut ours, &leaders, tag.as_deref()) && start.elapsed() < KILL_TIMEOUT {
        thread::sleep(Duration::from_millis(5));
    }
    process::exit(0);
}

/// Kills the scenario's processes that are alive now. Returns true if there were any.
fn sweep(ours: &mut HashSet<Identity>, leaders: &[Identity], tag: Option<&[u8]>) -> bool {
    let all: Vec<Stat> = family::everyone().collect();
    let session = family::stat(process::id()).map(|stat| stat.session);
    // A process group's id can be reused once the group is empty, so check the session and the
    // start times as well as the id.
    let is_in_group_of = |leader: &Identity, stat: &Stat| {
        leader.pid == stat.pgrp as u32
            && (Some(stat.session) == session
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
    let known = all.iter().filter(|stat| {
        ours.contains(&Identity::from_stat(stat))
            || leaders.iter().any(|leader| is_in_group_of(leader, stat))
            || is_tagged(stat)
    });
    let parents: Vec<(i32, i32)> = all.iter().map(|stat| (stat.pid, stat.ppid)).collect();
    let tree = with_descendants(known.map(|stat| stat.pid).collect(), &parents);
    let found = all.iter().filter(|stat| tree.contains(&stat.pid));
    let mut alive: Vec<Identity> = found.map(Identity::from_stat).collect();
    ours.extend(&alive);
    alive.retain(|process| process.is_alive());
    for pid in alive
        .iter()
        .filter_map(|process| Pid::from_raw(process.pid as i32))
    {
        let _ = kill_process(pid, Signal::KILL);
    }
    !alive.is_empty()
}

/// Adds all descendants to `tree`. It takes several passes, because pids wrap round and a child may
/// be listed before its parent.
fn with_descendants(mut tree: HashSet<i32>, parents: &[(i32, i32)]) -> HashSet<i32> {
    loop {
        let before = tree.len();
        for (child, parent) in parents {
            if tree.contains(parent) {
                tree.insert(*child);
            }
        }
        if tree.len() == before {
            return tree;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descendants_are_found_where_ids_have_wrapped_round() {
        let parents = [(300, 301), (301, 32_767), (302, 1), (32_767, 1)];
        assert_eq!(
            with_descendants([32_767].into(), &parents),
            [300, 301, 32_767].into()
        );
    }

    #[test]
    fn a_process_has_announced_itself_and_its_group_by_the_time_it_runs() {
        let (channel, input) = message_pair().unwrap();
        let mut command = Command::new("true");
        announce(command.process_group(0), channel);
        let mut child = command.spawn().unwrap();
        let mut message = [0; MESSAGE_BYTES];
        rustix::io::ioctl_fionbio(&input, true).unwrap();
        let length = read(&input, &mut message).unwrap();
        let stat = Stat::from_read(&message[..length]).unwrap();
        assert_eq!(
            Identity::from_stat(&stat),
            Identity::of(child.id()).unwrap().0
        );
        assert_eq!(stat.pgrp, stat.pid);
        child.wait().unwrap();
    }
}
