//! Plain, pitched and managed allocations.

use crate::{
    contexts, devices,
    driver::{self, INVALID_VALUE, Out, SUCCESS, Status, checked, status},
    runner,
    wire::{Call, Message, Notice},
};

fn allocated(pointer: u64, bytes: usize) -> Call {
    let call = contexts::current().and_then(|(context, ordinal)| {
        Some(Call::Alloc {
            block: pointer,
            context: Some(context as u64),
            device: devices::in_scenario(ordinal)?,
            bytes: bytes as u64,
        })
    });
    call.unwrap_or(Call::Nothing)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(pointer: Out<u64>, bytes: usize) -> Status {
    let Some(pointer) = pointer else {
        return INVALID_VALUE;
    };
    status(runner::observe(|| {
        checked(driver::cuMemAlloc_v2(Some(pointer), bytes))?;
        Ok(allocated(*pointer, bytes))
    }))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocPitch_v2(
    pointer: Out<u64>,
    pitch: Out<usize>,
    width: usize,
    height: usize,
    element: u32,
) -> Status {
    let (Some(pointer), Some(pitch)) = (pointer, pitch) else {
        return INVALID_VALUE;
    };
    status(runner::observe(|| {
        checked(driver::cuMemAllocPitch_v2(
            Some(pointer),
            Some(pitch),
            width,
            height,
            element,
        ))?;
        Ok(allocated(*pointer, *pitch * height))
    }))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocManaged(pointer: Out<u64>, bytes: usize, flags: u32) -> Status {
    let status = driver::cuMemAllocManaged(pointer, bytes, flags);
    if status == SUCCESS {
        runner::tell(&Message::Notice(Notice::Managed {
            bytes: bytes as u64,
        }));
    }
    status
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(pointer: u64) -> Status {
    status(runner::observe(|| {
        checked(driver::cuMemFree_v2(pointer))?;
        Ok(Call::Free {
            blocks: vec![pointer],
        })
    }))
}
