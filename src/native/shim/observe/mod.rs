//! What the shim observes: devices, contexts, memory and pools. It knows nothing of folding.

pub mod call;
pub mod contexts;
pub mod devices;
pub mod hooks;
pub mod pools;
pub mod refusals;
