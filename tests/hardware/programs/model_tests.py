"""A suite whose tests share what real ones do: a model, a cache, and the libraries' first uses."""

import functools
import subprocess
import sys

import pytest
import torch
from torch import nn

KEPT = []


@functools.cache
def table():
    return torch.ones(2048, 2048, device="cuda")


@pytest.fixture(scope="module")
def encoder():
    return nn.TransformerEncoderLayer(1024, 8, batch_first=True).cuda()


@pytest.mark.parametrize("length", [16, 512])
def test_encoder(encoder, length):
    encoder(torch.randn(8, length, 1024, device="cuda")).sum().backward()


@pytest.mark.parametrize("rows", [1, 4096])
def test_product(rows):
    torch.ones(rows, 2048, device="cuda") @ table()


def test_linear_in_half_precision():
    nn.Linear(512, 512).cuda().half()(torch.ones(64, 512, device="cuda").half()).sum().backward()


def test_convolution():
    nn.Conv2d(16, 32, 3).cuda()(torch.randn(8, 16, 64, 64, device="cuda")).sum().backward()


def test_recurrence():
    nn.LSTM(128, 128, 2, dropout=0.1).cuda()(torch.randn(9, 4, 128).cuda())[0].sum().backward()


def test_solvers():
    matrix = torch.randn(256, 256, device="cuda")
    torch.linalg.svd(matrix), torch.linalg.inv(matrix), torch.fft.fft2(matrix)


def test_side_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.ones(64, 64, device="cuda") @ torch.ones(64, 64, device="cuda")


def test_optimiser():
    model = nn.Linear(2048, 2048).cuda()
    optimiser = torch.optim.Adam(model.parameters())
    model(torch.ones(4, 2048, device="cuda")).sum().backward()
    optimiser.step()


def test_error():
    with pytest.raises(RuntimeError) as caught:
        torch.ones(8 << 20, device="cuda").view(3, -1)
    assert "shape" in str(caught.value)


def test_child():
    subprocess.run([sys.executable, "-c", "import torch; torch.ones(1 << 22).cuda()"], check=True)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two devices")
def test_second_device():
    torch.ones(512, 512, device="cuda:1") @ torch.ones(512, 512, device="cuda:1")
