//! Who is calling the driver, and which folded device it means.
//!
//! The CUDA runtime checks the devices against the driver's private tables, so it must be shown the
//! one true GPU. It can still be folded, because it works in whatever context is current: to every
//! runtime, "device 0" is the folded device that the calling thread is on.

use std::{
    cell::Cell,
    ops::Range,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicI32, AtomicU32, Ordering::Relaxed},
    },
};

use crate::{
    fold::{devices::folded, static_runtime},
    observe::contexts,
    plumbing::{
        driver::Ordinal,
        modules::{self, has_stem},
        per_process::{PerProcess, lock},
    },
};

/// The file stems of *followers*: NVIDIA's libraries that carry a runtime of their own or describe
/// the machine. They work in the thread's context, and never choose a device themselves.
const FOLLOWERS: &str = "libcublas libcublasLt libcudnn libcudnn_* libcudss libcufft libcufftw libcufile \
    libcufile_rdma libcupti libcurand libcusolver libcusolverMg libcusparse libcusparseLt libcutensor \
    libnpp* libnvblas libnvjpeg libnvshmem_host nvidia-smi nvshmem_bootstrap_* nvshmem_transport_*";

/// The file name of a private copy of NCCL starts with this, and its device's ordinal.
pub const NCCL_COPY: &str = "libnccl-for-device-";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// The user's code, which sees the folded devices. Every other role sees one GPU.
    Program,
    /// A runtime whose own functions are hooked: the shared one, or one that has been detoured.
    Runtime,
    Follower,
    /// A follower that has threads of its own. A private copy knows the device that it serves.
    Nccl(Option<Ordinal>),
}

impl Role {
    pub fn of(path: &str) -> Self {
        if has_stem(path, "libcudart") {
            Self::Runtime
        } else if has_stem(path, "libnccl") {
            let rest = modules::file_name(path).strip_prefix(NCCL_COPY);
            Self::Nccl(rest.and_then(|rest| rest.split('.').next()?.parse().ok()))
        } else if FOLLOWERS.split(' ').any(|stem| has_stem(path, stem)) {
            Self::Follower
        } else {
            Self::Program
        }
    }
}

#[derive(Default)]
pub struct Callers {
    roles: Mutex<Vec<(Range<u64>, Role)>>,
    /// The device that the program's own copy of NCCL serves: the first to have a communicator.
    pub nccl_device: OnceLock<Ordinal>,
    /// The device that a follower last found itself on.
    pub followed: AtomicI32,
}

pub static CALLERS: PerProcess<Callers> = PerProcess::new();

thread_local! {
    /// The folded device that the program passed to the runtime call in progress.
    static RUNTIME_CALL_DEVICE: Cell<Option<Ordinal>> = const { Cell::new(None) };
    /// The device that the thread has selected. Used while it has no current context.
    pub static CHOSEN: Cell<Ordinal> = const { Cell::new(0) };
    /// True once a caller has asked for this thread's context while it had none.
    pub static FOUND_NO_CONTEXT: Cell<bool> = const { Cell::new(false) };
    /// The epoch, and the code that had this role in it.
    static LAST_ROLE: Cell<(u32, u64, u64, Role)> = const { Cell::new((0, 0, 0, Role::Program)) };
}

static ROLE_EPOCH: AtomicU32 = AtomicU32::new(0);

/// For when a library may have been loaded at the addresses of one that was unloaded.
pub fn forget_roles() {
    lock(&CALLERS.get().roles).clear();
    ROLE_EPOCH.fetch_add(1, Relaxed);
}

/// Runs a runtime call in which device 0 stands for `ordinal`.
pub fn about<T>(ordinal: Ordinal, call: impl FnOnce() -> T) -> T {
    let outer = RUNTIME_CALL_DEVICE.replace(Some(ordinal));
    let result = call();
    RUNTIME_CALL_DEVICE.set(outer);
    result
}

pub fn thread_device() -> Ordinal {
    contexts::current_ordinal().unwrap_or(CHOSEN.get())
}

