//! The life of an observed process: its settings, its handshake, and state that a fork resets.

use std::{
    collections::HashSet,
    env,
    ffi::{CStr, c_char, c_int},
    path::PathBuf,
    ptr,
    sync::{
        Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicPtr, AtomicU32, Ordering},
    },
};

use crate::{
    callers::Callers,
    contexts::Contexts,
    focus::Focus,
    loader::{self, Cached},
    pools::{Pools, SolePool},
    runner,
    turn::Turn,
    virtual_memory::Blocks,
    wire::{self, Message},
};

unsafe extern "C" {
    fn getenv(name: *const c_char) -> *const c_char;
    safe fn pthread_atfork(
        prepare: Option<extern "C" fn()>,
        parent: Option<extern "C" fn()>,
        child: Option<extern "C" fn()>,
    ) -> c_int;
}

pub struct Settings {
    pub socket: PathBuf,
    origin: usize,
    pub device_uuids: Vec<String>,
    pub fold_onto: Option<String>,
    pub wants_stacks: bool,
}

/// `None` where the runner's variables were removed. The hooks then only forward, and the runner
/// notices the process through NVML.
pub fn settings() -> Option<&'static Settings> {
    static SETTINGS: OnceLock<Option<Settings>> = OnceLock::new();
    SETTINGS
        .get_or_init(|| {
            let uuids = env::var(wire::DEVICES_VAR).ok()?;
            let settings = Settings {
                socket: env::var_os(wire::SOCKET_VAR)?.into(),
                origin: env::var(wire::ORIGIN_VAR).ok()?.parse().ok()?,
                device_uuids: uuids.split(',').map(String::from).collect(),
                fold_onto: env::var(wire::FOLD_VAR).ok(),
                wants_stacks: env::var_os(wire::STACKS_VAR).is_some(),
            };
            greet(&settings);
            Some(settings)
        })
        .as_ref()
}

fn greet(settings: &Settings) {
    let hello = Message::Hello {
        origin: settings.origin,
        rank: local_rank(),
    };
    let _ = wire::Connection::open(&settings.socket).and_then(|mut runner| runner.send(&hello));
}

/// Reads it without std, whose lock another thread may have held at a fork.
fn with_variable<T>(name: &CStr, read: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    // SAFETY: `getenv` takes a C string and returns one or null.
    let text = unsafe {
        getenv(name.as_ptr())
            .as_ref()
            .map(|text| CStr::from_ptr(text))
    };
    read(text?.to_str().ok()?)
}

pub fn local_rank() -> Option<u32> {
    with_variable(c"LOCAL_RANK", |text| text.trim().parse().ok())
}

/// Programs often set these for themselves, so the runner cannot know them.
pub fn report_variables() {
    for name in wire::TELLING_VARS {
        if let Some(value) = with_variable(name, |text| Some(text.to_owned())) {
            let name = name.to_string_lossy().into_owned();
            runner::tell(&Message::Variable { name, value });
        }
    }
}

#[derive(Default)]
pub struct State {
    pub turn: Turn,
    pub focus: Focus,
    pub callers: Callers,
    /// The scenario's number for each ordinal, fixed when the driver starts.
    pub visible: OnceLock<Vec<usize>>,
    pub contexts: Mutex<Contexts>,
    pub plain_blocks: Mutex<HashSet<u64>>,
    pub pools: Mutex<Pools>,
    pub sole_pool: SolePool,
    pub virtual_blocks: Mutex<Blocks>,
}

static STATE: AtomicPtr<State> = AtomicPtr::new(ptr::null_mut());
/// The process that `STATE` describes. A `vfork` child shares the memory but not the id.
static OWNER: AtomicU32 = AtomicU32::new(0);

#[cold]
fn make_state() {
    let fresh = Box::into_raw(Box::default());
    let _ = STATE.compare_exchange(ptr::null_mut(), fresh, Ordering::AcqRel, Ordering::Acquire);
    OWNER.store(std::process::id(), Ordering::Relaxed);
}

#[inline]
pub fn state() -> &'static State {
    if STATE.load(Ordering::Acquire).is_null() {
        make_state();
    }
    // SAFETY: the pointer comes from a box that is never freed, and only a fork clears it.
    unsafe { &*STATE.load(Ordering::Acquire) }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = on_exit;

extern "C" fn on_load() {
    system_exit();
    if settings().is_some() {
        pthread_atfork(None, None, Some(on_fork));
        #[cfg(not(plain))]
        crate::fold::name_host();
    }
}

/// The child has no contexts, and the parent's locks may be held for good: leak them all.
extern "C" fn on_fork() {
    STATE.store(ptr::null_mut(), Ordering::Release);
    if let Some(settings) = settings() {
        greet(settings);
    }
}

extern "C" fn on_exit() {
    if OWNER.load(Ordering::Relaxed) == std::process::id() {
        runner::tell(&Message::Leaving);
    }
}

/// Looked up at load time, because the loader must not be entered from a signal handler.
fn system_exit() -> usize {
    static ADDRESS: Cached = Cached::new();
    let address = ADDRESS.get(|| loader::symbol(loader::RTLD_NEXT, c"_exit"));
    address.expect("the C library has `_exit`")
}

/// Python's forked workers leave this way, which runs no destructors.
#[unsafe(no_mangle)]
pub extern "C" fn _exit(code: c_int) -> ! {
    on_exit();
    // SAFETY: this is the signature of `_exit`.
    unsafe { std::mem::transmute::<usize, extern "C" fn(c_int) -> !>(system_exit())(code) }
}
