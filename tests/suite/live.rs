//! `live`, `cache` and `tensors`, and the checks on them.

use serde_json::Value;

use crate::{
    support::{MIB, Project},
    torch::torch,
};

const GROWTH: &str = "expect: [growth: {from: warm, to: done}]";

fn split(project: &Project, point: &str) -> [u64; 4] {
    ["allocated", "live", "cache", "tensors"].map(|figure| project.figure(point, figure)[0])
}

#[test]
fn plain_blocks_are_live_to_the_byte_and_their_rounding_is_cache() {
    let project = Project::with_case("processes: {p: {steps: [alloc: {size: 3000001}]}}");
    project.vramgate("run --update").exits(0);
    let peak = project.report()[0]["devices"][0]["peak"].take();
    assert_eq!(
        [&peak["live"], &peak["cache"]],
        [3_000_001, 4 * MIB - 3_000_001]
    );
    assert_eq!(peak["tensors"], Value::Null);
}

#[test]
fn a_leak_inside_a_pool_fails_at_its_line_on_every_rig() {
    for (machine, device) in [("gpus 0", 0), ("gpus 2", 1), ("gpus 1", 1)] {
        let words =
            format!("open={device} pooled=1 mark=warm pooled=8 free-async pooled=1 mark=done");
        let project = Project::with_program(
            &words,
            "devices: 2\nexpect: [growth: {from: warm, to: done, of: live}]",
        )
        .on(machine);
        let ran = project.vramgate("run").exits(1);
        ran.says(&format!("`live` on device {device} grew by 1 MiB"))
            .says("in gpu_user::allocate_pooled");
        let figures =
            ["allocated", "live", "cache"].map(|figure| project.figure("peak", figure)[device]);
        assert_eq!(figures, [32, 9, 23]);
    }
}

#[test]
fn a_block_is_no_longer_live_however_it_was_freed() {
    let project = Project::with_program(
        "open=0 pooled=8 free alloc=16 free-async own-pool=4 free-async mark=a",
        "",
    );
    project.vramgate("run").exits(0);
    assert_eq!(
        [project.figure("peak", "live"), project.figure("a", "live")],
        [[16], [0]]
    );
}

#[test]
fn more_blocks_than_the_journal_holds_lose_nothing_and_do_not_fill_the_recording() {
    let project = Project::with_program("open=0 pooled=2 pool-loop=200000 pooled=4 mark=a", "");
    project.vramgate("run --record saved").exits(0);
    assert_eq!(project.figure("a", "live"), [6]);
    assert!(project.read("saved/a.jsonl").lines().count() < 2000);
}

#[test]
fn tensors_without_pytorch_are_never_a_pass() {
    let project = Project::with_program("open=0 alloc=8", "expect: [max: {tensors: 1 GiB}]");
    project
        .vramgate("run")
        .exits(3)
        .says("no tensor of PyTorch's allocator was seen");
}

#[test]
#[ignore = "needs Python"]
fn a_longer_batch_at_the_second_mark_is_not_called_a_leak() {
    let main = "for step, mib in enumerate([30, 20, 10, 40, 30]):
    out = torch.empty(mib)
    if step == 2: mark('warm')
mark('done')";
    torch(main, "expect: [growth: {from: warm, to: done, of: live}]")
        .vramgate("run")
        .exits(1)
        .says("the batches at the two marks differ");
}

#[test]
fn growth_of_other_names_the_launch() {
    for (machine, note) in [
        ("kernel_stack 4096", "792 MiB in 1 raised stack limit"),
        ("kernel_mib 30", "30 MiB of `other`"),
    ] {
        for devices in [1, 2] {
            let project = Project::with_program(
                "open=0 mark=warm launch=7 launch=7 mark=done",
                &format!("devices: {devices}\n{GROWTH}"),
            );
            let project = project.on(&format!("gpus 1\n{machine}"));
            let ran = project
                .vramgate("run")
                .exits(1)
                .says("(`other` +")
                .says("sys::cuLaunchKernel")
                .says(note);
            assert_eq!(ran.text.contains("local arrays"), machine.contains("stack"));
        }
    }
}

#[test]
#[ignore = "needs Python"]
fn tensors_are_exact_at_marks_and_at_the_peak_however_the_program_ends() {
    let main = "a = torch.empty(100); gpu.take(8); torch.empty(50); b = torch.empty(1); mark('m')
assert torch.profiler.profiled_bytes() == 101 << 20
del a; torch.empty(30); torch.empty(120)";
    for ending in [
        "",
        "os._exit(0)",
        "os.kill(os.getpid(), 9)",
        "os.execvp('true', ['true'])",
    ] {
        let project = torch(&format!("{main}\n{ending}"), "");
        project.edit(
            "cases/a.yaml",
            "run: [",
            "run: [sh, -c, '\"$0\" \"$1\" || true', ",
        );
        project.vramgate("run").exits(0);
        assert_eq!(
            [split(&project, "m"), split(&project, "peak")],
            [[158, 109, 49, 101], [278, 158, 120, 150]],
            "{ending}"
        );
    }
}

