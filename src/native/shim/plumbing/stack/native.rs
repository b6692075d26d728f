//! Return addresses as offsets into their binaries. Naming them is slow, and left to the runner.

use std::ffi::c_int;

use crate::{plumbing::modules, wire::Frame};

const DEPTH: usize = 40;

unsafe extern "C" {
    fn backtrace(addresses: *mut u64, capacity: c_int) -> c_int;
}

pub fn frames() -> Vec<Frame> {
    let mut addresses = [0; DEPTH];
    // SAFETY: the buffer has that capacity.
    let depth = unsafe { backtrace(addresses.as_mut_ptr(), DEPTH as c_int) };
    let mut frames = vec![None; depth as usize];
    modules::each(|module| {
        for (address, frame) in addresses.iter().zip(&mut frames) {
            // A return address may already belong to the next line.
            let call = address.wrapping_sub(1);
            if module.segment_at(call).is_some() && !module.is_the_shim() {
                *frame = Some(Frame::Native {
                    module: module.path(),
                    offset: call - module.bias,
                });
            }
        }
    });
    frames.into_iter().flatten().collect()
}
