//! Passes signals on to a watched program, so that each arrives once.
//!
//! The program shares our process group. A signal to the group has reached it already, and one to
//! us alone has not, but nothing in a signal says which it was. So a third process in the group, the
//! *witness*, is asked whether it got the signal too.

use std::{
    env,
    ffi::c_int,
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    process::{self, Child, Command, Stdio},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use crate::capture::interrupt::{ENDING, USERS};

/// It leaves out our name, so that `pkill vramgate` is not taken for a signal to the group.
const ROLE: &str = "--signal-witness";
/// Schedulers signal a job's processes one by one.
const TIME_TO_REACH_ALL: Duration = Duration::from_millis(20);

static FLAGS: LazyLock<Vec<(c_int, Arc<AtomicBool>)>> = LazyLock::new(|| {
    let catch = |signal| {
        let flag = Arc::default();
        signal_hook::flag::register(signal, Arc::clone(&flag))
            .expect("these signals can be caught");
        (signal, flag)
    };
    ENDING.into_iter().chain(USERS).map(catch).collect()
});

/// The signals since the last call, a bit each. The first call starts catching them.
fn take_received() -> u32 {
    FLAGS
        .iter()
        .map(|(signal, flag)| u32::from(flag.swap(false, SeqCst)) << signal)
        .sum()
}

pub struct Received {
    pub signal: c_int,
    pub has_reached_group: bool,
}

pub struct Relay {
    witness: Child,
}

impl Relay {
    pub fn start() -> io::Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.arg0("witness").arg(ROLE).env_remove("LD_PRELOAD");
        Ok(Self {
            witness: command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()?,
        })
    }

    /// Only signals from here on are for the program.
    pub fn listen(&mut self) {
        take_received();
        // Its answer also shows that it is ready.
        self.ask_witness();
    }

    fn ask_witness(&mut self) -> Option<u32> {
        let mut answer = [0; size_of::<u32>()];
        self.witness.stdin.as_mut()?.write_all(b"?").ok()?;
        self.witness.stdout.as_mut()?.read_exact(&mut answer).ok()?;
        Some(u32::from_ne_bytes(answer))
    }

    pub fn take(&mut self) -> Vec<Received> {
        let mut ours = take_received();
        if ours == 0 {
            return Vec::new();
        }
        thread::sleep(TIME_TO_REACH_ALL);
        // `timeout` signals us and then the group, which is one request.
        let witnessed = self.ask_witness().unwrap_or(0);
        ours |= take_received();
        let signals = FLAGS
            .iter()
            .map(|(signal, _)| *signal)
            .filter(|signal| ours >> signal & 1 == 1);
        signals
            .map(|signal| Received {
                signal,
                has_reached_group: witnessed >> signal & 1 == 1,
            })
            .collect()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = self.witness.kill();
        let _ = self.witness.wait();
    }
}

/// Runs as the witness until the runner has gone, if this process was started for that.
pub fn take_over_if_asked() {
    if env::args_os().nth(1).is_none_or(|role| role != ROLE) {
        return;
    }
    let _ = rustix::thread::set_name(c"witness");
    take_received();
    let mut runner = io::stdout();
    while io::stdin().read_exact(&mut [0]).is_ok() {
        let _ = runner
            .write_all(&take_received().to_ne_bytes())
            .and_then(|()| runner.flush());
    }
    process::exit(0);
}
