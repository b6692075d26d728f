//! Shared machines, containers and unusual GPUs: the right verdict, or none.

use crate::support::Project;

const WORKERS: &str = "devices: 2
processes:
  steps: {count: 4, steps: [set_device: home, alloc: {size: 10 MiB}, create_context: 0]}
  program: {run: [gpu-user, beside=open=1+alloc=6+pooled=2, join]}
";
const NOISE: &str = "loop=100000000 alloc=2 alloc=6 alloc=14 free free free";

fn figures(project: &Project) -> [Vec<u64>; 4] {
    project.vramgate("run").exits(0);
    // The program does not wait for the steps, so only its peak is its own doing.
    ["contexts", "used", "context", "allocated"].map(|figure| project.figure("peak", figure))
}

#[test]
fn neither_a_neighbour_nor_a_containers_ids_change_a_figure() {
    for gpus in ["gpus 1", "gpus 2"] {
        let alone = figures(&Project::with_case(WORKERS).on(gpus));
        for fault in ["none", "host-pids", "thread-ids"] {
            let project = Project::with_case(WORKERS).on(&format!("{gpus}\nfault {fault}"));
            let _neighbour = project.neighbour("open=0 alloc=100", NOISE);
            assert_eq!(figures(&project), alone, "{gpus}, {fault}");
        }
    }
}

#[test]
fn under_the_hosts_ids_nothing_of_ours_passes_for_a_neighbour() {
    let machine = "gpus 1\nfault host-pids";
    let hidden = "env -i LD_LIBRARY_PATH=$LD_LIBRARY_PATH $(command -v gpu-user) open=0 meet=2 & until [ -d met ]; do sleep 0.01; done; vramgate mark m; gpu-user meet=2; wait";
    Project::with_script(hidden, "expect: [max: {contexts: 0}]")
        .on(machine)
        .vramgate("run")
        .exits(3)
        .says("did not see it take");
    Project::with_script("gpu-user open=0 meet=2 hang & gpu-user meet=2", "")
        .on(machine)
        .vramgate("run")
        .exits(1)
        .says("held 518 MiB");
}

#[test]
fn a_neighbour_that_leaves_no_room_is_no_regression() {
    for (work, held) in [
        ("steps: [alloc: {size: 1 GiB}]", 1000),
        ("steps: [init_runtime]", 2200),
        ("run: [gpu-user, open=0, pooled=1024]", 1000),
        ("run: [gpu-user, open=0, map=1024]", 1000),
        (
            "run: [sh, -c, 'gpu-user open=0 alloc=1024 || gpu-user open=0']",
            1000,
        ),
        (
            "run: [sh, -c, 'echo CUBLAS_STATUS_ALLOC_FAILED; false']",
            2200,
        ),
    ] {
        let project = Project::with_case(&format!("processes: {{p: {{{work}}}}}"))
            .on("gpus 1\nmemory_mib 3000");
        let _neighbour = project.neighbour(&format!("open=0 alloc={held}"), "hang");
        project
            .vramgate("run --update")
            .exits(3)
            .says("while other programs held")
            .says("requires: {free");
        assert!(project.snapshots().is_empty());
    }
}

#[test]
fn a_failure_that_only_mentions_memory_is_not_the_neighbours() {
    let project =
        Project::with_script("gpu-user open=0; echo test_out_of_memory ok; false", "").on("gpus 1");
    let _neighbour = project.neighbour("open=0 alloc=1000", "hang");
    project.vramgate("run").exits(1);
}

#[test]
fn a_programs_own_shortage_fails_with_the_figures_of_that_moment() {
    let words = "open=1 alloc=900 free alloc=20 open=0 alloc=100 alloc=4000";
    let project = Project::with_program(words, "devices: 2").on("gpus 1\nmemory_mib 3000");
    let _neighbour = project.neighbour("open=0", "hang");
    project
        .vramgate("run")
        .exits(1)
        .says("device 0 had no room for 4,000 MiB")
        .says("device 0 then held 618 MiB: 518 MiB in contexts, 100 MiB live")
        .says("device 1 then held 538 MiB");
}

#[test]
fn what_cannot_be_measured_is_inconclusive_with_its_remedy() {
    for (fault, remedy) in [
        ("no-bytes", "WSL2"),
        ("no-list", "WSL2"),
        ("empty-list", "WSL2"),
        ("mps", "turn MPS off"),
        ("mps-full", "MPS"),
        ("prohibited", "compute mode"),
        ("mig", "use a whole GPU"),
        ("exclusive", "compute mode"),
        ("no-cuda", "repair the driver"),
        ("broken", "nvidia-smi"),
    ] {
        for work in [
            "steps: [set_device: 0, set_device: 1]",
            "run: [sh, -c, 'gpu-user open=0 open=1 || true']",
        ] {
            let case =
                format!("devices: 2\nprocesses: {{p: {{{work}}}}}\nexpect: [max: {{used: 9 GiB}}]");
            let project = Project::with_case(&case).on(&format!("gpus 1\nfault {fault}"));
            project.vramgate("run --update").exits(3).says(remedy);
            assert!(project.snapshots().is_empty());
        }
    }
}

