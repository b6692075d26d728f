//! `capacity` gives each device a size, which all of a scenario's processes share.

use crate::{
    python::python,
    support::{MIB, Project, files},
};

/// A machine for each of `real` and `folded`.
const MACHINES: [&str; 2] = ["gpus 2", "gpus 1"];
const SMALL: &str = "devices: 2\ncapacity: 1000 MiB";

#[test]
fn each_kind_of_memory_fills_a_device_to_its_last_block_and_no_further() {
    for machine in MACHINES {
        // A context leaves 482 MiB, and a pool grows by 32 MiB at a time.
        for (fits, is_refused) in [
            ("alloc=482", "alloc=483"),
            ("map=482", "map=484"),
            ("pooled=480", "pooled=481"),
            ("own-pool=480", "own-pool=600"),
            ("pitched=482", "pitched=484"),
            ("stack=2048", "stack=4096"),
            ("alloc=400 free alloc=400", "alloc=400 alloc=400"),
            ("managed=5000 alloc=482", "create=1"),
        ] {
            let project = |words| {
                Project::with_program(&format!("open=0 alloc=400 open=1 {words}"), SMALL)
                    .on(machine)
            };
            project(fits).vramgate("run").exits(0).never_says("refused");
            let refused = project(is_refused);
            refused
                .vramgate("run")
                .exits(1)
                .says("out of memory on device 1")
                .says("MiB of its 1,000 MiB were free")
                .never_says("above its capacity");
        }
    }
}

#[test]
#[ignore = "needs Python"]
fn a_refusal_is_the_drivers_own_error_and_leaves_no_trace_in_the_figures() {
    let main = "import gpu, ctypes
gpu.touch()
block, context = ctypes.c_void_p(), ctypes.c_void_p()
assert gpu.cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 2
assert gpu.cuda.cuMemAllocAsync(ctypes.byref(block), ctypes.c_size_t(481 << 20), None) == 2
assert gpu.cuda.cuCtxSetLimit(0, ctypes.c_size_t(4096)) == 2
gpu.take(100)";
    for machine in MACHINES.into_iter().chain(["gpus 2\nfault host-pids"]) {
        let project = python(main, SMALL).on(machine);
        project
            .vramgate("run")
            .exits(0)
            .says("headroom at peak: 382 / 1,000 MiB of 1,000 MiB")
            .says("device 0 refused 3 requests, and the program recovered from 3");
        assert_eq!(project.figure("peak", "used"), [618, 0]);
        let device = &project.report()[0]["devices"][0];
        assert_eq!(
            [&device["capacity"], &device["headroom"], &device["refused"]],
            [1000 * MIB, 382 * MIB, 3]
        );
    }
}

#[test]
fn of_many_processes_only_one_gets_the_last_block() {
    let case = "capacity: 4244 MiB
processes: {p: {count: 8, run: [gpu-user, open=0, meet=8, try-alloc=100, meet-again=8]}}";
    for _ in 0..5 {
        let project = Project::with_case(case);
        project
            .vramgate("run")
            .exits(0)
            .says("headroom at peak: 0 MiB");
        let got = |status| {
            files(&project.path(""))
                .iter()
                .filter(|file| file.starts_with(status))
                .count()
        };
        assert_eq!([got("got-0-"), got("got-2-")], [1, 7]);
    }
}

#[test]
fn what_a_process_held_is_free_once_it_has_ended() {
    let job = "gpu-user open=0 alloc=482";
    Project::with_script(
        &format!("{job} && {job} && {job} exec open=0 alloc=482"),
        SMALL,
    )
    .vramgate("run")
    .exits(0);
}

#[test]
fn a_pool_gives_its_spare_memory_to_a_request_that_needs_it() {
    let words = "open=0 keep-pool pooled=400 free-async sync alloc=400";
    Project::with_program(words, SMALL)
        .vramgate("run")
        .exits(0)
        .never_says("refused");
}

#[test]
#[ignore = "needs Python"]
fn a_kernel_cannot_be_refused_so_one_that_overflows_fails_the_scenario() {
    let main = "import gpu
gpu.touch()
gpu.take(HELD)
gpu.cuda.cuLaunchKernel(1, 1, 1, 1, 1, 1, 1, 0, None, None, None)";
    for machine in MACHINES {
        let project = |held, rest| {
            python(&main.replace("HELD", held), &format!("{SMALL}\n{rest}"))
                .on(&format!("{machine}\nkernel_mib 50"))
        };
        project("432", "").vramgate("run").exits(0);
        let over = project("440", "");
        over.vramgate("run --update")
            .exits(1)
            .says("fits: device 0 went 8 MiB above its capacity of 1,000 MiB");
        assert!(over.snapshots().is_empty());
        project("440", "expect_failure: [fits]")
            .vramgate("run")
            .exits(0);
        project("432", "expect_failure: [fits]")
            .vramgate("run")
            .exits(1)
            .says("but it held");
    }
}

