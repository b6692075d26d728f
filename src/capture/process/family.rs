//! The scenario's processes as the kernel knows them.
//!
//! The runner adopts orphans, so no descendant escapes by `setsid` or by outliving its parent. It
//! only signals its own unreaped children and their process groups, because those ids cannot have
//! been reused.

use std::{
    fs, io,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use procfs::process::{Process, Stat, all_processes};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, kill_process, set_child_subreaper,
    waitid, waitpid,
};

use crate::{capture::secrets::masked_arguments, model::secrets::Secrets};

/// A process stuck inside the driver may never die, and must not hang us too.
const KILL_TIMEOUT: Duration = Duration::from_secs(60);

/// A pid and its start time, which together are never used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Identity {
    pub pid: u32,
    pub started: u64,
}

/// Reads `/proc/PID/stat`. Use it for process group and session ids too: a group or session that
/// began outside our PID namespace has the id 0, which rustix's `getpgid` and `getsid` cannot
/// represent.
pub fn stat(pid: u32) -> Option<Stat> {
    Process::new(pid as i32)
        .and_then(|process| process.stat())
        .ok()
}

/// Fails if /proc belongs to another PID namespace, whose pids would name the wrong processes.
pub fn check_proc() -> io::Result<()> {
    if fs::read_link("/proc/self")? == Path::new(&std::process::id().to_string()) {
        Ok(())
    } else {
        Err(io::Error::other("/proc shows another PID namespace"))
    }
}

impl Identity {
    pub fn from_stat(stat: &Stat) -> Self {
        Self {
            pid: stat.pid as u32,
            started: stat.starttime,
        }
    }

    /// The process that has this pid now, and its parent's pid.
    pub fn of(pid: u32) -> Option<(Self, u32)> {
        stat(pid).map(|stat| (Self::from_stat(&stat), stat.ppid as u32))
    }

    /// A zombie with several threads counts as alive: only its main thread has exited.
    pub fn is_alive(self) -> bool {
        stat(self.pid).is_some_and(|stat| {
            stat.starttime == self.started && (stat.state != 'Z' || stat.num_threads > 1)
        })
    }
}

/// The pid of the process that owns the thread `id`, or `id` itself if there is no such thread.
pub fn process_of(id: u32) -> u32 {
    Process::new(id as i32)
        .and_then(|thread| thread.status())
        .map_or(id, |status| status.tgid as u32)
}

pub fn command_line(pid: u32, secrets: &mut Secrets) -> String {
    let text = masked_arguments(pid, secrets).join(" ");
    let (program, arguments) = text.split_once(' ').unwrap_or((&text, ""));
    match format!(
        "{} {arguments}",
        program.rsplit('/').next().unwrap_or(program)
    )
    .trim()
    {
        "" => stat(pid).map_or_else(|| "already gone".to_owned(), |stat| stat.comm),
        line => crate::model::text::clipped(line, 120),
    }
}

pub struct Family {
    /// Children that this process had before the scenario began. They are never reaped or killed.
    earlier_children: Vec<Identity>,
}

/// Whether a child has ended, without reaping it. An error if there are no children.
fn any_child_exited() -> rustix::io::Result<bool> {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    waitid(WaitId::All, options).map(|status| status.is_some())
}

pub fn everyone() -> impl Iterator<Item = Stat> {
    all_processes()
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|process| process.stat().ok())
}

/// Reads `/proc/self/task/*/children`. That is much cheaper than scanning all of /proc, but not
/// every kernel has these files.
fn listed_children() -> Option<Vec<Stat>> {
    let mut children = Vec::new();
    for thread in Process::myself().ok()?.tasks().ok()? {
        children.extend(thread.ok()?.children().ok()?.into_iter().filter_map(stat));
    }
    Some(children)
}

fn children() -> Vec<Identity> {
    if matches!(any_child_exited(), Err(rustix::io::Errno::CHILD)) {
        return Vec::new();
    }
    listed_children()
        .unwrap_or_else(|| everyone().collect())
        .iter()
        .filter(|stat| stat.ppid as u32 == std::process::id())
        .map(Identity::from_stat)
        .collect()
}

impl Family {
    pub fn adopt() -> io::Result<Self> {
        check_proc()?;
        set_child_subreaper(Some(getpid()))?;
        Ok(Self {
            earlier_children: children(),
        })
    }

    pub fn contains(&self, mut pid: u32) -> bool {
        while let Some((identity, parent)) = Identity::of(pid) {
            if parent == std::process::id() {
                return !self.earlier_children.contains(&identity);
            }
            pid = parent;
        }
        false
    }

    /// The descendants that have loaded the driver without the shim.
    pub fn unobserved(&self) -> impl Iterator<Item = u32> {
        let lacks_shim = |pid: &u32| {
            let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
            let maps = String::from_utf8_lossy(&maps);
            maps.contains("/libcuda.so") && !maps.contains("/libvramgate_shim.so")
        };
        everyone()
            .map(|stat| stat.pid as u32)
            .filter(|&pid| self.contains(pid))
            .filter(lacks_shim)
    }

    /// Reaps the children that have ended, except those in `waited_for`, and returns the rest.
    pub fn reap(&self, waited_for: &[u32]) -> Vec<u32> {
        let ours = children()
            .into_iter()
            .filter(|child| !self.earlier_children.contains(child))
            .map(|child| child.pid);
        let has_ended = |pid: u32| {
            matches!(
                waitpid(Pid::from_raw(pid as i32), WaitOptions::NOHANG),
                Ok(Some(_))
            )
        };
        let ours: Vec<u32> = ours.collect();
        let alive: Vec<u32> = ours
            .iter()
            .copied()
            .filter(|pid| waited_for.contains(pid) || !has_ended(*pid))
            .collect();
        // Scan again: a child that ended during the scan may have left us orphans that it missed.
        if alive.is_empty() && !ours.is_empty() {
            self.reap(waited_for)
        } else {
            alive
        }
    }

    pub fn has_zombie(&self) -> bool {
        any_child_exited() == Ok(true)
    }
}

impl Drop for Family {
    /// Kills every descendant. We adopt the children of each one that dies, so this repeats until
    /// none is left.
    fn drop(&mut self) {
        let start = Instant::now();
        loop {
            let alive = self.reap(&[]);
            if alive.is_empty() || start.elapsed() > KILL_TIMEOUT {
                break;
            }
            for pid in alive
                .into_iter()
                .filter_map(|pid| Pid::from_raw(pid as i32))
            {
                let _ = kill_process(pid, Signal::KILL);
            }
            thread::sleep(Duration::from_millis(2));
        }
        let _ = set_child_subreaper(None);
    }
}
