"""Loads a model of 1.5 GiB with `device_map="auto"`, and says where its parts went."""

import tempfile

import torch
from transformers import LlamaConfig, LlamaForCausalLM

config = LlamaConfig(
    vocab_size=256, hidden_size=2048, intermediate_size=5504, num_hidden_layers=8, use_cache=False
)
with torch.device("meta"):
    model = LlamaForCausalLM(config)
with tempfile.TemporaryDirectory() as folder:
    model.to_empty(device="cpu").save_pretrained(folder)
    model = LlamaForCausalLM.from_pretrained(folder, device_map="auto")
places = sorted({str(place) for place in model.hf_device_map.values()})
print("placed on", *places)
# Devices that were filled to the brim have no room for kernels.
if "cpu" not in places:
    with torch.no_grad():
        model(torch.ones(1, 8, dtype=torch.long, device=0))
