//! Where ranks come from, and which device is each one's home.

use crate::support::Project;

/// Starts `count` ranks side by side. `$r` is the rank in `command`.
fn launch(count: usize, command: &str, rest: &str) -> Project {
    let script = format!(
        "for r in $(seq 0 {}); do {command} meet={count} & done; wait",
        count - 1
    );
    Project::with_script(
        &script,
        &format!("{rest}\ndevices: 4\nexpect: [stay_home: p]"),
    )
}

#[test]
fn watch_takes_the_device_that_all_workers_open_for_the_stray_one() {
    let project = Project::new().on("gpus 4");
    project.write(
        "workers.sh",
        "for n in 0 1 2 3; do gpu-user create=$n open=0 meet=4 & done; wait",
    );
    project
        .vramgate("watch -- sh workers.sh")
        .exits(0)
        .says("idle: contexts on device 0 were opened")
        .never_says("devices 1-3 were opened");
}

#[test]
fn every_launchers_ranks_count() {
    for name in [
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "MPI_LOCALRANKID",
        "MV2_COMM_WORLD_LOCAL_RANK",
        "SLURM_LOCALID",
    ] {
        launch(3, &format!("{name}=$r gpu-user open=$r"), "")
            .vramgate("run")
            .exits(0);
        let project = launch(3, &format!("{name}=$r gpu-user open=0"), "");
        for command in ["run --record saved", "replay saved"] {
            project.vramgate(command).exits(1).says(
                "2 of 3 `p` processes opened a context on device 0, away from home: 1,036 MiB",
            );
        }
    }
}

#[test]
fn the_nearest_launcher_wins_and_one_outside_the_scenario_gives_no_rank() {
    let project = Project::with_script(
        "export LOCAL_RANK=0; sh -c 'SLURM_LOCALID=1 gpu-user open=1; true'",
        "devices: 2\nexpect: [stay_home: p]",
    );
    project.vramgate("run").exits(0);
    project.edit("script.sh", "open=1", "open=0");
    project.vramgate("run").exits(1).says("(rank 1, pid");
    for script in ["gpu-user open=1; true", "exec gpu-user open=1"] {
        Project::with_script(script, "devices: 2\nexpect: [stay_home: p]")
            .env("SLURM_LOCALID", "0")
            .vramgate("run")
            .exits(0);
    }
}

#[test]
fn a_rank_counts_within_the_devices_that_it_sees() {
    for (count, command, code) in [
        (
            2,
            "CUDA_VISIBLE_DEVICES=2,3 LOCAL_RANK=$r gpu-user open=$r",
            0,
        ),
        (
            4,
            "CUDA_VISIBLE_DEVICES=2,3 LOCAL_RANK=$r gpu-user open=$((r % 2))",
            0,
        ),
        (
            2,
            "CUDA_VISIBLE_DEVICES=2,3 LOCAL_RANK=$r gpu-user open=0",
            1,
        ),
        (4, "CUDA_VISIBLE_DEVICES=$r LOCAL_RANK=0 gpu-user open=0", 0),
        (
            2,
            "CUDA_VISIBLE_DEVICES=$((2 * r)),$((2 * r + 1)) LOCAL_RANK=$r gpu-user open=0",
            0,
        ),
        (
            2,
            "CUDA_VISIBLE_DEVICES=$((2 + r)),$((3 - r)) LOCAL_RANK=$r gpu-user open=0",
            0,
        ),
        (
            2,
            "CUDA_VISIBLE_DEVICES=$r,$((1 - r)),2,3 LOCAL_RANK=$r gpu-user open=0",
            0,
        ),
        (
            2,
            "CUDA_VISIBLE_DEVICES=1,0,2,3 LOCAL_RANK=$r gpu-user open=0",
            1,
        ),
    ] {
        launch(count, command, "").vramgate("run").exits(code);
    }
}

