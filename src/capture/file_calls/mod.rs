//! Stops a process at each system call that takes a path, until a handler has allowed or refused it.
//!
//! This is seccomp's user notification. It needs no privilege and no namespace, holds for all
//! descendants, static binaries too, and fails their calls if the runner dies. It guards against
//! accidents, and not against a program that sets out to get round it.

#![allow(unsafe_code)]

mod table;

use std::{
    ffi::OsStr,
    fs,
    io::{self, IoSlice, IoSliceMut},
    mem::{self, MaybeUninit},
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::FileExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
};

use libc::{seccomp_notif, seccomp_notif_resp, sock_filter};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
    net::{
        self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags,
        SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, SocketFlags, SocketType,
    },
};
use table::{Flags, Operand};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Effect {
    /// Asks about the file, and does not open it.
    Look,
    Read,
    /// Writes to the file, which it may create, or sets its mode or times.
    Change,
    /// Puts other contents in its place, whether or not it exists.
    Replace,
    /// Fails if the file exists.
    Create,
    Remove,
    /// Renames it. The next use in the same call is the new name.
    Move,
    /// Gives it a second name.
    Link,
}

pub struct FileUse {
    /// Absolute, with its links not yet followed.
    pub path: PathBuf,
    pub effect: Effect,
    /// Whether a link at the path's end is followed.
    pub follows: bool,
    /// The calling thread, whose `/proc/self` is not ours.
    pub thread: u32,
}

pub struct FileCalls {
    /// Each process that we start sends its listener down this.
    channel: Arc<OwnedFd>,
    server: Option<JoinHandle<()>>,
}

impl FileCalls {
    /// False before Linux 5.5, under gVisor, and where another program already listens.
    pub fn is_available() -> bool {
        static WORKS: LazyLock<bool> = LazyLock::new(|| {
            let has_heard = Arc::new(AtomicBool::new(false));
            let heard = has_heard.clone();
            let mut command = Command::new("/bin/sh");
            FileCalls::start(move |_| {
                heard.store(true, Ordering::Relaxed);
                Ok(())
            })
            .and_then(|calls| calls.intercept(command.args(["-c", ":"])).output())
            .is_ok_and(|output| output.status.success() && has_heard.load(Ordering::Relaxed))
        });
        *WORKS
    }

    /// `handler` gets the paths of one call, on a thread of its own. Its error becomes the call's.
    pub fn start(
        handler: impl FnMut(&[FileUse]) -> Result<(), Errno> + Send + 'static,
    ) -> io::Result<Self> {
        let (channel, arrivals) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let server = thread::Builder::new().spawn(move || serve(&arrivals, handler))?;
        Ok(Self {
            channel: Arc::new(channel),
            server: Some(server),
        })
    }

    pub fn intercept<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let (channel, program) = (self.channel.clone(), filter());
        // SAFETY: `install` only makes system calls, which are safe between fork and exec.
        unsafe { command.pre_exec(move || install(&program, &channel)) }
    }
}

impl Drop for FileCalls {
    fn drop(&mut self) {
        let _ = net::shutdown(&self.channel, Shutdown::Both);
        let _ = self.server.take().map(JoinHandle::join);
    }
}

fn filter() -> Vec<sock_filter> {
    const OWN_ARCHITECTURE: u32 = match cfg!(target_arch = "x86_64") {
        true => 0xC000_003E,
        false => 0xC000_00B7,
    };
    const NO_SUCH_CALL: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
    let instruction = |code: u32, k, jt, jf| sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    };
    let load = |offset: usize| instruction(libc::BPF_LD | libc::BPF_ABS, offset as u32, 0, 0);
    let skip_by =
        |value, equal, unequal| instruction(libc::BPF_JMP | libc::BPF_JEQ, value, equal, unequal);
    let answer = |action| instruction(libc::BPF_RET, action, 0, 0);
    let mut program = vec![
        load(mem::offset_of!(libc::seccomp_data, arch)),
        skip_by(OWN_ARCHITECTURE, 1, 0),
        answer(NO_SUCH_CALL),
        load(mem::offset_of!(libc::seccomp_data, nr)),
    ];
    let heard = table::calls().map(|(number, _)| (number, libc::SECCOMP_RET_USER_NOTIF));
    for (number, action) in heard.chain(table::WITHHELD.map(|number| (number, NO_SUCH_CALL))) {
        program.extend([skip_by(number as u32, 0, 1), answer(action)]);
    }
    program.push(answer(libc::SECCOMP_RET_ALLOW));
    program
}

