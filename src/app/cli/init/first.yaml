# yaml-language-server: $schema=../vramgate.schema.json
description: Two workers, each with 64 MiB on its own device.
devices: 2
processes:
  worker:
    count: 2
    # To gate your own program, replace the steps with `run: [python, train.py]`.
    steps:
      - set_device: home
      - alloc: {name: batch, size: 64 MiB}
expect:
  - stay_home: worker
  - balance: {ratio: 1.05}
