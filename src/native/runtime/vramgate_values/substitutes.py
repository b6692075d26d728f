"""How the CPU computes the operators that only CUDA has. Arguments have the operator's own names.

A result that is `None` or missing stays uncomputed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

aten = torch.ops.aten
SUBSTITUTES: dict[str, Callable[..., Any]] = {}


def substitute(*names: str) -> Callable[[Callable[..., Any]], None]:
    return lambda function: SUBSTITUTES.update(dict.fromkeys(names, function))


@substitute("native_dropout")
def dropout(input: Any, p: float, train: bool | None, generator: Any) -> Any:
    p = 0 if train is False else p
    kept = torch.rand(input.shape, generator=generator, device="cpu") >= p
    return input * kept * (1 / (1 - p) if p < 1 else 0), kept


@substitute("_softmax")
def softmax(self: Any, dim: int, half_to_float: bool, **out: Any) -> Any:
    return into(out, aten._softmax(self.float() if half_to_float else self, dim, False))


@substitute("_log_softmax")
def log_softmax(self: Any, dim: int, half_to_float: bool, **out: Any) -> Any:
    return into(out, aten._log_softmax(self.float() if half_to_float else self, dim, False))


def into(out: dict[str, Any], result: Any) -> Any:
    return out["out"].resize_as_(result).copy_(result) if "out" in out else result


@substitute("cudnn_convolution", "cudnn_convolution_transpose")
def convolution(
    self: Any, weight: Any, padding: Any, stride: Any, dilation: Any, groups: int, **rest: Any
) -> Any:
    is_transposed, extra = "output_padding" in rest, rest.get("output_padding", [0] * len(stride))
    shape = (stride, padding, dilation, is_transposed, extra, groups)
    return into(rest, aten.convolution(self, weight, None, *shape))


@substitute("_conv_depthwise2d", "conv_depthwise3d")
def depthwise(
    self: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, **rest: Any
) -> Any:
    shape = (stride, padding, dilation, False, [0] * len(stride), self.size(1))
    return into(rest, aten.convolution(self, weight, bias, *shape))


@substitute("cudnn_batch_norm")
def batch_norm(exponential_average_factor: float, epsilon: float, **rest: Any) -> Any:
    return aten.native_batch_norm(momentum=exponential_average_factor, eps=epsilon, **rest)


@substitute("cudnn_batch_norm_backward")
def batch_norm_backward(
    grad_output: Any, save_var: Any, epsilon: float, reserveSpace: Any, **rest: Any
) -> Any:
    return aten.native_batch_norm_backward(
        grad_output, save_invstd=save_var, train=True, eps=epsilon, output_mask=[True] * 3, **rest
    )


def attention_weights(query: Any, key: Any, options: dict[str, Any]) -> tuple[Any, float]:
    if options.get("dropout_p") or options.get("cum_seq_q") is not None:
        raise NotImplementedError
    scale = options.get("scale") or query.size(-1) ** -0.5
    scores = query.float() @ for_each_head(key, query).mT * scale
    if options.get("attn_bias") is not None:
        scores = scores + options["attn_bias"]
    if options.get("is_causal"):
        scores = scores + torch.full_like(scores, -torch.inf).triu(1)
    return scores.softmax(-1).nan_to_num(), scale


def for_each_head(shared: Any, query: Any) -> Any:
    return shared.float().repeat_interleave(query.size(1) // shared.size(1), 1)


ATTENTIONS = [f"_scaled_dot_product_{it}_attention" for it in ("flash", "efficient", "cudnn")]


@substitute(*ATTENTIONS)
def attention(query: Any, key: Any, value: Any, **options: Any) -> Any:
    return [attention_weights(query, key, options)[0] @ for_each_head(value, query)]


@substitute(*(f"{name}_backward" for name in ATTENTIONS))
def attention_backward(query: Any, key: Any, value: Any, **options: Any) -> Any:
    weights, scale = attention_weights(query, key, options)
    incoming = options.get("grad_out", options.get("grad_out_")).float()
    by_weight = incoming @ for_each_head(value, query).mT
    by_score = weights * (by_weight - (by_weight * weights).sum(-1, keepdim=True))
    by_key, by_value = by_score.mT @ query.float() * scale, weights.mT @ incoming
    shared = [it.unflatten(1, (key.size(1), -1)).sum(2) for it in (by_key, by_value)]
    return [by_score @ for_each_head(key, query) * scale, *shared, by_score]


# What only a forward kernel's own backward kernel reads, and the substitutes do not.
UNREAD = {"logsumexp", "philox_seed", "philox_offset", "reserveSpace", "rng_state", "unused"}
