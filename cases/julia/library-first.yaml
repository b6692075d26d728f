description: Each of Julia's workers starts a GPU library before it selects its device.
source: https://github.com/JuliaGPU/CuArrays.jl/issues/237
devices: 4
requires: {command: [julia, --version]}
processes:
  master:
    run: [julia, --startup-file=no, --optimize=0, cases/julia/workers.jl, library-first]
expect_failure:
  - stay_home: master
  - balance: {ratio: 1.1}
