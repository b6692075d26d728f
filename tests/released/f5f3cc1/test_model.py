import functools
import subprocess
import sys

import pytest
import torch
import torch.autograd


@functools.cache
def table():
    return torch.Tensor(24)


@pytest.fixture(scope="module")
def weights():
    return torch.Tensor(200)


def test_attention():
    query = torch.Tensor(8)
    query @ torch.Tensor(16)


@pytest.mark.parametrize("mib", [1, 100])
def test_product(mib):
    torch.Tensor(mib) @ table()


def test_step(weights):
    torch.autograd.backward(weights)


def test_child():
    subprocess.run([sys.executable, "-c", "import torch; torch.Tensor(60)"], check=True)
