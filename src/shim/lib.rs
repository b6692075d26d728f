//! The shim: a library preloaded into every process of a scenario.
//!
//! It sees the driver calls that change memory and pauses around each, so that the runner can read
//! NVML. On the `folded` rig it also presents one GPU as several. It measures nothing itself.
//!
//! A hook is any exported function that has a driver function's name: `lookup` finds it by that.

#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc)]

mod contexts;
mod devices;
mod driver;
mod focus;
mod loader;
mod lookup;
mod memory;
mod pools;
mod primary;
mod process;
mod runner;
mod runtime;
mod stack;
mod turn;
mod virtual_memory;
#[allow(dead_code, reason = "the runner's half is unused here")]
#[path = "../wire.rs"]
mod wire;
