//! Julia's frames, compiled and interpreted, are blamed as Python's are.

use crate::support::Project;

#[test]
#[ignore = "needs Julia"]
fn a_stray_context_of_a_worker_is_blamed_on_the_users_line_and_not_on_a_packages() {
    let project = Project::new().on("gpus 1");
    project.copy("cases/julia", "cases/julia");
    let package = "depot/packages/Driver/a1B2c/src/driver.jl";
    project.write(package, &project.read("cases/julia/driver.jl"));
    project.edit(
        "cases/julia/workers.jl",
        "\"driver.jl\"",
        &format!("\"../../{package}\""),
    );
    project
        .vramgate("watch --devices 4 -- julia --startup-file=no --optimize=0 cases/julia/workers.jl library-first")
        .exits(0)
        .says("idle: contexts on device 0 were opened and never allocated in: 1,554 MiB")
        .says("--> cases/julia/workers.jl:10  in top-level scope")
        .says("via driver.jl:9  in select_device")
        .says("help: select the device before the first CUDA call")
        .says("--> cases/julia/workers.jl:13  allocate(64 << 20)")
        .never_says(".c:");
}

#[test]
#[ignore = "needs Julia"]
fn interpreted_lines_and_a_packages_start_each_get_their_own_line() {
    let project = Project::with_case(
        "devices: 2
processes: {p: {home: 1, run: [julia, --startup-file=no, --optimize=0, train]}}
expect: [stay_home: p, max: {live: 100 MiB}]",
    );
    project.copy("cases/julia", "julia");
    let package = format!(
        "module Gpu\n{}\n__init__() = start_library()\nend",
        project.read("julia/driver.jl")
    );
    project.write("depot/packages/Gpu/a1B2c/src/Gpu.jl", &package);
    let small = "Gpu.allocate(2 << 20)\n".repeat(20);
    let start = "push!(LOAD_PATH, abspath(\"depot/packages/Gpu/a1B2c/src\"))\nusing Gpu";
    project.write(
        "train",
        &format!("{start}\nif true\n{small}Gpu.allocate(500 << 20)\nend"),
    );
    let depot = format!("{}:", project.path("depot").display());
    project
        .env("JULIA_DEPOT_PATH", &depot)
        .vramgate("run")
        .exits(1)
        .says("--> train:2  in top-level scope")
        .says("select the device before `using` it")
        .says("--> train:24  Gpu.allocate(500 << 20)   500 MiB in 1 allocation");
}