#[test]
fn an_exclusive_gpu_serves_one_context() {
    Project::with_program("open=0 alloc=2", "")
        .on("gpus 1\nfault exclusive")
        .vramgate("run")
        .exits(0);
}

#[test]
fn a_gpu_that_is_lost_is_not_the_programs_failure() {
    let project = Project::with_script(
        "gpu-user open=0 && touch machine/lost && gpu-user open=0",
        "",
    );
    project
        .on("gpus 1\nfault lost")
        .vramgate("run")
        .exits(3)
        .says("a lost GPU");
}

#[test]
fn a_board_without_a_total_is_gated_unless_free_memory_is_required() {
    let project = |rest| Project::with_program("open=0 alloc=2", rest).on("gpus 1\nfault unified");
    project("").vramgate("run").exits(0);
    project("requires: {free: 1 GiB}")
        .vramgate("run")
        .exits(3)
        .says("remove `requires: {free}`");
}

#[test]
fn only_gpus_of_one_model_are_compared() {
    let project = Project::with_program("open=0 open=1", "devices: 2").on("gpus 3\nodd_gpu 0");
    project
        .vramgate("run")
        .exits(0)
        .says("2 devices, real, on vramgate simulator");
    let project = project.on("gpus 2\nodd_gpu 1");
    project.vramgate("run").exits(0).says("2 devices folded");
    project
        .vramgate("run --rig real")
        .exits(3)
        .says("2 GPUs of one model");
}

/// NVML's indices of the GPUs that any process has ever held memory on.
fn touched(project: &Project) -> Vec<usize> {
    let folder = project.path("machine/accounts");
    let accounts: Vec<Vec<u8>> = project
        .accounts()
        .iter()
        .map(|name| std::fs::read(folder.join(name)).unwrap())
        .collect();
    let has_used = |account: &Vec<u8>, gpu| {
        account
            .chunks(16)
            .nth(gpu)
            .is_some_and(|both| both != [0; 16])
    };
    (0..4)
        .filter(|&gpu| accounts.iter().any(|account| has_used(account, gpu)))
        .collect()
}

#[test]
fn no_gpu_outside_the_users_variable_is_touched() {
    let script = "gpu-user open=0 open=1; CUDA_VISIBLE_DEVICES=0,1,2,3 gpu-user open=1 open=2; env -u CUDA_VISIBLE_DEVICES gpu-user open=0 open=1";
    for (variable, gpus) in [
        ("1,3", &[0, 1][..]),
        (" 2 , 0 ", &[2, 3]),
        ("GPU-51d00003,GPU-51d00001", &[1, 3]),
        ("0", &[2]),
        ("1,9,2", &[0]),
        ("3,-1,0", &[1]),
        ("", &[]),
        ("-1", &[]),
        ("NoDevFiles", &[]),
        ("MIG-51d00003", &[]),
    ] {
        let project = Project::with_script(script, "devices: 2")
            .on("cuda_order 2,0,3,1")
            .env("CUDA_VISIBLE_DEVICES", variable);
        project.vramgate("run").exits(0);
        assert_eq!(touched(&project), gpus, "{variable}");
    }
}

#[test]
fn the_process_list_of_early_535_drivers_is_read_right() {
    let project = Project::with_case("processes: {p: {count: 20, steps: [alloc: {size: 2 MiB}]}}")
        .on("gpus 1\ndriver 535.54.03");
    project.vramgate("run --update").exits(0);
    assert_eq!(project.figure("peak", "used"), [20 * 520]);
}

#[test]
fn a_process_list_that_outgrows_its_first_buffer_is_read_whole() {
    let project = Project::with_case("processes: {p: {count: 70, steps: [alloc: {size: 2 MiB}]}}");
    project.vramgate("run --update").exits(0);
    assert_eq!(project.figure("peak", "used"), [70 * 520]);
}

#[test]
fn a_driver_that_is_too_old_is_named() {
    let project = Project::with_program("open=0", "").on("gpus 1\ndriver 470.57.02");
    project
        .vramgate("run")
        .exits(3)
        .says("driver 470.57.02 is too old: vramgate needs 510 or later");
}
