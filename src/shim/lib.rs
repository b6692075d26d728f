//! The shim: a library preloaded into every process of a scenario.
//!
//! It sees the driver calls that change memory and pauses around each, so that the runner can read
//! NVML. On the `folded` rig it also presents one GPU as several. It measures nothing itself.
//!
//! A hook is any exported function that has the name of one of NVIDIA's: `lookup` finds it by that.

#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc)]
#![cfg_attr(plain, allow(dead_code))]

mod callers;
mod contexts;
mod devices;
mod driver;
mod focus;
#[cfg(not(plain))]
mod fold;
mod loader;
mod lookup;
mod memory;
mod modules;
mod obstacles;
mod pools;
mod primary;
mod process;
mod refusals;
mod runner;
mod stack;
mod turn;
mod virtual_memory;
#[allow(dead_code, reason = "the runner's half is unused here")]
#[path = "../wire/mod.rs"]
mod wire;
