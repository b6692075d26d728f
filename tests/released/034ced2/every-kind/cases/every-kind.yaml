description: Every kind of memory that the simulator models, on one device and on two folded ones.
matrix: {devices: [1, 2]}
devices: $devices
processes:
  p:
    run: [gpu-user, open=0, alloc=1, alloc=1, alloc=1, free, free, free,
          pitched=10, linked=6, looked-up=8, free, free, free,
          pooled=4, pooled=100, free-async, sync, free,
          per-thread=60, free-async, sync-per-thread,
          own-pool=60, free-async, sync, destroy-pool,
          map=20, release-handle, unmap, map=20, unmap, release-handle,
          managed=16, free, stack=4096, alloc=2, stack=1024, free,
          alloc=64, reset=0, open=0, safe-api=0]
