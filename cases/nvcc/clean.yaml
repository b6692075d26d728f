description: A program with nvcc's default, static runtime keeps off device 0.
devices: 3
requires: {gpu: true, command: [nvcc, --version]}
setup: [sh, -c, "mkdir -p target && nvcc -g -arch=native -o target/clean cases/nvcc/copy.cu"]
processes:
  program:
    run: [target/clean, clean]
expect:
  - max: {contexts: 0, devices: [0]}
