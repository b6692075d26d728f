description: Each worker selects its device before it uses CUDA.
source: https://github.com/JuliaGPU/CuArrays.jl/issues/237
devices: 4
requires: {command: [python, cases/installed.py, torch]}
processes:
  worker:
    count: 8
    run: [python, cases/pytorch/workers.py, device-first]
expect:
  - stay_home: worker
  - balance: {ratio: 1.1}
