//! Code that runs inside a scenario's processes, and so uses std alone.
//!
//! build.rs compiles `shim/` and `sim/` into libraries of their own. Only `wire/`, the protocol
//! between the shim and the runner, is part of this crate too.

pub mod wire;
