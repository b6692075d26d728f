description: On 8 GiB cards, the workers' stray contexts leave no room on device 0.
source: https://github.com/JuliaGPU/CuArrays.jl/issues/237
devices: 4
capacity: 8 GiB
processes:
  worker:
    count: 16
    steps:
      - create_context: home
      - init_runtime
      - alloc: {size: 768 MiB, device: home}
expect_failure:
  - fits
