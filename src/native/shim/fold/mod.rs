//! Folding: shows a program several devices on one GPU.
//!
//! Where the runner's variables have been removed, these hooks behave as the plain ones do.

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
mod tuning;
mod virtual_memory;
