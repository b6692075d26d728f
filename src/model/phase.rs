//! What a library was doing for the user's line. It tells apart the memory of a line that does
//! everything, such as `trainer.train()`.

use super::{Frame, Landmark};

const fn at(file: &'static str, function: Option<&'static str>) -> Landmark {
    Landmark { file, function }
}

pub const BACKWARD: &str = "backward";

/// The first that a stack passes through counts: a backward pass may run forward passes again.
const PHASES: [(&str, &[Landmark]); 4] = [
    (
        BACKWARD,
        &[
            at("/torch/autograd/__init__.py", None),
            at("/torch/autograd/graph.py", Some("_engine_run_backward")),
        ],
    ),
    ("optimiser", &[at("/torch/optim/", None)]),
    (
        "forward",
        &[at("/torch/nn/modules/module.py", Some("_call_impl"))],
    ),
    (
        "model",
        &[
            at("/torch/nn/modules/module.py", Some("_apply")),
            at("/torch/nn/modules/", Some("__init__")),
            at("/modeling_utils.py", Some("from_pretrained")),
        ],
    ),
];

/// The same for libtorch, by the start of a function's name.
const NATIVE_PHASES: [(&str, &str); 3] = [
    (BACKWARD, "torch::autograd::Engine::"),
    ("optimiser", "torch::optim::"),
    ("model", "torch::nn::Module::to"),
];

/// `callees` are the frames below the user's line, innermost first. Where they show no known
/// phase, this names the innermost Python function among them. Empty if there is none.
pub fn of(callees: &[Frame]) -> String {
    let passes = |landmark: &Landmark| callees.iter().any(|frame| landmark.matches(frame));
    let in_python = PHASES
        .iter()
        .find(|(_, landmarks)| landmarks.iter().any(passes))
        .map(|(name, _)| *name);
    let calls = |start: &str| {
        callees
            .iter()
            .any(|frame| frame.function().starts_with(start))
    };
    let in_libtorch = || {
        NATIVE_PHASES
            .iter()
            .find(|(_, start)| calls(start))
            .map(|(name, _)| *name)
    };
    // Names like `<listcomp>` come and go with Python's version, and those like `__call__` say nothing.
    let is_library_function = |frame: &&Frame| {
        frame.file().ends_with(".py")
            && !frame.is_generated()
            && !frame.function().starts_with('<')
            && !frame.function().starts_with("__")
    };
    let innermost = || {
        callees
            .iter()
            .find(is_library_function)
            .map(Frame::function)
    };
    in_python
        .or_else(in_libtorch)
        .or_else(innermost)
        .unwrap_or_default()
        .to_owned()
}
