//! The hooks on the driver's functions, a file for each kind of memory.

pub mod contexts;
mod memory;
pub mod pools;
pub mod primary;
pub mod start;
pub mod virtual_memory;
