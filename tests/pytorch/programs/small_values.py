"""Each function gives the same on the simulated GPU as on the CPU."""

import importlib.util
import threading

import torch
import torch.nn.functional as F
from torch import nn

CHECKS = []
check = CHECKS.append


def some(device, *shape):
    return torch.randn(shape).to(device)


def with_gradients(module, *inputs):
    module.to(inputs[0].device)
    result = module(*inputs)
    result = result[0] if isinstance(result, tuple) else result
    result.square().sum().backward()
    return result, [it.grad for it in module.parameters()], list(module.buffers())


@check
def arithmetic(device):
    x = torch.arange(12, device=device)
    return (
        x + 1,
        x * 2.5,
        x % 5,
        2 - x.sum(),
        (x.half() * 1e-3).double(),
        2.0**x,
        x.float().cumsum(0),
    )


@check
def slices_and_copies(device):
    x = torch.empty(4, 6, device=device)
    for column in range(6):
        x[:, column] = column
    x[1:, ::2].add_(x[:3, 1::2])
    return x, x.T.contiguous(), torch.cat([x, x.flip(0)]), torch.add(x, 1, out=x.new_empty(0))


@check
def sizes_from_values(device):
    x = torch.tensor([3, 0, 3, 1, 0, 7], device=device)
    counted = x.unique(return_counts=True), x.bincount(), x.repeat_interleave(x), F.one_hot(x)
    return x.nonzero(), x[x > 0], counted, x.view(3, 2).unique(dim=0), x.unique_consecutive()


@check
def deterministic_mode(device):
    torch.use_deterministic_algorithms(True)
    different = torch.tensor([3, 0, 3], device=device).unique()
    torch.use_deterministic_algorithms(False)
    return different


@check
def an_extensions_operators(device):
    if not importlib.util.find_spec("torchvision"):
        return []
    from torchvision import ops

    boxes = torch.tensor([[0.0, 0, 5, 5], [0, 0, 5, 6], [9, 9, 12, 12]], device=device)
    kept = ops.nms(boxes, torch.tensor([0.9, 0.8, 0.7], device=device), 0.5)
    return kept, ops.roi_align(some(device, 1, 2, 16, 16), [boxes], 2)


@check
def a_mask_picks_from_a_large_tensor(device):
    mask = torch.arange(100_000, device=device) % 3 == 0
    return torch.ones(100_000, 64, device=device)[mask].shape


@check
def part_of_a_large_buffer(device):
    buffer = torch.zeros(1 << 24, device=device)
    buffer[5:9] = some(device, 4)
    return buffer[5:9] * 2


@check
def vision(device):
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 3, groups=4)]
    layers += [nn.ConvTranspose2d(4, 2, 2), nn.MaxPool2d(2)]
    return with_gradients(nn.Sequential(*layers), some(device, 2, 3, 12, 12))


@check
def attention(device):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    mask = nn.Transformer.generate_square_subsequent_mask(8).to(device)
    return with_gradients(layer, some(device, 2, 8, 16), mask)


@check
def recurrent(device):
    networks = nn.LSTM(4, 6, 2, bidirectional=True, proj_size=3), nn.GRU(4, 6, bias=False)
    cells = nn.LSTMCell(4, 6), nn.GRUCell(4, 6)
    results = [with_gradients(it, some(device, 5, 2, 4)) for it in networks]
    return results, [with_gradients(it, some(device, 2, 4)) for it in cells]


@check
def optimisers(device):
    weights = [some(device, 3).requires_grad_() for _ in range(2)]
    for weight, how in zip(weights, ["foreach", "fused"], strict=True):
        weight.square().sum().backward()
        torch.optim.AdamW([weight], **{how: True}).step()
    return weights


@check
def linear_algebra(device):
    x = some(device, 4, 4)
    square = x @ x.T + torch.eye(4, device=device)
    return torch.linalg.cholesky(square), square.inverse(), torch.fft.rfft(x), square.logdet()


@check
def sparse(device):
    indices = torch.tensor([[0, 2, 0, 1], [1, 0, 1, 2]], device=device)
    matrix = torch.sparse_coo_tensor(indices, some(device, 4), (3, 3)).coalesce()
    rows = matrix.to_sparse_csr()
    products = rows @ some(device, 3, 2), (matrix @ matrix).to_dense(), (rows + rows).to_dense()
    products += (some(device, 5, 4).to_sparse_csr().crow_indices(), (rows @ rows).to_dense())
    return matrix.values(), matrix @ some(device, 3, 2), products


@check
def an_operator_may_read_what_it_writes(device):
    x = some(device, 3, 5)
    return torch.linalg.lu(x), x.add_(x)


@check
def errors_keep_their_types(device):
    x = torch.ones(2, 2, device=device)
    failing = [lambda: x.sum(5), lambda: torch.linalg.cholesky(-x), lambda: x.cumsum(0) @ x[:1]]
    kinds = []
    for call in failing:
        try:
            call()
        except Exception as error:
            kinds.append([isinstance(error, it) for it in (IndexError, torch.linalg.LinAlgError)])
    return kinds


@check
def modes_and_threads(device):
    results = []
    worker = threading.Thread(target=lambda: results.append(torch.ones(3, device=device).sum()))
    worker.start()
    worker.join()
    with torch.device(device), torch.inference_mode():
        results.append(torch.arange(4.0).exp())
    return results, torch.vmap(torch.func.grad(torch.sin))(some(device, 3))


@check
def the_cpus_random_numbers_are_undisturbed(device):
    if device == "cuda":
        F.dropout(torch.randn(9, device=device))
        torch.randperm(9, device=device)
    return torch.rand(3)


@check
def random_numbers_repeat_with_their_seed(device):
    draws = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append([torch.rand(5, device=device).tolist() for _ in range(2)])
    return draws[0] == draws[1], draws[0] == draws[2], draws[0][0] == draws[0][1]


for function in CHECKS:
    both = []
    for device in ("cuda", "cpu"):
        torch.manual_seed(0)
        both.append(
            torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, function(device))
        )
    torch.testing.assert_close(*both, rtol=1e-3, atol=1e-3, msg=f"{function.__name__}: {{}}".format)
