description: Each worker uses CUDA before it selects its device.
source: https://github.com/JuliaGPU/CuArrays.jl/issues/237
devices: 4
requires: {command: [python, cases/installed.py, torch]}
processes:
  worker:
    count: 8
    run: [python, cases/pytorch/workers.py, library-first]
expect_failure:
  - stay_home: worker
  - balance: {ratio: 1.1}
