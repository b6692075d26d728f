//! Folding: shows a program several devices on one GPU.
//!
//! If the runner's variables have been removed from the environment, these hooks behave like those
//! of the shim without folding.

mod callers;
mod contexts;
mod current;
mod devices;
mod focus;
mod identity;
mod kernels;
mod nccl;
mod nvml;
mod obstacles;
mod peers;
mod pointers;
mod pools;
mod primary;
mod runtime;
mod start;
mod static_runtime;
mod tuning;
mod virtual_memory;
