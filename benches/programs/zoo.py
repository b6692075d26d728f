"""zoo.py NAME [FILE]: a few steps of one kind of model. FILE gets a list of its allocations."""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import transformers as T
from torch import nn

PROGRAMS: dict[str, Callable[[], None]] = {}
LANGUAGE = {"vocab_size": 16000, "hidden_size": 512, "intermediate_size": 1536}
LANGUAGE |= {"num_hidden_layers": 4, "num_attention_heads": 8}


def program(function: Callable[[], None]) -> None:
    PROGRAMS[function.__name__] = function


def train(model: Any, loss: Callable[[Any], Any]) -> None:
    model = model.cuda().train()
    optimiser = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        value = loss(model)
        value.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        value.item()


def noise(*shape: int) -> Any:
    return torch.randn(shape, device="cuda")


def numbers(limit: int, *shape: int) -> Any:
    return torch.randint(3, limit, shape).cuda()


def classify(model: Any) -> None:
    train(model, lambda it: F.cross_entropy(it(noise(16, 3, 224, 224)).logits, numbers(9, 16) % 2))


def predict_text(model: Any) -> None:
    ids = numbers(16000, 8, 256)
    train(model, lambda it: it(ids, labels=ids).loss)


def generate(**how: Any) -> None:
    model = T.Qwen2ForCausalLM(T.Qwen2Config(**LANGUAGE, num_key_value_heads=2)).cuda().eval()
    model.generate(numbers(16000, 8, 128), min_new_tokens=48, max_new_tokens=48, **how)


def unet() -> Any:
    widths = [3, 64, 128, 256, 128, 64, 3]
    layers: list[Any] = []
    for index, width in enumerate(widths[1:]):
        resize = nn.MaxPool2d(2) if index < 3 else nn.Upsample(scale_factor=2, mode="bilinear")
        convolution = nn.Conv2d(widths[index], width, 3, padding=1)
        layers += [convolution, nn.GroupNorm(1, width), nn.SiLU(), resize]
    return nn.Sequential(*layers)


def perceptron(*widths: int) -> Any:
    pairs = zip(widths, widths[1:], strict=False)
    return nn.Sequential(*(it for pair in pairs for it in (nn.Linear(*pair), nn.GELU())))


@program
def convnext() -> None:
    classify(T.ConvNextForImageClassification(T.ConvNextConfig()))


@program
def swin() -> None:
    classify(T.SwinForImageClassification(T.SwinConfig()))


@program
def mobilenet() -> None:
    classify(T.MobileNetV2ForImageClassification(T.MobileNetV2Config()))


@program
def segformer() -> None:
    model = T.SegformerForSemanticSegmentation(T.SegformerConfig(num_labels=20))
    train(model, lambda it: it(noise(4, 3, 512, 512), labels=numbers(20, 4, 512, 512)).loss)


@program
def whisper() -> None:
    def loss(model: Any) -> Any:
        window = torch.hann_window(400, device="cuda")
        spectrum = torch.stft(noise(4, 480_000), 400, 160, window=window, return_complex=True)
        return model(spectrum[:, :80, :3000].abs().log1p(), labels=numbers(5000, 4, 64)).loss

    train(T.WhisperForConditionalGeneration(T.WhisperConfig()), loss)


@program
def wav2vec2() -> None:
    model = T.Wav2Vec2ForCTC(T.Wav2Vec2Config(num_hidden_layers=4, layerdrop=0.0))
    train(model, lambda it: it(noise(4, 80_000), labels=numbers(30, 4, 40)).loss)


