//! Projects that run Python with a stand-in for PyTorch: its allocator, and the files that matter in a stack.

use crate::{
    python::python,
    support::{Project, example},
};

const PACKAGE: [(&str, &str); 5] = [
    (
        "torch/__init__.py",
        "import ctypes, gpu
gpu.touch()
ctypes.CDLL('libcuda.so.1', ctypes.RTLD_GLOBAL)
profiler = ctypes.CDLL('EXAMPLES/libc10.so')
native = ctypes.CDLL('EXAMPLES/libc10_cuda.so')
native.allocate.restype = profiler.profiled_bytes.restype = ctypes.c_int64
empty_cache = native.empty_cache
class Tensor(ctypes.c_int64):
    delayed = False
    def __del__(self, release=native.release): release(self, self.delayed)
class OutOfMemoryError(Exception): pass
def full(): raise OutOfMemoryError('CUDA out of memory')
def empty(mib): return Tensor(native.allocate(ctypes.c_int64(int(mib * 2**20))) or full())
from torch.autograd import backward, gradients
from torch.nn.modules.module import Module
from torch.optim.adam import Adam",
    ),
    (
        "torch/autograd/__init__.py",
        "import ctypes, torch
def backward(mib, recompute=lambda: None):
    first_gradient = torch.empty(0.0001)
    torch.native.run_backward(ctypes.c_int64(mib << 20), ctypes.CFUNCTYPE(None)(recompute))
def gradients(mib): return torch.empty(mib)",
    ),
    (
        "torch/nn/modules/module.py",
        "import torch
class Module:
    def _apply(self, mib): self.weights = torch.empty(mib); return self
    def _call_impl(self, mib): return [torch.empty(mib / 4) for layer in range(4)]
    def to(self, mib): return self._apply(mib)
    def __call__(self, mib): return self._call_impl(mib)",
    ),
    (
        "torch/optim/adam.py",
        "import torch
class Adam:
    state = None
    def step(self, mib): self.state = self.state or torch.empty(mib)",
    ),
    (
        "trainer.py",
        "import torch
def keep_logits(mib): return torch.empty(mib)
def train(model=100, forward=200, backward=50, optimiser=200, logits=0):
    module, adam = torch.Module().to(model), torch.Adam()
    for step in range(3):
        activations = module(forward)
        kept = logits and keep_logits(logits)
        torch.backward(backward)
        adam.step(optimiser)
        del activations, kept",
    ),
];

/// The program's first line is taken by imports, and by `mark`. Its machine has one GPU.
pub fn torch(main: &str, rest: &str) -> Project {
    let header = "import gpu, os, torch, trainer; from gpu import mark";
    let project = python(&format!("{header}\n{main}\n"), rest).on("gpus 1");
    for (file, text) in PACKAGE {
        project.write(
            &format!("site-packages/{file}"),
            &text.replace("EXAMPLES/", example("").to_str().unwrap()),
        );
    }
    project
}
