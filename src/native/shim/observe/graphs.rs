//! Graph capture, during which an allocation belongs to the graph.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::plumbing::{
    driver::{self, Handle, SUCCESS, Status, query},
    rarely::rarely,
};

/// How many captures are under way.
static CAPTURES: AtomicU32 = AtomicU32::new(0);

#[inline]
pub fn any_is_capturing() -> bool {
    CAPTURES.load(Relaxed) > 0
}

/// The stream as every call knows it. `per_thread` is true in the calls for which stream 0 is the thread's own.
#[inline]
pub fn named_stream(stream: Handle, per_thread: bool) -> Handle {
    const THREADS_STREAM: Handle = 2;
    if stream == 0 && per_thread {
        THREADS_STREAM
    } else {
        stream
    }
}

#[inline]
pub fn is_capturing(stream: Handle, per_thread: bool) -> bool {
    let stream = named_stream(stream, per_thread);
    any_is_capturing()
        && rarely(|| query(|state| driver::cuStreamIsCapturing(stream, state)))
            .is_ok_and(|state| state != 0)
}

fn began(status: Status) -> Status {
    CAPTURES.fetch_add((status == SUCCESS).into(), Relaxed);
    status
}

/// A capture that was invalidated ends with an error.
fn ended(status: Status) -> Status {
    const INVALIDATED: Status = 901;
    if let SUCCESS | INVALIDATED = status {
        let _ = CAPTURES.fetch_update(Relaxed, Relaxed, |captures| captures.checked_sub(1));
    }
    status
}

macro_rules! counted {
    ($($count:ident $name:ident($($argument:ident: $type:ty),*);)*) => {
        pub mod real {
            crate::plumbing::driver::functions! { $($name($($argument: $type),*);)* }
        }

        $(
            #[unsafe(no_mangle)]
            extern "C" fn $name($($argument: $type),*) -> Status {
                $count(real::$name($($argument),*))
            }
        )*
    };
}

counted! {
    began cuStreamBeginCapture_v2(stream: usize, mode: u32);
    began cuStreamBeginCapture_v2_ptsz(stream: usize, mode: u32);
    began cuStreamBeginCaptureToGraph(stream: usize, graph: usize, after: usize, data: usize, count: usize, mode: u32);
    began cuStreamBeginCaptureToGraph_ptsz(stream: usize, graph: usize, after: usize, data: usize, count: usize, mode: u32);
    ended cuStreamEndCapture(stream: usize, graph: usize);
    ended cuStreamEndCapture_ptsz(stream: usize, graph: usize);
}