#[test]
fn ranks_that_are_given_the_same_device_fail_unless_that_is_their_home() {
    let command = "CUDA_VISIBLE_DEVICES=$((r / 2 * r)) LOCAL_RANK=$r gpu-user open=0";
    let message = "2 of 3 `p` processes crowd onto device 0, and none uses devices 1, 3";
    let project = launch(3, command, "");
    project.vramgate("run").exits(1).says(message);
    project.write(
        "s.sh",
        "for r in 0 1; do CUDA_VISIBLE_DEVICES=0 LOCAL_RANK=$r gpu-user open=0 & done; wait",
    );
    project
        .vramgate("watch --devices 2 sh s.sh")
        .exits(0)
        .says("crowd onto device 0");
    launch(2, command, "    home: 0").vramgate("run").exits(0);
}

#[test]
fn a_group_can_name_its_devices() {
    for (command, code) in [
        ("LOCAL_RANK=$r gpu-user open=$((r + 2))", 0),
        ("LOCAL_RANK=$r gpu-user open=2", 1),
        ("gpu-user open=$((3 - r))", 0),
        ("gpu-user open=$r", 1),
        (
            "CUDA_VISIBLE_DEVICES=$((r + 2)) LOCAL_RANK=0 gpu-user open=0",
            0,
        ),
        ("CUDA_VISIBLE_DEVICES=2 LOCAL_RANK=$r gpu-user open=0", 1),
    ] {
        launch(2, command, "    home: [2, 3]")
            .vramgate("run")
            .exits(code);
    }
    launch(
        4,
        "LOCAL_RANK=$r gpu-user open=$((r / 2))",
        "    home: [0, 0, 1, 1]",
    )
    .vramgate("run")
    .exits(0);
    let steps = Project::with_case(
        "devices: 4\nprocesses: {p: {count: 3, home: [3, 1], steps: [set_device: home]}}",
    );
    steps.vramgate("run --update").exits(0);
    assert_eq!(steps.figure("peak", "contexts"), [0, 1, 0, 2]);
    for list in ["[]", "2,3", "[4]", "{a: 1}"] {
        launch(1, "true", &format!("    home: {list}"))
            .vramgate("check")
            .exits(2)
            .says("cases/a.yaml:");
    }
}

#[test]
fn without_a_rank_the_proper_device_is_not_blamed_because_the_stray_one_holds_more() {
    launch(3, "gpu-user open=0 alloc=640 open=$r alloc=64", "")
        .vramgate("run")
        .exits(1)
        .says("2 of 3 `p` processes opened a context on device 0, away from home");
    launch(1, "gpu-user open=0 alloc=640 open=1 alloc=64", "").vramgate("run").exits(1)
        .says("opened contexts on devices 0, 1, and may use only one; without a rank, it is not known which is home");
}

#[test]
fn a_rank_holds_for_all_that_its_script_starts_unless_they_have_devices_to_spread_over() {
    let twice = "gpu-user open=0; gpu-user open=0; true";
    let with_a_helper =
        "gpu-user open=$LOCAL_RANK meet-$LOCAL_RANK=2 & gpu-user open=0 meet-$LOCAL_RANK=2; wait";
    let spread = "for n in 0 1; do gpu-user open=$((2 * LOCAL_RANK + n)) meet=4 & done; wait";
    for (script, devices, code) in [(twice, 4, 1), (with_a_helper, 2, 1), (spread, 4, 0)] {
        let rest = format!("    count: 2\ndevices: {devices}\nexpect: [stay_home: p]");
        Project::with_script(script, &rest)
            .vramgate("run")
            .exits(code);
    }
}

#[test]
fn processes_without_a_rank_that_share_a_device_get_a_note() {
    let project = launch(3, "CUDA_VISIBLE_DEVICES=0 gpu-user open=0", "");
    for command in ["run", "watch --devices 4 sh script.sh"] {
        project
            .vramgate(command)
            .exits(0)
            .says("share device 0 and none uses devices 1-3");
        std::fs::remove_dir_all(project.path("met")).unwrap();
    }
    launch(3, "gpu-user open=$r", "")
        .vramgate("run")
        .exits(0)
        .never_says("share");
}
