description: One process tests the access between devices, for all the workers.
source: https://github.com/vllm-project/vllm/issues/3821
devices: 4
processes:
  tester:
    steps:
      - scatter: {name: probe, batch: 4, per_sample: 1 MiB}
      - free: probe
  worker:
    count: 4
    steps:
      - set_device: home
      - alloc: {name: shard, size: 64 MiB}
expect:
  - stay_home: worker
