//! The product as a user meets it: the real binaries, in scratch projects, on the simulator.

mod blame;
mod conformance;
mod descendants;
mod docs;
mod folding;
mod harness;
mod input;
mod lifecycle;
mod memory;
mod programs;
mod reports;
mod rigs;
mod snapshots;
mod steps;
mod support;
mod watch;
