//! Plain, pitched and managed allocations.

use super::{Error, Out, export, put};
use crate::{
    accounts,
    machine::MACHINE,
    process::{Owner, Process, current_handle, ensure_room},
};

const PITCH: u64 = 512;

fn allocate(process: &mut Process, out: Out<u64>, bytes: u64) -> Result<(), Error> {
    ensure_room(process.current()?.gpu, bytes)?;
    if bytes == 0 {
        return Err(Error::InvalidValue);
    }
    let address = process.add_block(Owner::Context(current_handle()), bytes);
    process.current()?.heap.insert(address, bytes);
    put(out, address)
}

pub fn free(process: &mut Process, address: u64) -> Result<(), Error> {
    if address == 0 {
        return Ok(());
    }
    let block = process.blocks.remove(&address).ok_or(Error::InvalidValue)?;
    match block.owner {
        Owner::Context(context) => process.context(context)?.heap.remove(address),
        Owner::Pool(pool) => process.pool(pool)?.in_use -= block.contents.length() as u64,
        Owner::Managed => {}
        Owner::Physical(_) => return Err(Error::InvalidValue),
    }
    Ok(())
}

export! {
    [cuMemAlloc_v2](out: Out<u64>, bytes: u64) => |p| allocate(p, out, bytes);
    [cuMemAllocPitch_v2](out: Out<u64>, pitch: Out<u64>, width: u64, height: u64) => |p| {
        let row = width.checked_next_multiple_of(PITCH).ok_or(Error::InvalidValue)?;
        put(pitch, row)?;
        allocate(p, out, row.saturating_mul(height))
    };
    [cuMemAllocManaged](out: Out<u64>, bytes: u64) => |p| {
        ensure_room(p.current()?.gpu, bytes)?;
        put(out, p.add_block(Owner::Managed, bytes))
    };
    [cuMemFree_v2](address: u64) => |p| free(p, address).and_then(|()| p.synchronize(None));
    [cuMemGetInfo_v2](free: Out<u64>, total: Out<u64>) =>
        |p| put(free, accounts::free(p.current()?.gpu)).and(put(total, MACHINE.memory));
}
