import sys

import cupy

numbers = cupy.ones((2048, 2048), dtype=cupy.float32)
assert float((numbers @ numbers)[0, 0]) == 2048
print("ready", flush=True)
sys.stdin.read()
