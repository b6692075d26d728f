# A worker for each device. With `library-first`, each starts its library before it has selected
# its own device, so the library starts on device 0.
using Distributed

addprocs(4; exeflags=`--startup-file=no --optimize=0`)
@everywhere include(joinpath(@__DIR__, "driver.jl"))

library_first = ARGS[1] == "library-first"
@everywhere workers() begin
    $library_first && start_library()
    select_device(myid() - 2)
    start_library()
    allocate(64 << 20)
end
rmprocs(workers())
