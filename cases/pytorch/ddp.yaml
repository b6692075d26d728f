description: Four ranks train over NCCL, each on its own device.
devices: 4
requires: {command: [python, cases/installed.py, torch]}
processes:
  trainer:
    run: [torchrun, --standalone, --nproc-per-node, 4, cases/pytorch/ddp.py]
expect:
  - stay_home: trainer
  - balance: {ratio: 1.05}