fn install(program: &[sock_filter], channel: &OwnedFd) -> io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    let program = libc::sock_fprog {
        len: program.len() as u16,
        filter: program.as_ptr().cast_mut(),
    };
    let with = |flags: libc::c_ulong| {
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: `program` describes a live slice, which the kernel only reads.
        let listener = unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) };
        (listener >= 0).then_some(listener as i32)
    };
    // From Linux 5.19, a signal need not interrupt a call that we are handling.
    let listener = with(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
        .or_else(|| with(0))
        .ok_or_else(io::Error::last_os_error)?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    let listener = unsafe { OwnedFd::from_raw_fd(listener) };
    let (listeners, mut space) = (
        [listener.as_fd()],
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))],
    );
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&listeners));
    let message = [IoSlice::new(&[0])];
    net::sendmsg(channel, &message, &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// `None` once the channel is shut.
fn receive_listener(arrivals: &OwnedFd) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
    let message = &mut [IoSliceMut::new(&mut byte)];
    net::recvmsg(arrivals, message, &mut control, RecvFlags::CMSG_CLOEXEC).ok()?;
    match control.drain().next()? {
        RecvAncillaryMessage::ScmRights(mut listeners) => listeners.next(),
        _ => None,
    }
}

fn serve(arrivals: &OwnedFd, mut handler: impl FnMut(&[FileUse]) -> Result<(), Errno>) {
    let mut listeners: Vec<OwnedFd> = Vec::new();
    loop {
        let all = listeners.iter().chain([arrivals]);
        let mut polled = Vec::from_iter(all.map(|fd| PollFd::new(fd, PollFlags::IN)));
        let _ = poll(&mut polled, None);
        let mut events = Vec::from_iter(polled.iter().map(PollFd::revents)).into_iter();
        listeners.retain(|listener| match events.next() {
            Some(event) if event.contains(PollFlags::IN) => {
                answer(listener, &mut handler);
                true
            }
            event => event.is_some_and(|event| event.is_empty()),
        });
        if events.any(|event| !event.is_empty()) {
            let Some(listener) = receive_listener(arrivals) else {
                return;
            };
            listeners.push(listener);
        }
    }
}

fn answer(listener: &OwnedFd, handler: &mut impl FnMut(&[FileUse]) -> Result<(), Errno>) {
    let listener = listener.as_raw_fd();
    // SAFETY: the structure is plain numbers, and the kernel wants it zeroed.
    let mut call: seccomp_notif = unsafe { mem::zeroed() };
    // SAFETY: this request fills such a structure.
    if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } < 0 {
        return;
    }
    let operands = table::calls().filter(|(number, _)| *number == libc::c_long::from(call.data.nr));
    let uses = operands
        .flat_map(|(_, operands)| operands)
        .filter_map(|operand| file_use(&call, operand).transpose());
    let verdict = uses.collect::<Result<Vec<_>, _>>().and_then(|uses| {
        if uses.is_empty() {
            Ok(())
        } else {
            handler(&uses)
        }
    });
    let (error, flags) = match verdict {
        Ok(()) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        Err(error) => (-error.raw_os_error(), 0),
    };
    let mut response = seccomp_notif_resp {
        id: call.id,
        val: 0,
        error,
        flags,
    };
    // SAFETY: this request reads such a structure. It fails if the caller has died meanwhile.
    unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
}

/// `None` for a use that needs no attention. A write whose path cannot be read is refused.
fn file_use(call: &seccomp_notif, operand: &Operand) -> Result<Option<FileUse>, Errno> {
    let (arguments, thread) = (call.data.args, call.pid);
    let has = |index: usize, flags: i32| arguments[index] as i32 & flags != 0;
    let (effect, follows) = match operand.flags {
        Flags::Follows => (operand.effect, true),
        Flags::DoesNotFollow => (operand.effect, false),
        Flags::At(index) => (operand.effect, !has(index, libc::AT_SYMLINK_NOFOLLOW)),
        Flags::Open(index) if has(index, libc::O_EXCL) && has(index, libc::O_CREAT) => {
            (Effect::Create, false)
        }
        Flags::Open(index) => {
            let effect = if has(index, libc::O_TRUNC) {
                Effect::Replace
            } else if has(index, libc::O_ACCMODE | libc::O_CREAT) {
                Effect::Change
            } else {
                Effect::Read
            };
            (effect, !has(index, libc::O_NOFOLLOW))
        }
    };
    let path = || -> io::Result<Option<PathBuf>> {
        let typed = read_path(thread, arguments[operand.path])?;
        let start = match operand.folder.map(|index| arguments[index] as i32) {
            _ if typed.is_absolute() => return Ok(Some(typed)),
            // This is `fstat`.
            _ if typed == Path::new("") && effect == Effect::Look => return Ok(None),
            None | Some(libc::AT_FDCWD) => format!("/proc/{thread}/cwd"),
            Some(folder) => format!("/proc/{thread}/fd/{folder}"),
        };
        let path = fs::read_link(start)?.join(typed);
        Ok(Some(path).filter(|path| path.is_absolute()))
    };
    let path = match (path(), effect) {
        (Err(_), Effect::Look | Effect::Read) => None,
        (path, _) => path.map_err(|_| Errno::ACCESS)?,
    };
    Ok(path.map(|path| FileUse {
        path,
        effect,
        follows,
        thread,
    }))
}

fn read_path(thread: u32, address: u64) -> io::Result<PathBuf> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    if address != 0 {
        // The read ends early where the mapping does.
        fs::File::open(format!("/proc/{thread}/mem"))?.read_at(&mut bytes, address)?;
    }
    let path = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    Ok(OsStr::from_bytes(path).into())
}
