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

#[cfg(feature = "cli")]
mod cli;
#[cfg(fuzzing)]
pub mod fuzz;
mod harness;
mod interrupt;
mod judge;
mod ledger;
mod mark;
mod options;
mod outcome;
mod recording;
mod report;
mod rig;
mod run;
mod scenario;
mod snapshot;
mod stack;
mod suite;
mod text;
mod wire;
mod worker;

/// The `vramgate` binary's `main`. Not part of the API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as __cli;
pub use harness::harness;
