description: The same workers fit on 8 GiB cards once each selects its device before the library initialises.
source: https://github.com/JuliaGPU/CuArrays.jl/issues/237
devices: 4
capacity: 8 GiB
processes:
  worker:
    count: 16
    steps:
      - create_context: home
      - set_device: home
      - init_runtime
      - alloc: {size: 768 MiB, device: home}
expect:
  - stay_home: worker
