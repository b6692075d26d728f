//! Living inside another program: the loader, the driver's own functions, stacks, and the
//! connection to the runner. Nothing here knows what the driver's calls mean.

mod cancellation;
mod deep_binding;
pub mod detour;
pub mod driver;
pub mod forks;
pub mod handshake;
pub mod imports;
pub mod ioctls;
pub mod journal;
pub mod lifetime;
pub mod loader;
pub mod lookup;
pub mod modules;
mod pages;
pub mod per_process;
mod quick_lock;
pub mod rarely;
pub mod runner;
pub mod settings;
pub mod stack;
pub mod symbol_table;
pub mod turn;
mod waiting;
