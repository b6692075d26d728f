//! Folding what C programs bring with them: a static runtime, and NCCL on several devices.

use crate::support::{Project, REPOSITORY};

const HEADER: &str = "#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
int cudaMalloc(), cudaSetDevice(), cudaGetDevice(), cudaGetDeviceCount();
#define OK(call) assert((call) == 0)
static void *block;
";

fn project(gpus: usize, source: &str, builds: &[&str], rest: &str) -> Project {
    let case = format!("devices: 3\nprocesses: {{p: {{run: [./main]}}}}\n{rest}");
    let project = Project::with_case(&case).on(&format!("gpus {gpus}"));
    project.write("main.c", &format!("{HEADER}{source}"));
    for build in builds {
        let build = build.replace("STAND_INS", &format!("{REPOSITORY}/tests/programs"));
        project.compile(&build);
    }
    project
}

const TWO_DEVICES: &str = "int work(int stray) {
    int count, device;
    if (stray) OK(cudaMalloc(&block, 2L << 20));
    OK(cudaSetDevice(2)); OK(cudaMalloc(&block, 20L << 20));
    OK(cudaSetDevice(1)); OK(cudaMalloc(&block, 10L << 20));
    OK(cudaGetDeviceCount(&count)); OK(cudaGetDevice(&device));
    assert(count == 3 && device == 1 && cudaSetDevice(3) == 101);
    OK(((int (*)())dlsym(dlopen(\"libcuda.so.1\", RTLD_NOW), \"cuDeviceGetCount\"))(&count));
    return count != 3;
}
";
const LINKED: &str = "-o main main.c STAND_INS/static_runtime.c";

#[test]
fn a_static_runtime_folds_as_on_separate_gpus_in_a_program_and_in_a_loaded_library() {
    let loading = "int main() { return ((int (*)())dlsym(dlopen(\"./libwork.so\", RTLD_NOW), \"work\"))(0); }";
    let library = "-shared -fPIC -o libwork.so main.c STAND_INS/static_runtime.c";
    for (main, builds) in [
        ("int main() { return work(0); }".to_owned(), &[LINKED][..]),
        (
            "int main() { return work(0); }".to_owned(),
            &[&format!("-no-pie {LINKED}")],
        ),
        (loading.to_owned(), &[library, LINKED]),
    ] {
        for gpus in [3, 1] {
            let project = project(gpus, &format!("{TWO_DEVICES}{main}"), builds, "");
            project.vramgate("run").exits(0);
            assert_eq!(project.figure("peak", "used"), [0, 528, 538]);
        }
    }
}

#[test]
fn a_static_runtime_folds_in_a_child_that_was_forked_during_another_threads_lookup() {
    let builds = [
        "-shared -fPIC -o libwork.so main.c STAND_INS/static_runtime.c",
        "-rdynamic -o main STAND_INS/loader_race.c",
    ];
    for stall_in in ["mprotect", "dl_iterate_phdr"] {
        let project = project(1, TWO_DEVICES, &builds, "timeout: 1m");
        project.edit(
            "cases/a.yaml",
            "./main",
            &format!("./main, {stall_in}, fork"),
        );
        project.vramgate("run").exits(0);
        assert_eq!(project.figure("peak", "used"), [0, 528, 538]);
    }
}

#[test]
fn a_stray_context_of_a_static_runtime_is_blamed_on_its_line() {
    let source = format!("{TWO_DEVICES}int main() {{ return work(1); }}");
    project(
        1,
        &source,
        &[LINKED],
        "expect: [max: {contexts: 0, devices: [0]}]",
    )
    .vramgate("run")
    .exits(1)
    .says("--> main.c:10  in work");
}

#[test]
fn a_static_runtime_that_cannot_be_redirected_for_certain_is_inconclusive() {
    let main = "int main() { return work(0); }";
    let started_early = "__attribute__((constructor)) void early() { work(0); }
        int main() { return !dlopen(\"./libwork.so\", RTLD_NOW); }";
    for (main, builds) in [
        (main, &[&*format!("-s {LINKED}")][..]),
        (main, &[&format!("-DCUDA_11 {LINKED}")]),
        (main, &[&format!("{LINKED} STAND_INS/nccl.c -lcuda")]),
        (main, &[&format!("-fpatchable-function-entry=1 {LINKED}")]),
        (
            &started_early.replace("early() {", "early() { if (FROM_LIBRARY)"),
            &[
                "-DFROM_LIBRARY=1 -shared -fPIC -o libwork.so main.c STAND_INS/static_runtime.c -Wl,-Bsymbolic",
                &format!("-DFROM_LIBRARY=0 {LINKED}"),
            ],
        ),
    ] {
        project(1, &format!("{TWO_DEVICES}{main}"), builds, "")
            .vramgate("run")
            .exits(3)
            .says("statically linked CUDA runtime that vramgate cannot redirect");
    }
}

#[test]
fn the_programs_own_driver_calls_are_never_taken_for_a_runtimes() {
    let open_first =
        "int cudaWarmUp() { return cuInit(0) || cuDevicePrimaryCtxRetain(&block, 0); }";
    let named_alike = format!(
        "{TWO_DEVICES}int cudaWarmUp(); int main() {{ return work(0) || cudaWarmUp(); }}\n{open_first}"
    );
    let project_alike = project(1, &named_alike, &[&format!("{LINKED} -lcuda")], "");
    // Its calls lie at every offset at which the unloaded runtime's did.
    let counting = "assert(!cuDeviceGetCount(&count) && count == 3);".repeat(60);
    let after_unloading = format!(
        "#ifdef SECOND\nint work() {{ int count; {counting} return cuDevicePrimaryCtxRetain(&block, 0); }}
        #elif FIRST\n{TWO_DEVICES}
        #else\nvoid use(char *name) {{ void *it = dlopen(name, RTLD_NOW); OK(((int (*)())dlsym(it, \"work\"))(0)); dlclose(it); }}
        int main() {{ dlopen(\"libcuda.so.1\", RTLD_NOW); use(\"./a.so\"); use(\"./b.so\"); }}\n#endif"
    );
    let builds = [
        "-DFIRST -shared -fPIC -o a.so main.c STAND_INS/static_runtime.c",
        "-DSECOND -shared -fPIC -o b.so main.c -lcuda",
        "-o main main.c",
    ];
    for project in [project_alike, project(1, &after_unloading, &builds, "")] {
        project.vramgate("run").exits(0);
        assert_eq!(project.figure("peak", "contexts"), [1, 1, 1]);
    }
}

const NCCL: [&str; 2] = [
    "-shared -fPIC -o machine/libnccl.so.2 STAND_INS/nccl.c -lcuda",
    "-o main main.c -l:libnccl.so.2 -lcuda",
];
const EACH_DEVICE: &str = "
#define EACH for (long n = 0; n < 3; n++)
#define GROUPED(call) ncclGroupStart(); ncclGroupStart(); EACH OK(call); ncclGroupEnd(); OK(ncclGroupEnd())
void *all[3], *alone[3];
int numbers[3] = {1, 2, 3}, device;
long reduce(void *comm, long n) { return ncclAllReduce(numbers + n, numbers + n, 1L, 0, 0, comm, 0L); }
";

#[test]
fn nccl_serves_groups_splits_and_teardown_with_its_memory_on_each_device() {
    let main = "void leave() { GROUPED(ncclCommDestroy(all[n])); }
    int main() {
        assert(ncclCommInitAll(all, 2, (int[]){1, 1}) == 5);
        OK(ncclCommInitAll(all, 3, (int[]){2, 0, 1}));
        atexit(leave);
        GROUPED(reduce(all[n], n));
        EACH assert(numbers[n] == 6);
        GROUPED(ncclCommSplit(all[n], 0, 0, alone + n, 0L));
        EACH OK(reduce(alone[n], n));
        EACH { OK(ncclCommCuDevice(alone[n], &device)); assert(device == (n + 2) % 3); }
        EACH OK(ncclCommDestroy(alone[n]));
    }";
    let project = project(1, &format!("{EACH_DEVICE}{main}"), &NCCL, "");
    project.vramgate("run").exits(0);
    assert_eq!(project.figure("peak", "used"), [538; 3]);
}

#[test]
fn nccl_serves_a_thread_for_each_device() {
    let main = "struct Id { char bytes[128]; } id;
    void *rank(long n) {
        void *context;
        OK(cuInit(0)); OK(cuDevicePrimaryCtxRetain(&context, n)); OK(cuCtxSetCurrent(context));
        OK(ncclCommInitRank(all + n, 3, id, n));
        OK(reduce(all[n], n));
    }
    int main() {
        pthread_t threads[3];
        OK(ncclGetUniqueId(&id));
        EACH pthread_create(threads + n, 0, rank, n);
        EACH { pthread_join(threads[n], 0); assert(numbers[n] == 6); }
    }";
    let project = project(1, &format!("{EACH_DEVICE}{main}"), &NCCL, "");
    project.vramgate("run").exits(0);
    assert_eq!(project.figure("peak", "used"), [528; 3]);
}

#[test]
fn what_nccls_copies_cannot_serve_is_inconclusive() {
    for call in [
        "ncclCommSplit(all[1], 0, 0, alone, &device)",
        "ncclGroupStart(); ncclAllReduce(numbers, numbers, 1L, 0, 0, all[1], 2L)",
        "ncclGroupStart(); reduce(all[1], 1); ncclGroupSimulateEnd(0L)",
    ] {
        let main =
            format!("{EACH_DEVICE}int main() {{ OK(ncclCommInitAll(all, 3, 0L)); {call}; }}");
        project(1, &main, &NCCL, "")
            .vramgate("run")
            .exits(3)
            .says("asks NCCL for several devices");
    }
}