const ASKING: &str = "import gpu
from ctypes import *
nvml = CDLL('libnvidia-ml.so.1')
def handle(device):
    found = c_void_p()
    assert nvml.nvmlDeviceGetHandleByIndex_v2(device, byref(found)) == 0
    return found
def by_nvml(handle):
    memory = (c_uint64 * 3)()
    assert nvml.nvmlDeviceGetMemoryInfo(handle, memory) == 0
    return [bytes >> 20 for bytes in memory]
gpu.touch(1); gpu.take(100)
";

#[test]
#[ignore = "needs Python"]
fn the_driver_and_nvml_agree_on_the_size_and_on_what_is_free() {
    let main = format!(
        "{ASKING}
free, total, memory = c_uint64(), c_uint64(), (c_uint64 * 5)()
assert gpu.cuda.cuMemGetInfo_v2(byref(free), byref(total)) == 0
assert (free.value >> 20, total.value >> 20) == (382, 1000)
assert gpu.cuda.cuDeviceTotalMem_v2(byref(free), 0) == 0 and free.value == total.value
assert [by_nvml(handle(device)) for device in (0, 1)] == [[1000, 1000, 0], [1000, 382, 618]]
assert nvml.nvmlDeviceGetMemoryInfo_v2(handle(1), memory) == 0
assert [bytes >> 20 for bytes in memory[1:]] == [1000, 0, 382, 618]"
    );
    for machine in MACHINES {
        python(&main, SMALL)
            .on(machine)
            .vramgate("run")
            .exits(0)
            .never_says("NVML");
        let unlimited = format!("{ASKING}assert by_nvml(handle(1))[0] == 143771");
        python(&unlimited, "devices: 2")
            .on(machine)
            .vramgate("run")
            .exits(0)
            .never_says("headroom");
    }
}

#[test]
#[ignore = "needs Python"]
fn folded_nvml_handles_that_cannot_be_told_apart_get_a_note() {
    let main =
        format!("{ASKING}first, second = handle(0), handle(1)\nassert by_nvml(first)[1] == 382");
    python(&main, SMALL)
        .on("gpus 1")
        .vramgate("run")
        .exits(0)
        .says("gave the fullest one's");
}

#[test]
fn a_gpu_that_is_too_small_to_back_it_is_an_unmet_requirement() {
    let project = Project::with_program("open=0", SMALL).on("gpus 1\nmemory_mib 1500");
    project
        .vramgate("run")
        .says("SKIP")
        .says("needs 2,000 MiB free on GPU 0");
    project.vramgate("run --strict").exits(1);
}

#[test]
fn watch_saves_it_and_a_recording_holds_only_for_its_own() {
    let project = Project::new().on("gpus 1");
    project
        .vramgate("watch --capacity 1GiB -- gpu-user open=0 alloc=600")
        .exits(1)
        .says("506 MiB of its 1,024 MiB were free");
    project
        .vramgate("watch --capacity 16 -- gpu-user open=0")
        .exits(2)
        .says("give it a unit");
    project
        .vramgate("watch --capacity 2GiB --save c -- gpu-user open=0 alloc=600")
        .exits(0);
    assert!(project.read("cases/c.yaml").contains("capacity: 2 GiB\n"));
    project.vramgate("run --record saved").exits(0);
    project
        .vramgate("replay saved")
        .exits(0)
        .says("headroom at peak: 930 MiB");
    project.edit("cases/c.yaml", "2 GiB", "1 GiB");
    project
        .vramgate("replay saved")
        .exits(2)
        .says("it has `capacity: 2,048 MiB`");
}

#[test]
fn expecting_to_run_out_excuses_no_other_failure() {
    let expected = &format!("{SMALL}\nexpect_failure: [fits]");
    Project::with_program("open=0 alloc=500", expected)
        .vramgate("run --strict --rig sim")
        .exits(0);
    Project::with_script("gpu-user open=0; false", expected)
        .vramgate("run")
        .exits(1);
    Project::with_program("open=0", "expect_failure: [fits]")
        .vramgate("run")
        .exits(2)
        .says("needs a size");
    Project::with_program("open=0", &format!("{expected}\nexpect: [stay_home: p]"))
        .vramgate("run")
        .exits(2)
        .says("its other checks could not be made");
}

#[test]
fn what_outlived_a_context_is_not_charged_again_with_the_next() {
    for machine in MACHINES {
        Project::with_program("open=0 map=482 reset=0 open=0", SMALL)
            .on(machine)
            .vramgate("run")
            .exits(0)
            .says("headroom at peak: 0 /");
    }
}
