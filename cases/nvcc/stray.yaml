description: A program with nvcc's default, static runtime asks for free memory before it selects a device.
devices: 3
requires: {gpu: true, command: [nvcc, --version]}
setup: [sh, -c, "mkdir -p target && nvcc -g -arch=native -o target/stray cases/nvcc/copy.cu"]
processes:
  program:
    run: [target/stray, stray]
expect_failure:
  - max: {contexts: 0, devices: [0]}
