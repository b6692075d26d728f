//! The CUDA runtime on the `folded` rig, with the simulated one and stand-ins for its libraries.

use std::fs;

use crate::support::{Project, example};

const CONTEXT: u64 = 518;
const LIBRARIES: [&str; 9] = [
    "libcudart.so.13",
    "libcudart-1a2b.so.13",
    "libcudart.so.12",
    "libcudart.so.11.0",
    "libcublas.so.13",
    "libnccl.so.2",
    "libnccl-2.so",
    "libcublas_ops.so",
    "libmodel.so",
];

fn project(gpus: usize, group: &str, words: &str, rest: &str) -> Project {
    let words: Vec<&str> = words.split_whitespace().collect();
    let case = format!(
        "devices: 4\nprocesses:\n  p: {{run: [runtime-user, {}{group}}}\n{rest}",
        &format!("{words:?}")[1..]
    );
    let project = Project::with_case(&case).on(&format!("gpus {gpus}\nkernel_mib 2"));
    for library in LIBRARIES {
        let source = match library.starts_with("libcudart") {
            true => concat!(env!("OUT_DIR"), "/runtime.so").into(),
            false => example("libnvidia_library.so"),
        };
        fs::copy(source, project.path("machine").join(library)).unwrap();
    }
    project
}

fn folded(words: &str) -> Project {
    project(1, "", words, "")
}

/// Runs the program on four GPUs and folded onto one, which must give the same figures.
#[track_caller]
fn as_on_separate_gpus(group: &str, words: &str) -> Project {
    let [real, folded] = [(4, "real"), (1, "folded")].map(|(gpus, rig)| {
        let project = project(gpus, group, words, "");
        project.vramgate("run").exits(0).never_says("at once");
        assert_eq!(project.report()[0]["rig"], rig);
        project
    });
    assert_eq!(
        folded.report()[0]["devices"],
        real.report()[0]["devices"],
        "{words}"
    );
    folded
}

#[test]
fn a_context_appears_exactly_where_it_does_on_separate_gpus() {
    for (words, contexts) in [
        (
            "count?=4 device?=0 peers?=0 missing?=4 open?=0",
            [0, 0, 0, 0],
        ),
        (
            "set=2 device?=2 driver-device?=2 sync open?=1",
            [0, 0, 1, 0],
        ),
        ("sync set=2", [1, 0, 1, 0]),
        ("set=2 [ device?=0 count?=4 ] wait", [0, 0, 1, 0]),
        ("set=2 [ sync device?=0 ] wait device?=2", [1, 0, 1, 0]),
        ("sync [ sync ] wait [ set=0 ] wait", [1, 0, 0, 0]),
        ("set=1 init=3 device?=1", [0, 1, 0, 1]),
        (
            "retain=3 device?=3 alloc=2 release=3 alloc=2 open?=1",
            [0, 0, 0, 1],
        ),
        (
            "set=1 alloc=8 reset open?=0 device?=1 alloc=2 open?=1",
            [0, 1, 0, 0],
        ),
    ] {
        assert_eq!(
            as_on_separate_gpus("", words).figure("peak", "contexts"),
            contexts,
            "{words}"
        );
    }
}

#[test]
fn a_linked_runtime_and_version_12_fold_too() {
    for env in [
        "LINKED: 1",
        "RUNTIME: libcudart.so.12",
        "RUNTIME: libcudart-1a2b.so.13",
    ] {
        let project = as_on_separate_gpus(
            &format!(", env: {{{env}}}"),
            // The simulated runtime has NCCL's names too, so the stand-in for NCCL comes first.
            "link=libnccl.so.2 absent=cudaSetDevice count?=4 set=3 alloc=6 nccl",
        );
        assert_eq!(project.figure("peak", "used"), [0, 0, 0, CONTEXT + 16]);
    }
}

#[test]
fn memory_pointers_and_streams_belong_to_their_devices() {
    let words = "set=1 alloc=10 set=2 block?=1 alloc=20 copy stream?=2 from-pool=1 block?=1";
    assert_eq!(
        as_on_separate_gpus("", words).figure("peak", "allocated"),
        [0, 42, 20, 0]
    );
}

#[test]
fn a_process_selects_among_the_devices_with_its_own_variable() {
    let words =
        "nvml-count?=4 count?=2 missing?=2 set=1 nvml-index?=1 alloc=4 set=0 nvml-index?=3 nccl";
    let project = as_on_separate_gpus(", env: {CUDA_VISIBLE_DEVICES: '3,1'}", words);
    assert_eq!(project.figure("peak", "allocated"), [0, 4, 0, 10]);
}

#[test]
fn libraries_with_their_own_runtime_follow_the_thread() {
    for (words, allocated) in [
        (
            "set=2 library=libcublas.so.13 set=1 library=libcublas.so.13",
            [0, 8, 8, 0],
        ),
        // Opened by the library, and so not at home.
        ("library=libcublas.so.13 set=2", [8, 0, 0, 0]),
        ("nccl set=2", [10, 0, 0, 0]),
        ("set=2 nccl [ library=libcublas.so.13 ] wait", [8, 0, 10, 0]),
        ("sync set=3 nccl nccl", [0, 0, 0, 20]),
        ("set=0 nccl set=1 nccl", [10, 10, 0, 0]),
        (
            "set=3 nccl set=1 call=libnccl.so.2:ncclCommInitRankConfig",
            [0, 10, 0, 10],
        ),
        ("set=2 call=libcublas.so.13:cufileDriverOpen", [0, 0, 10, 0]),
    ] {
        assert_eq!(
            as_on_separate_gpus("", words).figure("peak", "allocated"),
            allocated,
            "{words}"
        );
    }
}

