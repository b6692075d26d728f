//! Ways to reach the driver, or to take memory, that the usual hooks do not cover.

use crate::support::{Project, REPOSITORY};

const HEADER: &str = "#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define MIB (1ul << 20)
#define CALL(name, ...) do { int name(); assert(name(__VA_ARGS__) == 0); } while (0)
#define OPEN(device) do { void *c; CALL(cuInit, 0); CALL(cuDevicePrimaryCtxRetain, &c, device); CALL(cuCtxSetCurrent, c); } while (0)
static void *block, *pool;
";

fn compile(project: &Project, name: &str, source: &str, flags: &str) {
    project.write("source.c", &format!("{HEADER}{source}"));
    project.compile(&format!("-o {name} source.c {flags}"));
}

fn c_program(main: &str, flags: &str, rest: &str) -> Project {
    let project = Project::with_case(&format!("processes: {{p: {{run: [./main]}}}}\n{rest}"));
    compile(&project, "main", &format!("int main() {{ {main} }}"), flags);
    project
}

#[test]
fn a_library_loaded_with_deepbind_is_observed() {
    let direct = "CALL(cuMemAlloc_v2, &block, 4096 * MIB);";
    let looked_up = "((int (*)())dlsym(dlopen(\"libcuda.so.1\", RTLD_NOW), \"cuMemAlloc_v2\"))(&block, 4096 * MIB);";
    for (take, binding) in [(direct, "lazy"), (direct, "now"), (looked_up, "now")] {
        let main = "void *outer = dlopen(\"./libouter.so\", RTLD_LAZY | RTLD_DEEPBIND);
            ((void (*)())dlsym(outer, \"work\"))();
            dlclose(outer);
            assert(!dlopen(\"./libouter.so\", RTLD_LAZY | RTLD_NOLOAD));";
        let project = c_program(main, "", "expect: [max: {used: 1 GiB}]");
        let shared = format!("-shared -fPIC -Wl,-z,relro,-z,{binding},-rpath,$ORIGIN");
        let inner = format!("void spike() {{ OPEN(0); {take} CALL(cuMemFree_v2, block); }}");
        compile(&project, "libinner.so", &inner, &format!("{shared} -lcuda"));
        compile(
            &project,
            "libouter.so",
            "void spike(); void work() { spike(); }",
            &format!("{shared} -L. -linner"),
        );
        project
            .vramgate("run")
            .exits(1)
            .says("has 4,614 MiB used at peak");
    }
}

#[test]
fn a_library_that_one_thread_is_rebinding_is_observed_in_another_thread_and_in_a_fork() {
    for way in ["thread", "fork"] {
        let project = Project::with_case(&format!(
            "processes: {{p: {{run: [./main, mprotect, {way}, deepbind]}}}}"
        ));
        let work = "int work() { OPEN(0); CALL(cuMemAlloc_v2, &block, 64 * MIB); return 0; }";
        compile(
            &project,
            "libwork.so",
            work,
            "-shared -fPIC -Wl,-z,relro,-z,now -lcuda",
        );
        project.compile(&format!(
            "-rdynamic -o main {REPOSITORY}/tests/programs/loader_race.c"
        ));
        project.vramgate("run").exits(0);
        assert_eq!(project.figure("peak", "live"), [64]);
    }
}

#[test]
fn a_lookup_finds_a_driver_function_only_where_it_would_without_us() {
    let main = "void *program = dlopen(0, RTLD_NOW);
        assert(!dlsym(RTLD_DEFAULT, \"cuInit\") && dlerror() && !dlsym(RTLD_NEXT, \"cuInit\") && !dlsym(program, \"cuInit\"));
        void *user = dlopen(\"./libuser.so\", RTLD_NOW);
        assert(!dlsym(RTLD_DEFAULT, \"cuInit\"));
        assert(((int (*)())dlsym(user, \"finds_it\"))());
        dlopen(\"libcuda.so.1\", RTLD_NOW | RTLD_GLOBAL);
        assert(dlsym(RTLD_DEFAULT, \"cuInit\") && dlsym(program, \"cuInit\"));";
    let project = c_program(main, "", "");
    let user = "int finds_it() { OPEN(0); return dlsym(RTLD_DEFAULT, \"cuInit\") != 0; }";
    compile(&project, "libuser.so", user, "-shared -fPIC -lcuda");
    let project = project.on("gpus 1");
    assert!(
        project
            .command(project.path("main"), "")
            .status()
            .unwrap()
            .success()
    );
    project.vramgate("run").exits(0);
}

#[test]
fn a_pool_is_counted_however_its_handle_was_got() {
    let unhooked = "void *(*plain)() = dlsym(dlopen(\"libc.so.6\", RTLD_NOW), \"dlsym\");
        ((int (*)())plain(dlopen(\"libcuda.so.1\", RTLD_NOW), \"cuDeviceGetDefaultMemPool\"))(&pool, 0);";
    for (get, machine, device) in [
        (unhooked, "gpus 2", 0),
        (unhooked, "gpus 1", 1),
        (
            "CALL(cuMemGetDefaultMemPool, &pool, (int[]){1, 1}, 1);",
            "gpus 2",
            1,
        ),
        (
            "CALL(cuMemGetMemPool, &pool, (int[]){1, 1}, 1);",
            "gpus 1",
            1,
        ),
    ] {
        let main = format!(
            "OPEN(0); OPEN(1); {get} CALL(cuMemAllocFromPoolAsync, &block, 4096 * MIB, pool, 0l);
            CALL(cuMemFreeAsync, block, 0l); CALL(cuCtxSynchronize);"
        );
        let project = c_program(&main, "-lcuda", "devices: 2").on(machine);
        project.vramgate("run").exits(0);
        assert_eq!(
            ["allocated", "live"].map(|figure| project.figure("peak", figure)[device]),
            [4096, 4096]
        );
    }
}

#[test]
fn a_pool_that_is_destroyed_with_live_blocks_counts_once_until_they_are_freed() {
    let project = Project::with_program(
        "open=0 own-pool=60 destroy-pool mark=kept free-async sync mark=freed",
        "",
    );
    project.vramgate("run").exits(0);
    let figures = |point| {
        ["used", "allocated", "live", "other"].map(|figure| project.figure(point, figure)[0])
    };
    assert_eq!(
        ["peak", "kept", "freed"].map(figures),
        [[582, 64, 60, 0], [582, 64, 60, 0], [518, 0, 0, 0]]
    );
}

#[test]
fn managed_memory_counts_by_what_is_requested_and_freed() {
    let project = Project::with_program(
        "open=0 managed=32 free mark=warm managed=100 managed=8 free-async mark=done reset=0 open=0 mark=reset",
        "expect: [growth: {from: warm, to: done}]",
    );
    project
        .vramgate("run")
        .exits(1)
        .says("grew by 100 MiB")
        .says("`nvidia-smi` leaves it out");
    assert_eq!(
        ["peak", "done", "reset"].map(|point| project.figure(point, "used")[0]),
        [626, 618, 518]
    );
    let main = "OPEN(0); CALL(cuMemPoolCreate, &pool, (int[22]){2, 0, 1, 0}); CALL(cuMemAllocFromPoolAsync, &block, 64 * MIB, pool, 0l);";
    c_program(main, "-lcuda", "expect: [max: {live: 1 MiB}]")
        .vramgate("run")
        .exits(1)
        .says("64 MiB live");
}

#[test]
fn a_detached_context_is_gone() {
    let main = "CALL(cuInit, 0); for (int round = 0; round < 2; round++) { CALL(cuCtxCreate_v2, &block, 0, 0); CALL(cuCtxDetach, block); }";
    c_program(main, "-lcuda", "expect: [max: {contexts: 1}]")
        .vramgate("run")
        .exits(0);
}

#[test]
fn a_process_that_has_no_free_descriptor_until_its_end_never_passes() {
    let project = Project::with_script(
        "ulimit -n 64; gpu-user open=0 exhaust-descriptors alloc=1024 free",
        "expect: [max: {allocated: 100 MiB}]",
    );
    project.vramgate("run").exits(3).says("ulimit -n");
}

#[test]
fn the_programs_own_variable_never_changes_while_the_driver_starts() {
    let main = "OPEN(0); assert(!strcmp(getenv(\"CUDA_VISIBLE_DEVICES\"), \"1\"));
        }
        int setenv(const char *name, const char *value, int replace) { assert(strcmp(name, \"CUDA_VISIBLE_DEVICES\")); return 0;";
    for machine in ["gpus 1", "gpus 2\ncuda_order 1,0"] {
        let project = c_program(main, "-lcuda -rdynamic", "devices: 2").on(machine);
        project.edit("cases/a.yaml", "]}", "], env: {CUDA_VISIBLE_DEVICES: 1}}");
        project.vramgate("run").exits(0);
        assert_eq!(project.figure("peak", "contexts"), [0, 1]);
    }
}
