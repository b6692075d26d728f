description: The imported library waits with CUDA until it is used.
source: https://github.com/rapidsai/dask-cuda/issues/867
requires: {command: [python, cases/installed.py, torch]}
processes:
  cluster:
    run: [python, cases/catalogue/import/cluster.py, lazy_library]
expect:
  - max: {contexts: 1}
