//! The product as a user meets it: the real binaries, in scratch projects, on the simulator.

mod blame;
mod conformance;
mod containers;
mod descendants;
mod docs;
mod doctor;
mod faults;
mod folding;
mod formats;
mod harness;
mod init;
mod input;
mod lifecycle;
mod limits;
mod machines;
mod memory;
mod orphans;
mod permissions;
mod programs;
mod reports;
mod rigs;
mod snapshots;
mod spellings;
mod steps;
mod support;
mod watch;
