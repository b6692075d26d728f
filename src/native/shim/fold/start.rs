//! Sets folding up when the shim is loaded, when the driver starts, and when a runtime does.

use std::ffi::CStr;

use super::{
    callers::{self, Caller, Role},
    devices::{self, folded},
    focus, identity, kernels, nccl, obstacles, peers, pointers, runtime, static_runtime, tuning,
};
use crate::{
    observe::{
        call::{self, Charged},
        devices::start_driver_on,
        hooks::{kernels::AROUND_EACH, start},
    },
    plumbing::{driver::Status, forks, lookup, modules::file_name},
    wire::Obstacle,
};

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    nccl::name_host();
    if folded() {
        static_runtime::scan(None, is_the_programs);
        lookup::BEFORE_EACH.get_or_init(|| before_each_lookup);
    }
}

fn before_each_lookup(name: &CStr, caller: u64) {
    if static_runtime::scan(Some((name, caller)), is_the_programs) {
        callers::forget_roles();
    }
}

fn is_the_programs(path: &str) -> bool {
    Role::of(path) == Role::Program
}

fn before_each_call(charged: Charged) {
    obstacles::check_primary();
    match charged {
        Charged::ItsRequest => focus::turn_to_current(),
        Charged::Everything => focus::pause(),
    }
}

fn wrap_calls() {
    // A `OnceLock` is locked while it is being set.
    let _postponed = forks::postpone();
    call::BEFORE_EACH.get_or_init(|| before_each_call);
    AROUND_EACH.get_or_init(|| kernels::in_focus);
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> Status {
    let Some(gpu) = devices::gpu() else {
        return start::cuInit(flags);
    };
    start::initialise(flags, |settings, selected| {
        identity::resolve();
        kernels::resolve();
        peers::resolve();
        pointers::resolve();
        tuning::resolve();
        nccl::name_host();
        wrap_calls();
        obstacles::check_selection(settings);
        start_driver_on(&[gpu][..selected.len().min(1)]);
        selected.iter().copied().map(Some).collect()
    })
}

callers::export! { cuGetExportTable => export_table; }

extern "C" fn export_table(caller: Caller, table: usize, id: Option<&[u8; 16]>) -> Status {
    if id == Some(&start::RUNTIME_TABLE) {
        callers::forget_roles();
        match caller.role() {
            Role::Program if folded() => obstacles::give_up(Obstacle::StaticRuntime {
                file: file_name(&caller.path()).to_owned(),
            }),
            Role::Runtime if !is_the_programs(&caller.path()) => {
                obstacles::check_runtime(&caller.path());
                runtime::resolve();
                peers::resolve_runtime();
            }
            _ => {}
        }
    }
    start::cuGetExportTable(table, id)
}
