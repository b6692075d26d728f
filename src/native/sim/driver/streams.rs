//! Streams and events. All work is done the moment it is queued.

use super::{Error, Out, export, put};
use crate::process::{Handle, Process, current_handle, named_stream};

pub fn new_handle(process: &mut Process, out: Out<Handle>) -> Result<(), Error> {
    process.current()?;
    put(out, process.handle())
}

fn wait(process: &mut Process, stream: Handle) -> Result<(), Error> {
    process.stream_context(stream)?;
    process.synchronize(Some(stream))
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
    [cuStreamGetDevice](stream: Handle, out: Out<i32>) =>
        |p| p.stream_context(stream).and_then(|context| put(out, p.ordinal_of(context)?));
    [cuStreamBeginCapture_v2, cuStreamEndCapture](stream: Handle) => |p| p.stream_context(stream).map(drop);
    [cuStreamIsCapturing](stream: Handle, out: Out<i32>) => |p| p.stream_context(stream).and(put(out, 0));
    [cuStreamQuery, cuStreamWaitEvent](stream: Handle) => |p| p.stream_context(stream).map(drop);
    [cuStreamSynchronize](stream: Handle) => |p| wait(p, named_stream(stream, false));
    [cuStreamSynchronize_ptsz](stream: Handle) => |p| wait(p, named_stream(stream, true));
    [cuCtxSynchronize]() => |p| p.current().map(drop).and_then(|()| p.synchronize(None));
    [cuCtxSynchronize_v2, cuEventSynchronize]() => |p| p.synchronize(None);

    [cuEventCreate](out: Out<Handle>) => |p| new_handle(p, out);
    [cuEventRecord, cuEventQuery, cuEventDestroy_v2, cuThreadExchangeStreamCaptureMode]() => |_| Ok(());
}
