"""A parent imports a library, and leaves all the work with it to a child."""

import subprocess
import sys

if sys.argv[1] == "eager_library":
    from eager_library import double
else:
    from lazy_library import double

if sys.argv[2:] == ["worker"]:
    assert double(21) == 42
else:
    subprocess.run([sys.executable, *sys.argv, "worker"], check=True)
