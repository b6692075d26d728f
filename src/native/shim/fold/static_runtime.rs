//! CUDA runtimes that are linked into another binary, as nvcc's default and CuPy's are.
//!
//! The loader cannot put our hooks in front of such a runtime's functions. If the binary has kept its
//! symbols, they are detoured to the same hooks instead, before the runtime's first call. Whatever is
//! not certain is left alone, and ends the run as inconclusive when that runtime starts.

use std::{
    cell::Cell,
    ffi::{CStr, CString},
    ops::Range,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use crate::plumbing::{
    detour::{self, Detour, Prepared},
    driver::{Status, is_driver_name},
    forks::Inherited,
    imports::Library,
    loader, modules,
    symbol_table::{Function, SymbolTable},
};

/// How NVIDIA names the runtime's internal functions. Stubs that only load a runtime have none.
const INTERNAL_PREFIXES: [&[u8]; 2] = [b"libcudart_static_", b"__cudart"];
/// The hooks need these. The last came with CUDA 12.
const REQUIRED: [&CStr; 4] = [
    c"cudaGetDevice",
    c"cudaGetDeviceCount",
    c"cudaSetDevice",
    c"cudaInitDevice",
];
/// Every runtime imports this, and few other binaries do, so the rest are spared a read of their symbols.
const TELLING_IMPORT: &CStr = c"dlvsym";

/// Where each of one runtime's detoured functions can still be called.
type Originals = OnceLock<Vec<(String, usize)>>;

/// What a detour leads to.
struct Route {
    hook: usize,
    originals: &'static Originals,
}

struct Runtime {
    /// Its own code, as opposed to the program's in the same binary.
    code: Vec<Range<u64>>,
    first_detour: usize,
}

/// A module that has been looked into, by its bias and name.
type Key = (u64, CString);

/// A fork inherits the detours, and so these too.
static MODULES: Inherited<Vec<(Key, Option<Runtime>)>> = Inherited::new(Vec::new());
static LOADS_SEEN: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The runtime whose function this thread is in.
    static ACTIVE: Cell<Option<&'static Originals>> = const { Cell::new(None) };
    static IS_SCANNING: Cell<bool> = const { Cell::new(false) };
}

/// The function that a hook must pass its call on to, if the call came through a detour.
#[inline]
pub fn original(name: &str) -> Option<usize> {
    let found = ACTIVE.get()?.get()?.iter().find(|(known, _)| known == name);
    found.map(|&(_, address)| address)
}

extern "C" fn handle(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    route: f64,
) -> Status {
    type Hook = extern "C" fn(usize, usize, usize, usize, usize, usize) -> Status;
    // SAFETY: the note of each detour is a route that is never freed, to a hook with integer arguments.
    let (route, hook) = unsafe {
        let route = &*(route.to_bits() as *const Route);
        (route, std::mem::transmute::<usize, Hook>(route.hook))
    };
    let outer = ACTIVE.replace(Some(route.originals));
    let status = hook(a, b, c, d, e, f);
    ACTIVE.set(outer);
    status
}

/// The stretch of `segment` around an address that is all a detoured runtime's code or all not, and which.
pub fn stretch_around(address: u64, mut segment: Range<u64>) -> (Range<u64>, bool) {
    let modules = MODULES.lock();
    let runtimes = modules.iter().filter_map(|(_, runtime)| runtime.as_ref());
    for code in runtimes.flat_map(|runtime| &runtime.code) {
        if code.contains(&address) {
            return (code.clone(), true);
        } else if code.end <= address {
            segment.start = segment.start.max(code.end);
        } else {
            segment.end = segment.end.min(code.start);
        }
    }
    (segment, false)
}

