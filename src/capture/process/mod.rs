//! Starting, tracking and ending operating-system processes.

pub mod family;
pub mod guardian;
pub mod helper;
pub mod launch;
pub mod output;
pub mod relay;
