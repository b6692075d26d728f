"""Puts an `Operator` around each CUDA kernel in PyTorch's dispatcher."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from .operators import Operator, skip_in_compiler

bindings = torch._C
Key = bindings.DispatchKey

KEYS = ["CUDA", "SparseCUDA", "SparseCsrCUDA", "NestedTensorCUDA", "QuantizedCUDA"]
# These have one kernel for all devices, which launches CUDA's without the dispatcher.
LAUNCH_DIRECTLY = ["aten::copy_"]
# These launch nothing, or go through NCCL, which the runtime sees to.
LEFT_ALONE: tuple[str, ...] = (
    "aten::empty",
    "aten::_efficientzerotensor",
    "aten::set_",
    "aten::resize_",
    "aten::record_stream",
    "aten::is_",
    "aten::_nnz",
    "aten::sparse_dim",
    "aten::dense_dim",
    "aten::_dim",
    "aten::_coalesced_",
    "aten::_fused_sdp_choice",
    "aten::_sparse_coo_tensor_with_dims",
    "aten::_sparse_compressed_tensor",
    "c10d",
    "_c10d",
    "symm_mem",
    "inductor",
)
# These can be given a plain number that was put on the device, which cannot pass through Python.
# They are called by the overloads that take the number.
LEFT_ALONE += ("aten::pow.Tensor_Tensor_out", "aten::isin.Tensor_Tensor_out")

# A registration lasts as long as its library does.
libraries: dict[str, Any] = {}
seen: set[str] = set()


def wrap_new_kernels() -> None:
    # Many an operator in C++ has its rule for shapes in Python.
    kernels = [name.replace("/", "::", 1).rpartition("/") for name in list(torch.library._impls)]
    in_python = {name for name, _, key in kernels if key in KEYS}
    names = set(bindings._dispatch_get_all_op_names()) - seen
    seen.update(names)
    with warnings.catch_warnings():
        # PyTorch warns when a kernel is replaced.
        warnings.simplefilter("ignore")
        for name in sorted(names):
            # A kernel in Python calls other operators, which have their values.
            if not name.startswith(LEFT_ALONE) and (name not in in_python or "aten::" in name):
                wrap(name)


def wrap(name: str) -> None:
    keys = [key for key in KEYS if bindings._dispatch_has_kernel_for_dispatch_key(name, key)]
    keys = ["CUDA", *keys] if name in LAUNCH_DIRECTLY else keys
    if not keys:
        return
    namespace, _, rest = name.partition("::")
    base, _, overload = rest.partition(".")
    handle = bindings._dispatch_find_schema_or_throw(f"{namespace}::{base}", overload)
    schema = handle.schema()
    if any(it.alias_info and not it.alias_info.is_write for it in schema.returns):
        return  # A view has its base's values.
    if namespace not in libraries:
        libraries[namespace] = bindings._dispatch_library("IMPL", namespace, "")
    operator = Operator(schema, wrap_new_kernels)
    if hasattr(bindings, "_dispatch_get_computed_kernel_for_dispatch_key"):
        for key in keys:
            kernel = bindings._dispatch_get_computed_kernel_for_dispatch_key(
                name, getattr(Key, key)
            )
            wrapper = functools.partial(operator.run, kernel.call_boxed)
            libraries[namespace].impl(name, getattr(Key, key), wrapper, True)
    elif not bindings._dispatch_has_kernel_for_dispatch_key(name, "BackendSelect"):
        earlier = one_step_earlier(operator, handle.redispatch_boxed)
        libraries[namespace].impl(name, Key.BackendSelect, earlier, True)


def one_step_earlier(operator: Operator, redispatch: Callable[..., Any]) -> Callable[..., Any]:
    """Before PyTorch 2.9 a kernel that is replaced is lost. So this sits just above all devices."""
    below = bindings._dispatch_keyset_full_after(Key.BackendSelect)
    python_first = bindings.DispatchKeySet(Key.PythonDispatcher)

    def wrapper(keys: Any, /, *arguments: Any, **keywords: Any) -> Any:
        keys = keys & below
        if keys.highestPriorityTypeId().name in KEYS:
            return operator.run(redispatch, keys, *arguments, **keywords)
        # The compiler traces with kernels that it keeps in Python.
        if bindings._dispatch_tls_is_dispatch_key_included(Key.PythonDispatcher):
            keys = keys | python_first
        return redispatch(keys, *operator.with_tensors(arguments), **keywords)

    skip_in_compiler(wrapper)
    return wrapper
