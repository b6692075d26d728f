"""Computes an operator on the CPU, and writes its results to the device's image."""

from __future__ import annotations

from typing import Any

import torch

from . import memory
from .substitutes import SUBSTITUTES

CPU = torch.device("cpu")


class CpuKernel:
    def __init__(self, schema: Any, written: set[str]) -> None:
        namespace, _, name = schema.name.partition("::")
        packet = getattr(getattr(torch.ops, namespace), name)
        self.operator = getattr(packet, schema.overload_name or "default")
        self.name, self.written, self.is_pytorchs = name, written, namespace == "aten"
        self.function = SUBSTITUTES.get(name, self.operator)
        self.is_random = torch.Tag.nondeterministic_seeded in self.operator.tags
        self.takes_generator = any(it.name == "generator" for it in schema.arguments)
        # Drawing from the CPU's own generator would change the program's other random numbers.
        self.exists = not self.is_random or self.takes_generator or name in SUBSTITUTES

    def decides_sizes(self, named: dict[str, Any]) -> bool:
        """Whether a value that it reads may be a size. Of another library's we must assume so."""
        is_sparse = any(
            getattr(it, "layout", torch.strided) != torch.strided for it in named.values()
        )
        is_tagged = torch.Tag.dynamic_output_shape in self.operator.tags
        is_named = "unique" in self.name or "sparse" in self.name
        return is_tagged or is_sparse or is_named or not self.is_pytorchs

    def holds_for_first_elements(self, named: dict[str, Any]) -> bool:
        """Answers a comparison that is too large to compute, so that `x == x` holds at any size."""
        if torch.Tag.pointwise not in self.operator.tags or self.written:
            return False
        try:
            return bool(self.function(**{name: first_element(it) for name, it in named.items()}))
        except Exception:
            return False

    def prepare(self, named: dict[str, Any]) -> dict[str, Any] | None:
        """The arguments for the CPU, taken before the CUDA kernel can change them."""
        if not self.exists:
            return None
        try:
            # An input may share its memory with what is written.
            on_host = {name: to_host(it, bool(self.written)) for name, it in named.items()}
        except Exception:
            return None
        if self.is_random:
            on_host["generator"] = generator_like(named.get("generator"))
        return on_host

    def compute(
        self, on_host: dict[str, Any], named: dict[str, Any], result: Any, is_true: bool
    ) -> list[Any] | None:
        """Returns the operator's result in a list, or `None` if the CPU cannot compute it."""
        try:
            values = self.function(**on_host)
        except Exception:
            return None
        writer = Writer(self.name, is_true, self.decides_sizes(named))
        for name in self.written & named.keys():
            writer.write(named[name], on_host[name], is_argument=True)
        # A result may be an argument that is only handed back.
        writer.done.update(map(id, named.values()))
        return [writer.write(result, values, is_argument=False)]


def to_host(value: Any, is_copied: bool) -> Any:
    if isinstance(value, torch.Tensor):
        tensor = memory.on_host(value) if value.is_cuda else value.detach()
        tensor = tensor.clone() if is_copied else tensor
        # Some of the CPU's kernels take for granted what CUDA's do not.
        return tensor.contiguous() if tensor.layout is torch.strided else tensor
    if isinstance(value, (list, tuple)):
        return [to_host(item, is_copied) for item in value]
    return CPU if isinstance(value, torch.device) else value


def first_element(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.is_cuda:
        return memory.on_host(value).as_strided((), ())
    return value


def generator_like(generator: Any) -> Any:
    """Its numbers are not the GPU's, but they repeat whenever those would."""
    generator = generator or torch.cuda.default_generators[torch._C._cuda_getDevice()]
    seed = hash((generator.initial_seed(), generator.get_offset()))
    return torch.Generator(CPU).manual_seed(seed)


class Writer:
    def __init__(self, name: str, is_true: bool, may_resize: bool) -> None:
        self.name, self.is_true, self.may_resize = name, is_true, may_resize
        self.done: set[int] = set()

    def write(self, target: Any, value: Any, is_argument: bool) -> Any:
        """Returns the target, or what takes its place."""
        if isinstance(target, (list, tuple)):
            values = [*(value or ()), *[None] * len(target)]
            return type(target)(
                self.write(it, values[i], is_argument) for i, it in enumerate(target)
            )
        if not isinstance(target, torch.Tensor):
            # `equal` gives a plain bool. Sizes and seeds that a substitute lacks stay as they are.
            return value if isinstance(target, bool) and value is not None else target
        if id(target) in self.done:
            return target
        self.done.add(id(target))
        if value is None:
            for part in memory.parts(target) if target.is_cuda else []:
                memory.mark(part, False)
            return target
        if not target.is_cuda:
            return target.copy_(value) if target.size() == value.size() else target
        if self.may_resize and shapes(target) != shapes(value):
            target = self.reshaped(target, value, is_argument)
        for part, values in zip(memory.parts(target), memory.parts(value)):  # noqa: B905
            memory.mark(part, self.is_true and part.size() == values.size())
            if part.size() == values.size():
                memory.dense_on_host(part).copy_(values)
        return target

    def reshaped(self, target: Any, value: Any, is_argument: bool) -> Any:
        """The CUDA kernel chose the size by a count that it never computed, as `nonzero` does."""
        if target.layout is torch.strided:
            # On CUDA it lists each axis's indices together, which saves many a caller a copy.
            if self.name == "nonzero":
                return target.resize_(value.size()[::-1]).t_()
            return target.resize_(value.size())
        value = value.to(target.device)
        return target.resize_as_sparse_(value).copy_(value) if is_argument else value


def shapes(tensor: Any) -> list[Any]:
    return [part.size() for part in memory.parts(tensor)]
