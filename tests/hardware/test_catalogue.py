import pytest

# The check, the text of a line that is blamed, and the remedy.
KINDS = {
    "all-visible": ("stay_home", "jax.devices()", "show each process only its own device"),
    "checkpoint-load": ("stay_home", "torch.load(", "pass `map_location`"),
    "eager-kernels": ("max", "torch.ones(", "set it to LAZY"),
    "early-kernel": ("stay_home", "RawModule(", "select the device before"),
    "fragmentation": ("max", "embedding(tokens)", "expandable_segments"),
    "gather": ("balance", "replicas(states)", "a loss per replica"),
    "helper-thread": ("stay_home", "synchronize()", "in that thread too"),
    "import": ("max", "TWO = ", "an import opens the context"),
    "leak": ("growth", "predictions", "move it to the host"),
    "load-spike": ("max", "torch.load(", "beside the model"),
    "orphan": ("released", "torch.ones(", "end when its parent does"),
    "peer-test": ("stay_home", "scatter:", "test peer access once"),
    "preallocation": ("max", "jnp.exp(", "PREALLOCATE=false"),
    "small-leak": ("growth", "loss = ", "move it to the host"),
    "stack": ("growth", "stack_limit:", "lower it again"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_fault_fails_for_its_reason(project, kind):
    check, line, remedy = KINDS[kind]
    project.copy("cases")
    assert {path.name for path in project.root.glob("cases/catalogue/*")} == KINDS.keys()
    # Leaves room for the checks that run beside this one.
    project.env["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "0.1"
    project.edit(f"cases/catalogue/{kind}/faulty.yaml", "expect_failure:", "expect:")
    project.vramgate("run", f"catalogue/{kind}/faulty", "--update", "--json", "report.json", code=1)
    (finding,) = project.report()[0]["findings"]
    places = [cause["places"][0].split()[0].split(":") for cause in finding["causes"]]
    blamed = [(project.root / at[0]).read_text().splitlines()[int(at[1]) - 1] for at in places]
    assert finding["check"] == check and remedy in finding["help"]
    assert any(line in text for text in blamed)
