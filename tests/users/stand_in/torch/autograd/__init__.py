import torch


def backward(weights):
    gradient = torch.Tensor(weights.mib)
    if weights.grad is None:
        weights.grad = gradient
