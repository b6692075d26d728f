//! A regression test suite and CI gate for GPU memory behaviour.
//!
//! Put scenarios under `cases/`, and give your crate a test that runs them:
//!
//! ```toml
//! [[test]]
//! name = "gpu"
//! harness = false
//! ```
//!
//! ```no_run
//! // tests/gpu.rs
//! fn main() {
//!     vramgate::harness()
//! }
//! ```
#![allow(clippy::needless_doctest_main)]
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

// The entry points, and the one pipeline behind them.
#[cfg(feature = "cli")]
mod cli;
#[cfg(fuzzing)]
pub mod fuzz;
mod harness;
mod mark;
mod options;
mod suite;

// 1. YAML to validated types.
mod scenario;

// 2. Processes on devices, to events. `shim/` and `sim/` are libraries that build.rs embeds.
mod interrupt;
mod recording;
mod rig;
mod run;
mod wire;
mod worker;

// 3. Events to figures.
mod ledger;

// 4. Figures to findings.
mod judge;
mod snapshot;
mod stack;

// 5. Findings to readers.
mod outcome;
mod report;
mod text;

/// The `vramgate` binary's `main`. Not part of the API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as __cli;
pub use harness::harness;
