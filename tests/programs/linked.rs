//! A library whose driver calls the dynamic loader binds, as for anything linked with `-lcuda`.

#![allow(unsafe_code)]

unsafe extern "C" {
    safe fn cuMemAlloc_v2(pointer: &mut u64, bytes: usize) -> i32;
    safe fn cuDevicePrimaryCtxRetain(context: &mut usize, device: i32) -> i32;
}

#[unsafe(no_mangle)]
extern "C" fn allocate(pointer: &mut u64, bytes: usize) -> i32 {
    cuMemAlloc_v2(pointer, bytes)
}

/// Opens a context as JAX does, on a thread that Python knows nothing of.
#[unsafe(no_mangle)]
extern "C" fn open_on_a_thread() -> i32 {
    std::thread::spawn(|| cuDevicePrimaryCtxRetain(&mut 0, 0))
        .join()
        .unwrap()
}
