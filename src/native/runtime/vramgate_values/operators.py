"""Runs an operator's CUDA kernel, then gives its results values or marks them uncomputed."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import memory, placeholders, reads
from .memory import quick
from .on_cpu import CpuKernel
from .substitutes import UNREAD

bindings = torch._C
compiler = bindings._dynamo.eval_frame
Key = bindings.DispatchKey

MIB = 1 << 20
# The largest tensors that are computed, in bytes: of floats, and of ids, masks and the like.
LARGEST_TRUE = {True: MIB, False: 16 * MIB}
# The bits that the runtime returns.
IS_CAPTURING, HAS_NEW_LIBRARIES = 1, 2
HAS_LAUNCHED, HAS_READ_UNCOMPUTED = 1, 2
# These write all of their first argument, and read none of it.
OVERWRITING = {"copy_", "fill_", "zero_", "normal_", "uniform_", "random_", "bernoulli_"}
OVERWRITING |= {"exponential_", "_foreach_copy_", "_foreach_zero_"}
# What the program has turned on must not see the CPU's work.
HIDDEN_FROM = functools.reduce(
    bindings.DispatchKeySet.add,
    [Key.Python, Key.PythonTLSSnapshot, Key.FuncTorchDynamicLayerFrontMode, Key.Functionalize],
    bindings.DispatchKeySet(Key.AutocastCPU),
)


def skip_in_compiler(function: Any) -> None:
    """Between its graphs, `torch.compile` would trace any Python function that gets called."""
    if hasattr(compiler, "set_code_exec_strategy"):
        skip = compiler._FrameAction.SKIP
        compiler.set_code_exec_strategy(function.__code__, compiler._FrameExecStrategy(skip, skip))
    else:
        compiler.skip_code(function.__code__)


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


def device_parts(values: Any) -> list[Any]:
    return [part for it in tensors_in(values) if it.is_cuda for part in memory.parts(it)]


def fit(parts: list[Any], largest: dict[bool, int]) -> bool:
    return all(part.nbytes <= largest[part.dtype.is_floating_point] for part in parts)


class Running(threading.local):
    """An operator may call others. The outermost one tells the runner of their reads."""

    depth = 0
    read = reads.NONE


running = Running()


class Operator:
    def __init__(self, schema: Any, on_new_libraries: Callable[[], None]) -> None:
        self.schema, self.on_new_libraries = schema, on_new_libraries
        self.name: str = schema.name.partition("::")[2]

    @functools.cached_property
    def names(self) -> list[str]:
        return [argument.name for argument in self.schema.arguments]

    @functools.cached_property
    def tensor_positions(self) -> list[int]:
        return [at for at, it in enumerate(self.schema.arguments) if str(it.type) == "Tensor"]

    @functools.cached_property
    def written(self) -> set[str]:
        names = {
            it.name for it in self.schema.arguments if it.alias_info and it.alias_info.is_write
        }
        # Batch normalisation updates its statistics, and its schema does not say so.
        is_forward_norm = "batch_norm" in self.name and "backward" not in self.name
        return names | ({"running_mean", "running_var"} if is_forward_norm else set())

    @functools.cached_property
    def outs(self) -> set[str]:
        return {it.name for it in self.schema.arguments if it.is_out}

    @functools.cached_property
    def unread(self) -> set[str]:
        return UNREAD | (self.outs or ({"self"} if self.name in OVERWRITING else set()))

    @functools.cached_property
    def on_cpu(self) -> CpuKernel:
        return CpuKernel(self.schema, self.written)

    def with_tensors(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """The dispatcher gives us `x + 1` with a plain number, and takes only a tensor back."""
        for index in self.tensor_positions:
            if index < len(arguments) and isinstance(
                value := arguments[index], (int, float, complex)
            ):
                other = next(tensors_in(arguments), value)
                number = torch.tensor(value, device="cpu", dtype=widest_type(value))
                if torch.result_type(other, number) != (wanted := torch.result_type(other, value)):
                    number = number.to(wanted)
                arguments = (*arguments[:index], number, *arguments[index + 1 :])
        return arguments

    def run(self, kernel: Any, keys: Any, /, *arguments: Any, **keywords: Any) -> Any:
        tracer, read_before = compiler.set_eval_frame(None), running.read
        running.depth, running.read = running.depth + 1, reads.NONE
        try:
            with bindings.DisableTorchFunction(), bindings._ExcludeDispatchKeyGuard(HIDDEN_FROM):
                return self.run_with_values(kernel, keys, self.with_tensors(arguments), keywords)
        except Exception as error:
            # Our frames would keep the tensors alive while the program handles the error.
            error.__traceback__ = None
            del arguments, keywords
            raise
        finally:
            running.depth -= 1
            if running.depth == 0:
                reads.tell(running.read, self.name)
            running.read = max(read_before, running.read) if running.depth else reads.NONE
            compiler.set_eval_frame(tracer)

    def run_with_values(self, kernel: Any, keys: Any, arguments: Any, keywords: Any) -> Any:
        named = {**dict(zip(self.names, arguments)), **keywords}  # noqa: B905
        inputs = device_parts([it for name, it in named.items() if name not in self.unread])
        changed = [named[name] for name in self.written if name in named]
        parts = inputs + device_parts(changed)
        is_small = fit(parts, LARGEST_TRUE)
        is_true = is_small and all(map(memory.is_true, inputs))
        largest = LARGEST_TRUE if is_true else placeholders.LARGEST
        # A large copy to the device is dropped. Other large operators may copy small tables.
        state = quick.vramgate_begin_operator(self.name == "copy_" and not is_small)
        try:
            if state & HAS_NEW_LIBRARIES:
                self.on_new_libraries()
            is_computed = fit(parts, largest) and not state & IS_CAPTURING
            on_host = self.on_cpu.prepare(named) if is_computed else None
            result = kernel(keys, *arguments, **keywords)
        finally:
            events = quick.vramgate_end_operator()
            if events & HAS_READ_UNCOMPUTED:
                running.read = max(running.read, reads.VALUE)
        outputs = device_parts([result, changed])
        # With no kernel of its own, it has its results from other operators and from copies.
        is_suspect = bool(events & HAS_LAUNCHED or running.read and outputs)
        computed = None
        if on_host is not None and fit(outputs, largest):
            is_needed = is_suspect or is_true and not all(map(memory.is_true, outputs))
            if is_needed and (is_true or not placeholders.picks_tokens(self.name, named)):
                computed = self.on_cpu.compute(on_host, named, result, is_true)
        if computed is not None:
            [result] = computed
            if self.name == "cat" and not is_true:
                memory.mark_joined(result, named["tensors"], named.get("dim", 0))
        elif is_suspect:
            # An extension's operator with no result writes some argument that it does not declare.
            for part in outputs or ([] if self.on_cpu.is_pytorchs else inputs):
                memory.mark(part, False)
            if self.written <= self.outs and not state & IS_CAPTURING:
                placeholders.fill(self.on_cpu, named, outputs)
        if computed is not None and is_true:
            running.read = reads.NONE
        elif running.read and outputs and self.on_cpu.decides_sizes(named):
            running.read = reads.SIZE
        if running.depth == 1:
            running.read = reads.follow(running.read, self.name, result, inputs, outputs)
        return result


def widest_type(number: complex) -> Any:
    widest = {bool: torch.bool, int: torch.int64, float: torch.float64}
    return widest.get(type(number), torch.complex128)


skip_in_compiler(Operator.run)
