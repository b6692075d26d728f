"""Resumes a model of 128 MiB from a checkpoint, and then gives the spare memory back."""

import io
import sys

import torch

model = torch.nn.Linear(8192, 4096, bias=False, device="cuda")
saved = io.BytesIO()
torch.save({"weight": torch.ones(4096, 8192)}, saved)
saved.seek(0)

checkpoint = torch.load(saved, map_location="cuda" if sys.argv[1] == "faulty" else "cpu")
model.load_state_dict(checkpoint)
del checkpoint
torch.cuda.empty_cache()

assert model.weight.min().item() == 1
