"""How the CPU computes the operators that only CUDA has. Arguments have the operator's own names.

A result that is `None` or missing stays uncomputed.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

aten = torch.ops.aten
Function = Callable[..., Any]
SUBSTITUTES: dict[str, Function] = {}


def substitute(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        SUBSTITUTES.update(dict.fromkeys(names, function))
        return function

    return register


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


def gradients(function: Callable[..., Any], inputs: list[Any], incoming: list[Any]) -> list[Any]:
    """Autograd is turned off on the thread that runs a kernel, and not on a new one."""

    def differentiate() -> list[Any]:
        leaves = [it if it is None else it.clone().requires_grad_() for it in inputs]
        pairs = zip(function(*leaves), incoming)  # noqa: B905
        sum((result * by).sum() for result, by in pairs if by is not None).backward()  # type: ignore[union-attr]
        return [it if it is None else it.grad for it in leaves]

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(differentiate).result()


ATTENTIONS = [f"_scaled_dot_product_{it}_attention" for it in ("flash", "efficient", "cudnn")]


@substitute(*ATTENTIONS)
def attention(query: Any, key: Any, value: Any, attn_bias: Any = None, **options: Any) -> Any:
    if options.get("dropout_p"):
        raise NotImplementedError
    key, value = (it.repeat_interleave(query.size(1) // it.size(1), 1) for it in (key, value))
    scores = query.float() @ key.float().mT * (options.get("scale") or query.size(-1) ** -0.5)
    scores = scores if attn_bias is None else scores + attn_bias
    if options.get("is_causal"):
        scores = scores + torch.full_like(scores, -torch.inf).triu(1)
    return [scores.softmax(-1).nan_to_num() @ value.float()]


@substitute(*(f"{name}_backward" for name in ATTENTIONS))
def attention_backward(**options: Any) -> Any:
    inputs = [options.pop(name, None) for name in ("query", "key", "value", "attn_bias")]
    incoming = options.get("grad_out", options.get("grad_out_"))
    return gradients(lambda *tensors: attention(*tensors, **options), inputs, [incoming])


@substitute("_cudnn_rnn")
def recurrent(input: Any, hx: Any, cx: Any, weight: Any, **options: Any) -> Any:
    if options["dropout"] and options["train"]:
        raise NotImplementedError
    network = [aten.rnn_relu, aten.rnn_tanh, aten.lstm, aten.gru][options["mode"]]
    state, has_biases = hx if cx is None else [hx, cx], options["weight_stride0"] >= 4
    common = state, list(weight), has_biases, options["num_layers"], 0.0, True
    if sizes := options["batch_sizes"]:
        return network.data(input, torch.tensor(sizes), *common, options["bidirectional"])
    return network.input(input, *common, options["bidirectional"], options["batch_first"])


@substitute("_cudnn_rnn_backward")
def recurrent_backward(input: Any, hx: Any, cx: Any, weight: Any, **options: Any) -> Any:
    def forward(input: Any, hx: Any, cx: Any, *weight: Any) -> Any:
        return recurrent(input, hx, cx, weight, **options)

    incoming = [options[f"grad_{name}"] for name in ("output", "hy", "cy")]
    found = gradients(forward, [input, hx, cx, *weight], incoming)
    return [*found[:3], found[3:]]


def with_bias(gates: Any, bias: Any) -> Any:
    return gates if bias is None else gates + bias


@substitute("_thnn_fused_lstm_cell")
def lstm_cell(
    input_gates: Any, hidden_gates: Any, cx: Any, input_bias: Any = None, hidden_bias: Any = None
) -> Any:
    gates = with_bias(input_gates, input_bias) + with_bias(hidden_gates, hidden_bias)
    entry, forget, candidate, output = gates.chunk(4, 1)
    cy = forget.sigmoid() * cx + entry.sigmoid() * candidate.tanh()
    # The third result is only handed to the backward kernel, so we choose what is in it.
    return output.sigmoid() * cy.tanh(), cy, gates


@substitute("_thnn_fused_lstm_cell_backward_impl")
def lstm_cell_backward(grad_hy: Any, grad_cy: Any, cx: Any, workspace: Any, **_: Any) -> Any:
    incoming = [grad_hy, grad_cy]
    by_gates, by_cx = gradients(lambda it, cx: lstm_cell(it, 0, cx), [workspace, cx], incoming)
    return by_gates, by_cx, by_gates.sum(0)


def gru_step(workspace: Any) -> list[Any]:
    reset, update, from_input, from_state, hx = workspace.chunk(5, 1)
    return [(from_input + reset.sigmoid() * from_state).tanh().lerp(hx, update.sigmoid())]


@substitute("_thnn_fused_gru_cell")
def gru_cell(
    input_gates: Any, hidden_gates: Any, hx: Any, input_bias: Any = None, hidden_bias: Any = None
) -> Any:
    given = with_bias(input_gates, input_bias).chunk(3, 1)
    kept = with_bias(hidden_gates, hidden_bias).chunk(3, 1)
    workspace = torch.cat([given[0] + kept[0], given[1] + kept[1], given[2], kept[2], hx], 1)
    return *gru_step(workspace), workspace


@substitute("_thnn_fused_gru_cell_backward")
def gru_cell_backward(grad_hy: Any, workspace: Any, **_: Any) -> Any:
    [by_workspace] = gradients(gru_step, [workspace], [grad_hy])
    *shared, from_input, from_state, by_hx = by_workspace.chunk(5, 1)
    by_given, by_kept = (torch.cat([*shared, it], 1) for it in (from_input, from_state))
    return by_given, by_kept, by_hx, by_given.sum(0), by_kept.sum(0)


@substitute("log_sigmoid_backward")
def log_sigmoid_backward(grad_output: Any, self: Any, **rest: Any) -> Any:
    result = grad_output * torch.sigmoid(-self)
    return rest["grad_input"].copy_(result) if "grad_input" in rest else result


@substitute("_fused_rms_norm_backward")
def rms_norm_backward(grad_out: Any, input: Any, rstd: Any, weight: Any, **rest: Any) -> Any:
    axes, normal = list(range(-len(rest["normalized_shape"]), 0)), input * rstd
    by_normal = grad_out if weight is None else grad_out * weight
    by_input = (by_normal - normal * (by_normal * normal).mean(axes, keepdim=True)) * rstd
    return by_input, (grad_out * normal).sum_to_size(rest["normalized_shape"])


@substitute("cudnn_grid_sampler")
def grid_sampler(self: Any, grid: Any) -> Any:
    return aten.grid_sampler_2d(self, grid, 0, 0, True)


@substitute("cudnn_grid_sampler_backward")
def grid_sampler_backward(self: Any, grid: Any, grad_output: Any) -> Any:
    return aten.grid_sampler_2d_backward(grad_output, self, grid, 0, 0, True, [True, True])


@substitute("histc")
def histogram(self: Any, bins: int = 100, min: Any = 0, max: Any = 0, **out: Any) -> Any:
    return into(out, aten.histc(self.double(), bins, min, max).to(self.dtype))


# What only a forward kernel's own backward kernel reads, and the substitutes do not.
UNREAD = {"logsumexp", "philox_seed", "philox_offset", "reserveSpace", "reserve", "dropout_state"}
