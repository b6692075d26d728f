"""Features of PyTorch on several devices, one for each argument. All compare with the CPU."""

import copy
import os
import subprocess
import sys
import threading

import torch
from torch import nn
from torch.testing import assert_close

torch.backends.cudnn.allow_tf32 = False


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Linear(30, 30))


def work(device):
    """cuDNN, cuBLAS and a backward pass."""
    torch.cuda.set_device(device)
    model, batch = copy.deepcopy(MODEL).cuda(), BATCH.cuda()
    model(batch).square().mean().backward()
    reference = copy.deepcopy(MODEL)
    reference(BATCH).square().mean().backward()
    assert_close(model[0].weight.grad.cpu(), reference[0].weight.grad)


def one():
    work(torch.cuda.device_count() - 1)


def threads():
    workers = [threading.Thread(target=work, args=[device]) for device in (1, 2)]
    threading.excepthook = lambda error: (print(error), os._exit(1))
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]


def across():
    """Autograd, streams and events from one device to another."""
    on_cpu, split = network(), network()
    split[:2].to(1), split[2].to(2)
    on_cpu(BATCH).square().mean().backward()
    split[2](split[:2](BATCH.to(1)).to(2)).square().mean().backward()
    assert_close(split[0].weight.grad.cpu(), on_cpu[0].weight.grad)

    streams = [torch.cuda.Stream(device) for device in (1, 2)]
    with torch.cuda.stream(streams[0]):
        source = torch.zeros(1 << 20, device=1)
        torch.cuda._sleep(10**8)
        source += 7
        streams[1].wait_event(streams[0].record_event())
        with torch.cuda.stream(streams[1]):
            assert source.to(2, non_blocking=True).sum().item() == 7 << 20


def libraries():
    """Both devices are open before any kernel is loaded."""
    torch.cuda.set_device(2), torch.cuda.set_device(1)
    matrix = torch.rand(32, 32) + 32 * torch.eye(32)
    for device in (1, 2):
        torch.cuda.set_device(device)
        for function in (torch.fft.fft, torch.linalg.inv, lambda x: x.to_sparse() @ x):
            assert_close(function(matrix.to(device)).cpu(), function(matrix), rtol=1e-4, atol=1e-4)
        halves = torch.ones(2048, 2048, device=device).bfloat16()
        assert (halves @ halves)[0, 0].item() == 2048
        queries = BATCH.to(device).half()
        attend = nn.functional.scaled_dot_product_attention
        assert_close(attend(*[queries] * 3).cpu(), attend(*[BATCH] * 3).half(), atol=1e-2, rtol=0)
        assert torch.from_dlpack(matrix.to(device)).device.index == device


def compiled():
    def function(numbers):
        return (numbers.sin() + 1).sum(-1)

    for device in (1, 2):
        torch.cuda.set_device(device)
        assert_close(torch.compile(function)(BATCH.cuda()).cpu(), function(BATCH))


def graph():
    torch.cuda.set_device(2)
    numbers, recorded = BATCH.cuda(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(recorded):
        doubled = numbers * 2
    recorded.replay()
    assert_close(doubled.cpu(), BATCH * 2)


def profiled():
    torch.cuda.set_device(2)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work(2)
    assert any("gemm" in event.key.lower() for event in profile.key_averages())


def described():
    """Looking at the devices opens none."""
    assert torch.cuda.device_count() == 4
    assert len({str(torch.cuda.get_device_properties(device).uuid) for device in range(4)}) == 4
    assert not torch.cuda.can_device_access_peer(0, 1)
    assert subprocess.check_output(["nvidia-smi", "-L"]).count(b"GPU-") == 1


def spawned_rank(rank, backend, own_variable):
    if own_variable:
        os.environ["CUDA_VISIBLE_DEVICES"] = str(rank + 1)
    torch.cuda.set_device(0 if own_variable else rank + 1)
    address = f"tcp://127.0.0.1:{os.environ['VRAMGATE_PORT']}"
    torch.distributed.init_process_group(backend, address, rank=rank, world_size=2)
    total = torch.tensor([rank + 1.0]).cuda()
    torch.distributed.all_reduce(total)
    assert total.item() == 3
    torch.distributed.destroy_process_group()


def spawn_nccl():
    torch.multiprocessing.spawn(spawned_rank, ("nccl", False), nprocs=2)


def spawn_nccl_visible():
    torch.multiprocessing.spawn(spawned_rank, ("nccl", True), nprocs=2)


def spawn_gloo_visible():
    torch.multiprocessing.spawn(spawned_rank, ("gloo", True), nprocs=2)


def spawn_gloo():
    torch.multiprocessing.spawn(spawned_rank, ("gloo", False), nprocs=2)


def ready():
    print("ready", os.getpid(), flush=True)
    sys.stdin.read()


MODEL, BATCH = network(), torch.rand(4, 3, 32, 32)
if __name__ == "__main__":
    for feature in sys.argv[1:]:
        globals()[feature]()
