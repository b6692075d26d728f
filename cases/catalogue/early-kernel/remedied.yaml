description: Each worker selects its device before it loads a CuPy kernel.
source: https://github.com/cupy/cupy/issues/9094
devices: 2
requires: {gpu: true, command: [python, -c, import cupy]}
processes:
  worker:
    count: 2
    run: [python, cases/catalogue/early-kernel/worker.py, remedied]
expect:
  - stay_home: worker
