"""The programs that gates are tried on, and the changes that are made to them."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from common import REPOSITORY

CASE = "cases/case.yaml"


@dataclass(frozen=True)
class Change:
    name: str
    # The files that differ from the baseline's.
    files: dict[str, str] = field(default_factory=dict)
    # For a fault, text from the line that takes the extra memory. It is model-labelled.
    culprit: str | None = None


@dataclass(frozen=True)
class Program:
    name: str
    files: dict[str, str]
    changes: list[Change]


def reruns(count: int) -> list[Change]:
    return [Change("rerun")] * count


CATALOGUE_CULPRITS = {
    "all-visible": "jax.devices()",
    "checkpoint-load": "torch.load(",
    "eager-kernels": "torch.ones(",
    "early-kernel": "RawModule(",
    "fragmentation": "embedding(tokens)",
    "gather": "replicas(states)",
    "helper-thread": "synchronize()",
    "import": "TWO = ",
    "leak": "predictions = ",
    "load-spike": "torch.load(",
    "orphan": "torch.ones(",
    "peer-test": "scatter:",
    "preallocation": "jnp.exp(",
    "small-leak": "loss = ",
    "stack": "stack_limit:",
}


def of_the_catalogue(folder: Path) -> Program:
    """The remedied case is the baseline, and the faulty one a change to it."""
    sources = [*folder.glob("*.py"), REPOSITORY / "cases/installed.py"]
    files = {str(path.relative_to(REPOSITORY)): path.read_text() for path in sources}
    files[CASE] = (folder / "remedied.yaml").read_text()
    faulty = (folder / "faulty.yaml").read_text().replace("expect_failure:", "expect:")
    fault = Change("faulty", {CASE: faulty}, CATALOGUE_CULPRITS[folder.name])
    return Program(folder.name, files, [*reruns(2), fault])


LOOP = (REPOSITORY / "benches/programs/llama.py").read_text()
LOOP_CASE = """processes:
  trainer:
    run: [python, llama.py]
    env: {VARYING_LENGTH: "%s"}
expect:
  - growth: {from: warm, to: done, of: live}
"""


def edit(name: str, replacements: dict[str, str], culprit: str | None = None) -> Change:
    text = LOOP
    for old, new in replacements.items():
        assert old in text, f"{name}: the loop has no {old!r}"
        text = text.replace(old, new)
    return Change(name, {"llama.py": text}, culprit)


def in_each_step(line: str) -> dict[str, str]:
    return {"    del result\n": f"    {line}\n    del result\n"}


def reseeded(seed: int) -> Change:
    return edit(f"seed {seed}", {"manual_seed(0)": f"manual_seed({seed})"})


NETWORK = "network = make_network()\n"
ZERO, BACKWARD = "    optimizer.zero_grad()\n", "    result.loss.backward()\n"
AVERAGE = "average = [weight.detach().float() for weight in network.parameters()]\n"
HARMLESS_EDITS = [
    edit("renamed and moved", {"learn_from": "one_update", "\nimport os": "\n\n\nimport os"}),
    edit("data loaded first", {NETWORK: "", "optimizer = ": NETWORK + "optimizer = "}),
    edit("gradients cleared later", {ZERO: "", BACKWARD: ZERO + BACKWARD}),
    edit("another learning rate", {"lr=3e-4": "lr=1e-3"}),
]
FAULTY_EDITS = [
    edit(
        "30 MiB kept once",
        in_each_step("if step == 20: table = torch.empty(30 << 18, device=0)"),
        "table = ",
    ),
    edit(
        "50 kB kept in each step",
        in_each_step("log.append(corpus.new_ones(6250))"),
        "corpus.new_ones(",
    ),
    edit(
        "logits kept",
        in_each_step("if step % 10 == 0: log.append(result.logits.detach())"),
        "result = network(",
    ),
    edit("averaged weights", {"log: list": AVERAGE + "log: list"}, "average = "),
    edit("no checkpointing", {"network.gradient_checkpointing_enable()": ""}, "result = network("),
    edit("float32", {"torch.bfloat16": "torch.float32"}, "optimizer.step()"),
]
FIXED = Program(
    "fixed length",
    {"llama.py": LOOP, CASE: LOOP_CASE % ""},
    [*reruns(4), *HARMLESS_EDITS, *FAULTY_EDITS],
)
VARYING = replace(
    FIXED,
    name="varying length",
    files={**FIXED.files, CASE: LOOP_CASE % "1"},
    changes=[*reruns(1), *map(reseeded, (1, 2, 3)), *FAULTY_EDITS],
)

# A peer's tolerances are chosen for each workload.
WORKLOADS = {
    "the catalogue": [
        of_the_catalogue(folder) for folder in sorted((REPOSITORY / "cases/catalogue").iterdir())
    ],
    "the loop": [FIXED],
    "the loop, with batches of varying length": [VARYING],
}
