//! The shim: a library preloaded into every process of a scenario.
//!
//! It sees the driver calls that change memory and pauses around each, so that the runner can read
//! NVML. A *hook* is an exported function that has the name of one of NVIDIA's.
//!
//! There are three layers, and each imports only from those before it. build.rs compiles the first
//! two alone with `--cfg plain`, for the `real` and `sim` rigs, and all three for `folded`. A hook
//! that folding replaces is exported only by the plain build.

#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc)]

#[allow(dead_code, reason = "the runner's half is unused here")]
#[path = "../wire/mod.rs"]
mod wire;

#[cfg_attr(plain, allow(dead_code, reason = "only folding calls some of it"))]
mod plumbing;

#[cfg_attr(plain, allow(dead_code, reason = "only folding calls some of it"))]
mod observe;

#[cfg(not(plain))]
mod fold;
