//! Streams, events and kernels. All work is done the moment it is queued, and kernels do nothing.

use super::{Error, Out, export, put};
use crate::process::{Handle, Process, current_handle};

fn new_handle(process: &mut Process, out: Out<Handle>) -> Result<(), Error> {
    process.current()?;
    put(out, process.handle())
}

export! {
    [cuStreamCreate, cuStreamCreateWithPriority](out: Out<Handle>) => |p| {
        p.current()?;
        let stream = p.handle();
        p.streams.insert(stream, current_handle());
        put(out, stream)
    };
    [cuStreamDestroy_v2](stream: Handle) => |p| p.streams.remove(&stream).map(drop).ok_or(Error::InvalidHandle);
    [cuStreamGetCtx](stream: Handle, out: Out<Handle>) => |p| put(out, p.stream_context(stream)?);
    [cuStreamIsCapturing](stream: Handle, out: Out<i32>) => |p| p.stream_context(stream).and(put(out, 0));
    [cuStreamQuery, cuStreamWaitEvent](stream: Handle) => |p| p.stream_context(stream).map(drop);
    [cuStreamSynchronize, cuStreamSynchronize_ptsz](stream: Handle) =>
        |p| p.stream_context(stream).and_then(|_| p.synchronize());
    [cuCtxSynchronize]() => |p| p.current().map(drop).and_then(|()| p.synchronize());
    [cuCtxSynchronize_v2, cuEventSynchronize]() => Process::synchronize;

    [cuEventCreate, cuModuleLoad, cuModuleLoadData, cuModuleLoadDataEx, cuModuleGetFunction](out: Out<Handle>) =>
        |p| new_handle(p, out);
    [cuEventRecord, cuEventQuery, cuEventDestroy_v2, cuModuleUnload, cuThreadExchangeStreamCaptureMode]() => |_| Ok(());
    [cuLaunchKernel, cuLaunchKernel_ptsz]() => |p| p.current().map(drop);
}
