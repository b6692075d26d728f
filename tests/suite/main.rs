//! The product as a user meets it: the real binaries, in scratch projects, on the simulator.

mod blame;
mod conformance;
mod descendants;
mod docs;
mod doctor;
mod folding;
mod formats;
mod harness;
mod init;
mod input;
mod lifecycle;
mod memory;
mod orphans;
mod programs;
mod reports;
mod rigs;
mod snapshots;
mod steps;
mod support;
mod watch;