@program
def diffusion_training() -> None:
    def loss(model: Any) -> Any:
        added, share = noise(32, 3, 128, 128), torch.rand(32, 1, 1, 1, device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            return F.mse_loss(model(noise(32, 3, 128, 128).lerp(added, share)), added)

    train(unet(), loss)


@program
def diffusion_sampling() -> None:
    model, image = unet().cuda().half().eval(), noise(16, 3, 256, 256).half()
    with torch.inference_mode():
        for level in torch.linspace(1, 0, 20, device="cuda"):
            image = image - 0.05 * model(image)
            if level > 0:
                image += 0.01 * torch.randn_like(image)


@program
def lstm() -> None:
    model = nn.ModuleList([nn.Embedding(16000, 512), nn.LSTM(512, 512, 2), nn.Linear(512, 16000)])
    ids = numbers(16000, 128, 32)
    train(model, lambda it: F.cross_entropy(it[2](it[1](it[0](ids))[0]).flatten(0, 1), ids.ravel()))


@program
def packed_gru() -> None:
    def loss(model: Any) -> Any:
        lengths = torch.arange(200, 72, -2)
        packed = nn.utils.rnn.pack_padded_sequence(noise(200, 64, 256), lengths)
        return nn.utils.rnn.pad_packed_sequence(model(packed)[0])[0].square().mean()

    train(nn.GRU(256, 512, 2, bidirectional=True, dropout=0.1), loss)


@program
def mamba() -> None:
    config = T.MambaConfig(vocab_size=16000, hidden_size=256, num_hidden_layers=2)
    predict_text(T.MambaForCausalLM(config))


@program
def message_passing() -> None:
    edges, features = numbers(50_000, 2, 400_000), noise(50_000, 128)

    def loss(layers: Any) -> Any:
        source, target = edges[:, edges[0] != edges[1]]
        nodes, states = int(edges.max()) + 1, features
        for layer in layers:
            states = layer(states.new_zeros(nodes, 128).index_add(0, target, states[source]))
        return states.square().mean()

    train(nn.ModuleList(perceptron(128, 256, 128) for _ in range(3)), loss)


@program
def sparse_graph() -> None:
    edges, features = numbers(50_000, 2, 200_000), noise(50_000, 256)
    adjacency = torch.sparse_coo_tensor(edges, noise(200_000), (50_000, 50_000)).coalesce()
    layers = nn.ModuleList(perceptron(256, 256) for _ in range(2))
    train(layers, lambda it: (adjacency @ it[1](adjacency @ it[0](features))).square().mean())


@program
def grouped_experts() -> None:
    experts = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 512}
    predict_text(T.Qwen3MoeForCausalLM(T.Qwen3MoeConfig(**LANGUAGE, **experts)).bfloat16())


@program
def routed_experts() -> None:
    def loss(model: Any) -> Any:
        tokens = noise(8192, 512)
        chosen = model[0](tokens).argmax(-1)
        return sum(it(tokens[chosen == at]).sum() for at, it in enumerate(model[1:]))

    train(nn.ModuleList([nn.Linear(512, 4), *(perceptron(512, 2048, 512) for _ in range(4))]), loss)


@program
def compiled_llama() -> None:
    config = T.LlamaConfig(**LANGUAGE | {"num_hidden_layers": 2}, use_cache=False)
    predict_text(torch.compile(T.LlamaForCausalLM(config).bfloat16()))


@program
def compiled_graphs() -> None:
    model = torch.compile(perceptron(1024, 4096, 1024), mode="reduce-overhead")
    train(model, lambda it: it(noise(8192, 1024)).square().mean())


@program
def nucleus_sampling() -> None:
    generate(do_sample=True, top_p=0.9, top_k=50, repetition_penalty=1.2)


@program
def beam_search() -> None:
    generate(do_sample=False, num_beams=4)


@program
def gaussian_process() -> None:
    points, targets = noise(4096, 16), noise(4096, 1)

    def loss(features: Any) -> Any:
        distances = torch.cdist(features(points), features(points))
        factor = torch.linalg.cholesky((-distances).exp() + torch.eye(4096, device="cuda"))
        return targets.T @ torch.cholesky_solve(targets, factor) + factor.diagonal().log().sum()

    train(perceptron(16, 64, 8), loss)


@program
def recommender() -> None:
    tables = [nn.EmbeddingBag(200_000, 64) for _ in range(4)]

    def loss(model: Any) -> Any:
        features = torch.cat([table(numbers(200_000, 8192, 20)) for table in model[1:]], 1)
        return F.binary_cross_entropy_with_logits(model[0](features), noise(8192, 1).sigmoid())

    train(nn.ModuleList([perceptron(256, 1024, 1), *tables]), loss)


def allocations() -> list[tuple[int, str]]:
    """The size of each request, and the innermost of PyTorch's kernels on its stack."""

    def kernel(event: Any) -> str:
        names = (re.match(r"(?:\S+ )?at::native::(\w+)", it["name"]) for it in event["frames"])
        helpers = ("empty", "new_", "resize", "structured", "zeros")
        return next((it[1] for it in names if it and not it[1].startswith(helpers)), "?")

    events = torch.cuda.memory._snapshot()["device_traces"][0]
    return [(it["size"], kernel(it)) for it in events if it["action"] == "alloc"]


if __name__ == "__main__" and sys.argv[1:]:
    torch.manual_seed(0)
    if sys.argv[2:]:
        torch.cuda.memory._record_memory_history(context="alloc", stacks="all")
    PROGRAMS[sys.argv[1]]()
    if sys.argv[2:]:
        Path(sys.argv[2]).write_text(json.dumps(allocations()))
elif __name__ == "__main__":
    print(*PROGRAMS)