#[test]
fn kernels_that_threads_load_at_once_go_to_their_own_devices() {
    let words = "[ set=0 kernels=300 ] [ set=1 kernels=200 ] [ set=2 kernels=100 alloc=2 ] set=1 kernels=250 wait";
    assert_eq!(
        as_on_separate_gpus("", words).figure("peak", "other"),
        [600, 500, 200, 0]
    );
}

#[test]
fn a_kernels_settings_reach_the_devices_that_use_it_and_no_others() {
    for words in [
        "set=0 set=1 set=2 multiply set=1 multiply multiply",
        "set=1 multiply set=2 multiply",
        "set=1 set=2 set=0 tune=1 tune=2 set=1 kernels=1 set=2 kernels=1",
    ] {
        assert_eq!(
            as_on_separate_gpus("", words).figure("peak", "other"),
            [0, 2, 2, 0],
            "{words}"
        );
    }
}

#[test]
fn a_context_that_the_driver_opens_by_itself_is_noticed() {
    folded("set=1 call=libcublas.so.13:cublasOpenUnseen alloc=2")
        .vramgate("run")
        .exits(3)
        .says("opened a context of its own");
}

#[test]
fn watch_names_the_devices_that_were_opened_for_nothing() {
    folded("sync")
        .vramgate("watch --devices 4 runtime-user set=0 alloc=2 set=1 alloc=2 init=2 init=3")
        .exits(0)
        .says("idle: contexts on devices 2, 3 were opened and never allocated in: 1,036 MiB")
        .never_says("stay_home");
}

#[test]
fn memory_that_cannot_be_told_apart_is_said_to_be() {
    let note = "may have arrived on two folded devices at once";
    let eager = |words| {
        folded(words)
            .env("CUDA_MODULE_LOADING", "EAGER")
            .vramgate("run")
            .exits(0)
    };
    eager("set=1 kernels=1").never_says(note);
    eager("set=0 set=1 kernels=1").says(note);

    let stuck = folded("set=1 [ set=0 load=pipe ] hold-pipe=pipe kernels=1 close-pipe wait");
    assert!(stuck.command("mkfifo", "pipe").status().unwrap().success());
    stuck.vramgate("run").exits(0).says(note);
    assert_eq!(stuck.figure("peak", "other"), [0, 2, 0, 0]);
}

#[test]
fn a_stray_context_is_blamed_on_its_ranks_and_line() {
    let run = |words| {
        project(
            1,
            ", count: 4",
            words,
            "expect: [stay_home: p, balance: {ratio: 1}]",
        )
        .vramgate("run")
    };
    run("set=LOCAL_RANK nccl sync").exits(0);
    run("set=LOCAL_RANK nccl [ sync ] wait")
        .exits(1)
        .says("3 of 4 `p` processes opened a context on device 0, away from home: 1,554 MiB")
        .says("(ranks 1-3, pid");
}

#[test]
fn each_process_is_a_host_of_its_own_to_nccl() {
    let script = "for i in 1 2; do runtime-user print=NCCL_HOSTID print=NCCL_NET print=NCCL_SOCKET_IFNAME; done > seen";
    let project = Project::with_script(script, "    env: {NCCL_SOCKET_IFNAME: eth7}\ndevices: 2")
        .env("NCCL_NET", "IB");
    let project = project.on("gpus 1");
    project.vramgate("run").exits(0);
    let seen = project.read("seen");
    let seen: Vec<&str> = seen.lines().collect();
    assert_ne!(seen[0], seen[3]);
    assert_eq!(seen[1..3], ["Socket", "eth7"]);

    let project = project.on("gpus 2");
    project.vramgate("run").exits(0);
    assert!(project.read("seen").starts_with("NCCL_HOSTID\nIB\n"));
}

#[test]
fn what_cannot_be_folded_is_inconclusive_with_its_cause() {
    for (words, cause, remedy) in [
        (
            "library=libmodel.so",
            "`libmodel.so` has a statically linked",
            "-cudart shared",
        ),
        (
            "set=1 library=libmodel.so",
            "`libmodel.so` has a statically linked",
            "-cudart shared",
        ),
        (
            "library=libcudart.so.11.0",
            "the CUDA 11 runtime",
            "CUDA 12 or 13",
        ),
        (
            "nccl call=libnccl-2.so:ncclCommInitRankScalable",
            "two copies of NCCL",
            "one `libnccl.so`",
        ),
        (
            "library=libcublas_ops.so",
            "`libcublas_ops.so` has a statically",
            "-cudart shared",
        ),
        ("select-by-uuid=1 sync", "by UUIDs from NVML", "by number"),
        (
            "sync library=libcudart.so.12",
            "two major versions",
            "one CUDA version",
        ),
    ] {
        let project = folded(words);
        project
            .vramgate("run --update")
            .exits(3)
            .says(cause)
            .says(remedy);
        assert!(project.report()[0]["devices"][0]["peak"]["used"].is_null());
        assert!(project.snapshots().is_empty());
        let project = project.on("gpus 4");
        project.vramgate("run").exits(0);
    }
}
