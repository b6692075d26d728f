//! Another crate's `tests/gpu.rs`, which the test suite can start without calling cargo.

fn main() {
    vramgate::harness()
}
