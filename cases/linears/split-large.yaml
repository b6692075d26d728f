description: The two large Linears, one on each device. Splitting nearly halves the fullest device.
source: https://github.com/pytorch/pytorch/issues/86780
devices: 2
processes:
  model:
    steps:
      - linear: {name: first, in: 32768, out: 32768, device: 0}
      - linear: {name: second, in: 32768, out: 32768, device: 1}
expect:
  - max: {used: 5 GiB}
  - overhead: {max: 20%}
  - balance: {ratio: 1.05}
