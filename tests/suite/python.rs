//! Projects that run Python, with a small installed package that calls the driver.

use std::{env, process::Command};

use crate::support::{Project, example};

const LIBRARY: &str = "
import ctypes, os, socket
cuda = ctypes.CDLL('libcuda.so.1')
def touch(device=0):
    context = ctypes.c_void_p()
    assert cuda.cuInit(0) == 0
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
def take(mib):
    assert cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(mib << 20)) == 0
def says(what, subject=''):
    ctypes.CDLL(None).vramgate_simulator_says(what.encode(), subject.encode())
def mark(name):
    with socket.socket(socket.AF_UNIX) as runner:
        runner.connect(os.environ['VRAMGATE_MARK'])
        runner.sendall(name.encode() + b'\\n')
        runner.recv(9)
def touch_on_a_native_thread():
    cuda.cuInit(0)
    helper = ctypes.CDLL('liblinked.so')
    assert helper.open_on_a_thread() == 0
";

/// VRAMGATE_TEST_PYTHON picks another interpreter.
pub fn python(main: &str, rest: &str) -> Project {
    let name = env::var("VRAMGATE_TEST_PYTHON").unwrap_or("python3".into());
    let path = Command::new(name)
        .args(["-c", "import sys; print(sys.executable)"])
        .output()
        .unwrap()
        .stdout;
    let case = format!(
        "processes:\n  p:\n    run: ['{}', main.py]\n    env: {{PYTHONPATH: site-packages, PYTHONUTF8: 1, PYTHONDONTWRITEBYTECODE: 1}}\n{rest}",
        String::from_utf8(path).unwrap().trim()
    );
    let project = Project::with_case(&case);
    let helper = example("liblinked.so");
    project.write(
        "site-packages/gpu.py",
        &LIBRARY.replace("liblinked.so", helper.to_str().unwrap()),
    );
    project.write("main.py", main);
    project
}
