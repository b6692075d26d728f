//! The device that each of the process's contexts is on.

use std::{
    cell::Cell,
    collections::HashMap,
    sync::{
        Mutex,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use crate::plumbing::{
    driver::{self, Handle, Ordinal, query},
    per_process::PerProcess,
    rarely::rarely,
};

static ORDINALS: PerProcess<Mutex<HashMap<Handle, Ordinal>>> = PerProcess::new();

/// Rises whenever a context ends, since the driver may then give its handle to another.
static EPOCH: AtomicU64 = AtomicU64::new(0);

/// The process's context if it has exactly one, and otherwise 0.
static ONLY: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The last answer, with its epoch. PyTorch asks several times in each operation.
    static RECENT: Cell<Option<(u64, Handle, Ordinal)>> = const { Cell::new(None) };
}

pub fn epoch() -> u64 {
    EPOCH.load(Relaxed)
}

#[inline]
pub fn ordinal_of(context: Handle) -> Option<Ordinal> {
    let epoch = epoch();
    match RECENT.get() {
        Some((then, known, ordinal)) if (then, known) == (epoch, context) => Some(ordinal),
        _ => rarely(|| {
            let ordinal = *ORDINALS.lock().get(&context)?;
            RECENT.set(Some((epoch, context, ordinal)));
            Some(ordinal)
        }),
    }
}

#[inline]
pub fn current_handle() -> Option<Handle> {
    query(driver::cuCtxGetCurrent)
        .ok()
        .filter(|&context| context != 0)
}

/// The calling thread's context and its device.
#[inline]
pub fn current() -> Option<(Handle, Ordinal)> {
    let context = current_handle()?;
    let ordinal = ordinal_of(context).or_else(|| query(driver::cuCtxGetDevice).ok())?;
    Some((context, ordinal))
}

pub fn current_ordinal() -> Option<Ordinal> {
    current().map(|(_, ordinal)| ordinal)
}

/// Cheaper than asking the driver which context is current.
#[inline]
pub fn only() -> Option<Handle> {
    Some(ONLY.load(Relaxed)).filter(|&context| context != 0)
}

fn change(edit: impl FnOnce(&mut HashMap<Handle, Ordinal>) -> Option<Ordinal>) {
    let mut ordinals = ORDINALS.lock();
    edit(&mut ordinals);
    let only = ordinals.keys().next().filter(|_| ordinals.len() == 1);
    ONLY.store(only.copied().unwrap_or(0), Relaxed);
}

pub fn remember(context: Handle, ordinal: Ordinal) {
    change(|ordinals| ordinals.insert(context, ordinal));
}

pub fn forget(context: Handle) {
    change(|ordinals| ordinals.remove(&context));
    EPOCH.fetch_add(1, Relaxed);
}

/// Whether the process has contexts on more than one device.
pub fn span_devices() -> bool {
    let ordinals = ORDINALS.lock();
    ordinals.values().min() != ordinals.values().max()
}
