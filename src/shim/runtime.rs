//! Notices the CUDA runtime, however it is linked. It reaches the driver through private tables,
//! where folding cannot follow.

use crate::{
    driver::{self, Status},
    runner,
    wire::{Message, Notice},
};

/// The table that the runtime asks for when it starts.
const RUNTIME_TABLE: [u8; 16] = 0x6bd5fb6c_5bf4_e74a_8987_d93912fd9df9_u128.to_be_bytes();

#[unsafe(no_mangle)]
extern "C" fn cuGetExportTable(table: usize, id: Option<&[u8; 16]>) -> Status {
    if id == Some(&RUNTIME_TABLE) {
        runner::tell(&Message::Notice(Notice::Runtime));
    }
    driver::cuGetExportTable(table, id)
}
