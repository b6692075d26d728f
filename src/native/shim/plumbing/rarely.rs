//! A hook runs between long stretches of other code, so much of its cost is that of fetching its
//! instructions again. They should be few, and close together.

/// Keeps `work` out of its caller's code.
#[cold]
#[inline(never)]
pub fn rarely<T>(work: impl FnOnce() -> T) -> T {
    work()
}
