description: The allocator grows one segment in place of taking new ones.
source: https://github.com/pytorch/pytorch/pull/96995
requires: {command: [python, cases/installed.py, torch]}
processes:
  trainer:
    run: [python, cases/catalogue/fragmentation/batches.py]
    env: {PYTORCH_CUDA_ALLOC_CONF: "expandable_segments:True"}
expect:
  - max: {cache: 256 MiB}