/// A hook's return address, which tells what library called it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Caller(u64);

impl Caller {
    fn module(self) -> Option<(Range<u64>, String)> {
        let mut found = None;
        modules::each(|module| {
            if let Some(segment) = module.segment_at(self.0) {
                found = Some((segment, module.path()));
            }
        });
        found
    }

    pub fn path(self) -> String {
        self.module().map(|(_, path)| path).unwrap_or_default()
    }

    #[inline]
    pub fn role(self) -> Role {
        if !folded() {
            return Role::Program;
        }
        match LAST_ROLE.get() {
            (epoch, start, end, role)
                if (start..end).contains(&self.0) && epoch == ROLE_EPOCH.load(Relaxed) =>
            {
                role
            }
            _ => self.find_role(),
        }
    }

    fn find_role(self) -> Role {
        let roles = &CALLERS.get().roles;
        let known = lock(roles)
            .iter()
            .find(|(code, _)| code.contains(&self.0))
            .cloned();
        let found = known.or_else(|| {
            let (code, path) = self.module()?;
            let (code, is_runtime) = static_runtime::stretch_around(self.0, code);
            let entry = (
                code,
                if is_runtime {
                    Role::Runtime
                } else {
                    Role::of(&path)
                },
            );
            lock(roles).push(entry.clone());
            Some(entry)
        });
        found.map_or(Role::Program, |(code, role)| {
            LAST_ROLE.set((ROLE_EPOCH.load(Relaxed), code.start, code.end, role));
            role
        })
    }

    #[inline]
    pub fn sees_folded(self) -> bool {
        folded() && self.role() == Role::Program
    }

    #[inline]
    pub fn sees_one(self) -> bool {
        self.role() != Role::Program
    }

    /// The device that this caller means by `ordinal`, as the program numbers them.
    pub fn means(self, ordinal: Ordinal) -> Ordinal {
        let role = self.role();
        if role == Role::Program || ordinal != 0 {
            return ordinal;
        }
        let callers = CALLERS.get();
        // A follower that is starting up first asks for the thread's context. If it has not asked
        // on this thread, it is selecting the device that it found on another thread.
        let remembered = match role {
            Role::Nccl(own) => own.or(callers.nccl_device.get().copied()),
            Role::Follower if !FOUND_NO_CONTEXT.get() => Some(callers.followed.load(Relaxed)),
            _ => None,
        };
        RUNTIME_CALL_DEVICE
            .get()
            .or_else(contexts::current_ordinal)
            .or(remembered)
            .unwrap_or(CHOSEN.get())
    }
}

/// Exports assembly stubs that call `$function` with the return address, as a [`Caller`], ahead of
/// at most five integer arguments. Stable Rust has no other way to read a return address.
macro_rules! export {
    ($($($name:ident),+ => $function:ident;)*) => {$($(
        #[cfg(target_arch = "x86_64")]
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                "mov r9, r8", "mov r8, rcx", "mov rcx, rdx", "mov rdx, rsi", "mov rsi, rdi",
                "mov rdi, [rsp]", "jmp {}", sym $function,
            )
        }

        #[cfg(target_arch = "aarch64")]
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                "mov x5, x4", "mov x4, x3", "mov x3, x2", "mov x2, x1", "mov x1, x0",
                "mov x0, x30", "b {}", sym $function,
            )
        }
    )+)*};
}
pub(crate) use export;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callers_role_follows_from_its_files_name() {
        for (path, role) in [
            ("/lib/libcudart.so.13", Role::Runtime),
            ("/wheel.libs/libcudart-9335f6a2.so.12", Role::Runtime),
            ("/lib/libnccl.so.2", Role::Nccl(None)),
            ("/tmp/libnccl-for-device-12.345.so", Role::Nccl(Some(12))),
            ("/lib/libcudnn_ops.so.9", Role::Follower),
            ("/lib/libcublasLt.so.13", Role::Follower),
            ("/libcudart.so/libcublas_wrapper.so", Role::Program),
        ] {
            assert_eq!(Role::of(path), role, "{path}");
        }
    }
}