/// Detours the runtimes of new modules. `lookup` is the name and the caller of the `dlsym` that is
/// under way, if any. `is_the_programs` tells from a module's path whether it is to be looked into.
/// True if a module has gone, or a runtime was detoured.
pub fn scan(lookup: Option<(&CStr, u64)>, is_the_programs: fn(&str) -> bool) -> bool {
    let mut loads = 0;
    modules::each(|module| loads = module.loads);
    if loads == LOADS_SEEN.load(Relaxed) || IS_SCANNING.replace(true) {
        return false;
    }
    let mut loaded = Vec::new();
    modules::each(|module| {
        let is_calling = lookup.is_some_and(|(_, caller)| module.segment_at(caller).is_some());
        loaded.push((
            (module.bias, module.name().to_owned()),
            module.path(),
            is_calling,
        ));
    });
    let mut has_changed = false;
    MODULES.lock().retain(|(key, runtime)| {
        // SAFETY: its module is loaded. It may have been unloaded and loaded again at the same place.
        let is_intact = |runtime: &Runtime| unsafe { detour::is_in_place(runtime.first_detour) };
        let is_there =
            loaded.iter().any(|(other, ..)| other == key) && runtime.as_ref().is_none_or(is_intact);
        has_changed |= !is_there;
        is_there
    });
    let mut is_complete = true;
    for (key, path, is_calling) in loaded {
        if MODULES.lock().iter().any(|(known, _)| *known == key) {
            continue;
        }
        // The calling module may be in its runtime. Once that looks for the driver, it is too late.
        if is_calling && !lookup.is_some_and(|(name, _)| is_driver_name(name)) {
            is_complete = false;
            continue;
        }
        // This calls the loader, whose lock must not nest in ours.
        let found = (!is_calling && is_the_programs(&path))
            .then(|| find(&key, &path))
            .flatten();
        let mut modules = MODULES.lock();
        if modules.iter().all(|(known, _)| *known != key) {
            // SAFETY: a runtime's first call looks the driver up, which would have listed its module.
            let installed = found.filter(|(_, prepared)| unsafe { prepared.install() });
            has_changed |= installed.is_some();
            modules.push((key, installed.map(|(runtime, _)| runtime)));
        }
    }
    if is_complete {
        LOADS_SEEN.store(loads, Relaxed);
    }
    IS_SCANNING.set(false);
    has_changed
}

fn is_internal(function: &Function) -> bool {
    INTERNAL_PREFIXES
        .iter()
        .any(|prefix| function.name.to_bytes().starts_with(prefix))
}

fn is_public(function: &Function) -> bool {
    modules::library_of(function.name) == Some("libcudart")
}

fn find((bias, name): &Key, path: &str) -> Option<(Runtime, Prepared)> {
    let handle_of_module = loader::already_loaded(name)?;
    // SAFETY: the handle stays open meanwhile.
    let may_have_one = unsafe { Library::of(handle_of_module) }.imports(TELLING_IMPORT);
    loader::close(handle_of_module);
    let table = may_have_one.then(|| SymbolTable::of(path))??;
    let mut functions = Vec::from_iter(table.functions().filter(|it| !it.addresses.is_empty()));
    functions.sort_by_key(|function| function.addresses.start);

    // An NCCL that is linked in as well is beyond our hooks, and would refuse the folded devices.
    if functions.iter().any(|it| it.name == c"ncclCommInitRank") {
        return None;
    }
    let is_runtimes = |it: &Function| {
        it.is_private
            && (is_internal(it) || is_public(it) || it.name.to_bytes().starts_with(b"__cuda"))
    };
    // The program's own functions come just before, and may have such names too.
    let runs = functions.chunk_by(|one, next| is_runtimes(one) == is_runtimes(next));
    let runs = runs.filter(|run| is_runtimes(&run[0]));
    let runs =
        Vec::from_iter(runs.filter_map(|run| Some(&run[run.iter().position(is_internal)?..])));
    let public = runs
        .iter()
        .copied()
        .flatten()
        .filter(|function| is_public(function));
    let hooked =
        Vec::from_iter(public.filter_map(|it| Some((it, loader::own_definition(it.name)?))));
    let is_there_once = |name| hooked.iter().filter(|(it, _)| it.name == name).count() == 1;
    let address = |function: &Function| (bias + function.addresses.start) as usize;
    let is_as_in_the_file = |function: &Function| {
        let mut is_mapped = false;
        modules::each(|module| {
            is_mapped |=
                module.bias == *bias && module.segment_at(address(function) as u64).is_some()
        });
        // SAFETY: that address is in one of the module's segments.
        let loaded = is_mapped.then(|| unsafe { detour::start_of(address(function)) });
        loaded.is_some() && table.start_of(function, detour::START_BYTES).as_deref() == loaded
    };
    if !(REQUIRED.into_iter().all(is_there_once)
        && hooked.iter().all(|(it, _)| is_as_in_the_file(it)))
    {
        return None;
    }

    let originals: &'static Originals = Box::leak(Box::default());
    let detours = Vec::from_iter(hooked.iter().map(|&(function, hook)| Detour {
        function: address(function),
        note: Box::into_raw(Box::new(Route { hook, originals })) as u64,
    }));
    // SAFETY: each function has just been read.
    let prepared = unsafe { detour::prepare(&detours, handle) }?;
    let names = hooked
        .iter()
        .map(|(it, _)| it.name.to_string_lossy().into_owned());
    originals.get_or_init(|| names.zip(prepared.originals.clone()).collect());
    // A return address may lie just past its function.
    let code = |run: &&[Function]| {
        bias + run[0].addresses.start..bias + run[run.len() - 1].addresses.end + 1
    };
    let runtime = Runtime {
        code: runs.iter().map(code).collect(),
        first_detour: detours[0].function,
    };
    Some((runtime, prepared))
}
