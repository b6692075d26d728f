"""Forks this many children, which all live until the last has started."""

import os
import sys

count = int(sys.argv[1])
wait_here, release = os.pipe()
for _ in range(count):
    if os.fork() == 0:
        os.close(release)
        os.read(wait_here, 1)
        os._exit(0)
os.close(release)
for _ in range(count):
    os.wait()
