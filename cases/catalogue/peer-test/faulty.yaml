description: Every worker tests its access to every device.
source: https://github.com/vllm-project/vllm/issues/3821
devices: 4
processes:
  worker:
    count: 4
    steps:
      - set_device: home
      - scatter: {name: probe, batch: 4, per_sample: 1 MiB}
      - free: probe
      - alloc: {name: shard, size: 64 MiB}
expect_failure:
  - stay_home: worker
