description: A parent that only starts a worker holds a context, because of an import.
source: https://github.com/rapidsai/dask-cuda/issues/867
requires: {command: [python, cases/installed.py, torch]}
processes:
  cluster:
    run: [python, cases/catalogue/import/cluster.py, eager_library]
expect_failure:
  - max: {contexts: 1}
