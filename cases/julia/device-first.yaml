description: Each of Julia's workers selects its device before it starts a GPU library.
source: https://github.com/JuliaGPU/CuArrays.jl/issues/237
devices: 4
requires: {command: [julia, --version]}
processes:
  master:
    run: [julia, --startup-file=no, --optimize=0, cases/julia/workers.jl, device-first]
expect:
  - stay_home: master
  - balance: {ratio: 1.1}