#[test]
#[ignore = "needs Python"]
fn folded_devices_have_their_own_tensors() {
    let project = torch(
        "a = torch.empty(10); gpu.touch(1); b = torch.empty(20); torch.empty(40); mark('m')",
        "devices: 2",
    );
    project.vramgate("run").exits(0).says("folded");
    assert_eq!(
        [
            project.figure("m", "tensors"),
            project.figure("peak", "tensors")
        ],
        [[10, 20], [10, 60]]
    );
}

#[test]
#[ignore = "needs Python"]
fn a_leak_inside_a_warm_cache_fails_at_its_own_line_with_each_allocator() {
    let main = "warmth = [torch.empty(1) for _ in range(30)]; del warmth; kept = []
def step():
    global replaced; replaced = torch.empty(2)
    kept.append(torch.empty(1))
step(); mark('warm')
for _ in range(8): step()
mark('done')";
    for (variable, value, has_tensors) in [
        ("A", "", true),
        ("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync", true),
        ("PYTORCH_NO_CUDA_MEMORY_CACHING", "1", false),
    ] {
        let project = torch(main, GROWTH).env(variable, value);
        project
            .vramgate("run")
            .exits(1)
            .says("grew by 8 MiB")
            .says("`live`")
            .says("free what each round keeps")
            .says("--> main.py:5  kept.append(torch.empty(1))   8 MiB in 8")
            .never_says("main.py:4")
            .never_says("cannot see into");
        assert_eq!(
            project.report()[0]["devices"][0]["peak"]["tensors"].is_u64(),
            has_tensors
        );
    }
}

#[test]
fn a_pytorch_whose_allocator_is_not_hooked_fails_by_its_segments_and_never_passes() {
    let case = "processes: {p: {run: [./program, '10']}}\nexpect: [max: {allocated: 50 MiB}]";
    let project = Project::with_case(case).on("gpus 1");
    project.write(
        "allocator.c",
        "int take(long bytes) { long block; return cuMemAlloc_v2(&block, bytes); }",
    );
    project.write(
        "program.c",
        "int main(int count, char **words) {
            void *context;
            cuInit(0), cuDevicePrimaryCtxRetain(&context, 0), cuCtxSetCurrent(context);
            return take((long)atoi(words[1]) << 20);
        }",
    );
    project.compile("-shared -fPIC -o libc10_cuda.so allocator.c -lcuda");
    project.compile("-o program program.c ./libc10_cuda.so -lcuda");
    let note = "cannot see into PyTorch's allocator";
    project.vramgate("run --update").exits(3).says(note);
    assert!(!project.report()[0]["devices"][0]["peak"]["tensors"].is_u64());
    project.edit("cases/a.yaml", "'10'", "'100'");
    project.vramgate("run").exits(1).says(note);
}

#[test]
#[ignore = "needs Python"]
fn live_gets_two_mib_of_room_unless_it_is_asked_for() {
    let main = "torch.empty(50); mark('warm'); kept = [torch.empty(512 / 2**20) for _ in range(1000)]; mark('done')";
    let project = torch(main, GROWTH);
    project.vramgate("run").exits(0);
    project.edit("cases/a.yaml", "to: done", "to: done, of: live");
    project.vramgate("run").exits(1).says("grew by 500 KiB");
}

#[test]
#[ignore = "needs Python"]
fn scalars_that_pile_up_get_a_leaks_remedy_although_rounding_is_most_of_them() {
    let main = "torch.empty(50); mark('warm'); kept = [torch.empty(4 / 2**20) for _ in range(1000)]; mark('done')";
    torch(main, &GROWTH.replace("to: done", "to: done, of: live"))
        .vramgate("run")
        .exits(1)
        .says("grew by 500 KiB")
        .says("move it to the host");
}

#[test]
#[ignore = "needs Python"]
fn an_allocator_that_stops_reporting_is_inconclusive() {
    for before in ["", "a = torch.empty(1)"] {
        let project = torch(
            &format!(
                "{before}\nos.environ['STAND_IN_UNCACHED'] = '1'\nb, c = torch.empty(9), torch.empty(9)"
            ),
            "expect: [max: {live: 4 MiB}]",
        );
        project
            .vramgate("run")
            .exits(3)
            .says("without reporting the tensors");
    }
}

#[test]
#[ignore = "needs Python"]
fn growth_of_the_cache_gets_its_own_remedy_and_is_no_leak() {
    for (step, remedy) in [
        ("torch.empty(20 + 4 * round)", "expandable_segments"),
        ("torch.empty(20).delayed = True", "could not be reused yet"),
        (
            "gpu.cuda.cuStreamBeginCapture_v2(None, 0); torch.empty(20 + round); gpu.cuda.cuStreamEndCapture(None, None)",
            "only graphs can use",
        ),
        ("torch.empty(20)", "check `live`"),
    ] {
        let project = torch(
            &format!("mark('warm')\nfor round in range(6): {step}\nmark('done')"),
            GROWTH,
        );
        let ran = project
            .vramgate("run")
            .exits(1)
            .says("(`cache` +")
            .says(remedy)
            .says("main.py:3");
        ran.never_says("leak")
            .never_says("keeps, or")
            .never_says("`live` +");
        project.edit("cases/a.yaml", "to: done", "to: done, of: live");
        project.vramgate("run").exits(0);
    }
}
