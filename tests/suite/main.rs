//! The product as a user meets it: the real binaries, in scratch projects, on the simulator.

mod conformance;
mod harness;
mod input;
mod lifecycle;
mod reports;
mod rigs;
mod snapshots;
mod steps;
mod support;
