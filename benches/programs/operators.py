"""A pytest suite with a test for each of PyTorch's operators, on PyTorch's own sample inputs."""

import itertools
import os
from typing import Any

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

DEVICE = os.environ.get("DEVICE", "cuda")
SAMPLES = 5
# These compile a kernel at their first call, which takes longer than all the rest together.
COMPILED = ("special.", "jiterator_")
# On a GPU the first has no kernel, and the second's samples mix two precisions.
FAILING = ("sparse.mm.reduce", "_softmax_backward_data")
OPERATORS = {
    operator.full_name: operator
    for operator in op_db
    if operator.supports_dtype(torch.float32, DEVICE)
    and not operator.full_name.startswith(COMPILED + FAILING)
}


def differentiable(result: Any) -> list[Any]:
    results = result if isinstance(result, (tuple, list)) else [result]
    tensors = [r for r in results if torch.is_tensor(r) and r.layout == torch.strided]
    return [tensor for tensor in tensors if tensor.requires_grad and not tensor.is_complex()]


@pytest.mark.parametrize("name", OPERATORS)
def test_operator(name: str) -> None:
    operator = OPERATORS[name]
    has_gradient = torch.float32 in operator.supported_backward_dtypes(DEVICE)
    samples = operator.sample_inputs(DEVICE, torch.float32, requires_grad=has_gradient)
    for sample in itertools.islice(samples, SAMPLES):
        if results := differentiable(operator(sample.input, *sample.args, **sample.kwargs)):
            torch.stack([result.sum() for result in results]).sum().backward()
