description: The stack limit is lowered again after the job that needed it.
source: https://github.com/risc0/risc0/issues/3706
processes:
  prover:
    steps:
      - init_runtime
      - mark: before
      - stack_limit: 4 KiB
      - alloc: {name: proof, size: 64 MiB}
      - free: proof
      - stack_limit: 1 KiB
      - repeat:
          times: 200
          steps:
            - alloc: {name: request, size: 2 MiB}
            - free: request
expect:
  - growth: {from: before, to: end, max: 4 MiB}
