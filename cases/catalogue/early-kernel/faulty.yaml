description: A CuPy kernel is loaded before the worker has selected its device.
source: https://github.com/cupy/cupy/issues/9094
devices: 2
requires: {gpu: true, command: [python, -c, import cupy]}
processes:
  worker:
    count: 2
    run: [python, cases/catalogue/early-kernel/worker.py, faulty]
expect_failure:
  - stay_home: worker
