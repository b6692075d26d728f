"""Runs PyTorch's own samples of its operators on the simulator, and holds each result to the CPU's.

    vramgate watch --rig sim -- python benches/programs/operator_values.py [NAME...]

A result that is marked uncomputed is no fault. One that claims to be true and is not, is.
"""

import collections
import itertools
import sys
import warnings
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

SAMPLES = 4
# Their results are arbitrary, or random without saying so.
ARBITRARY: tuple[str, ...] = (
    "empty",
    "rand",
    "dropout",
    "resize",
    "as_strided",
    "normal",
    "bernoulli",
    "rrelu",
)
ARBITRARY += (
    "multinomial",
    "uniform",
    "cauchy",
    "exponential",
    "geometric",
    "fractional",
    "attention",
)


def results(operator: Any, arguments: Any) -> list[Any]:
    first, rest, keywords = arguments
    found = [it for it in tree_leaves(operator(first, *rest, **keywords)) if torch.is_tensor(it)]
    leaves = [it for it in tree_leaves(arguments) if torch.is_tensor(it) and it.requires_grad]
    outputs = [it.abs().sum() for it in found if it.requires_grad and it.layout is torch.strided]
    if outputs:
        found += [
            it for it in torch.autograd.grad(outputs, leaves, allow_unused=True) if it is not None
        ]
    return [it.detach() for it in found]


def judge(operator: Any, sample: Any) -> str:
    from vramgate_values import memory

    def moved(tensor: Any) -> Any:
        return tensor.detach().cpu().clone().requires_grad_(tensor.requires_grad)

    arguments = (sample.input, sample.args, sample.kwargs)
    keywords = {**sample.kwargs, "device": "cpu"} if "device" in sample.kwargs else sample.kwargs
    try:
        expected = results(operator, tree_map_only(torch.Tensor, moved, (*arguments[:2], keywords)))
    except Exception:
        return "no CPU kernel"
    try:
        found = results(operator, arguments)
        parts = [part for it in found if it.is_cuda for part in memory.parts(it)]
        if not all(map(memory.is_true, parts)):
            return "uncomputed"
        close = {"rtol": 1e-2, "atol": 1e-3, "equal_nan": True, "check_device": False}
        torch.testing.assert_close(found, expected, **close)
    except AssertionError:
        return "WRONG"
    except Exception as error:
        return f"FAILED: {str(error)[:100]!r}"
    return "true"


def main() -> None:
    warnings.simplefilter("ignore")
    torch.cuda.init()
    counts: collections.Counter[str] = collections.Counter()
    for operator in op_db:
        is_wanted = operator.name in sys.argv if sys.argv[1:] else "jiterator" not in operator.name
        if not is_wanted or any(word in operator.name for word in ARBITRARY):
            continue
        types = [it for it in (torch.float32, torch.int64) if operator.supports_dtype(it, "cuda")]
        for dtype in types[:1]:
            has_gradient = dtype.is_floating_point and operator.supports_autograd
            samples = operator.sample_inputs("cuda", dtype, requires_grad=has_gradient)
            try:
                verdicts = {judge(operator, it) for it in itertools.islice(samples, SAMPLES)}
            except Exception as error:
                verdicts = {f"FAILED to make samples: {str(error)[:100]!r}"}
            worst = min(verdicts - {"true"}, default="true")
            counts[worst.split(":")[0]] += 1
            if worst != "true":
                print(operator.name, operator.variant_test_name, worst, flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
