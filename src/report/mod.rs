//! Reports: one file a format, all made from the same outcomes.

mod cause;
pub mod json;
pub mod progress;
mod table;
pub mod terminal;
