//! Julia's frames, compiled and interpreted, are blamed as Python's are.

use crate::support::Project;

#[test]
#[ignore = "needs Julia"]
fn a_stray_context_of_a_worker_is_blamed_on_the_users_line_and_not_on_a_packages() {
    let project = Project::new().on("gpus 1");
    project.copy("cases/julia", "cases/julia");
    let package = ".julia/packages/Driver/driver.jl";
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
