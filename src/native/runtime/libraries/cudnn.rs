//! cuDNN's graph API, which has one engine for everything, and its descriptors of tensors.

use std::slice;

use crate::{
    api::export,
    driver::{Out, Outcome, put},
};

// Values of `cudnnBackendAttributeType_t`.
const INT64: u32 = 3;
const DESCRIPTOR: u32 = 15;
const INT32: u32 = 23;
// Values of `cudnnBackendAttributeName_t`.
const KNOB_CHOICES: u32 = 302;
const ENGINE_COUNT: u32 = 802;
const KNOBS: u32 = 1302;

/// All that is ever read back from a descriptor of a tensor.
#[derive(Default)]
pub struct Tensor {
    pub data_type: u32,
    pub shape: Vec<i32>,
}

/// The engine has no knobs and no notes, and every number about it is zero.
fn attribute(name: u32, kind: u32, room: i64, count: Out<i64>, value: *mut u8) -> Outcome {
    let has_one =
        matches!(kind, INT64 | INT32 | DESCRIPTOR) && !matches!(name, KNOBS | KNOB_CHOICES);
    let _ = put(count, has_one.into());
    match kind {
        _ if value.is_null() || room == 0 => Ok(()),
        INT64 => put(
            // SAFETY: cuDNN's callers pass room for that many of the type.
            unsafe { value.cast::<i64>().as_mut() },
            (name == ENGINE_COUNT).into(),
        ),
        // SAFETY: as above.
        INT32 => put(unsafe { value.cast::<i32>().as_mut() }, 0),
        _ => Ok(()),
    }
}

fn describe(tensor: &Tensor, room: i32, shape: *mut i32, strides: *mut i32) {
    let rank = tensor.shape.len().min(room as usize);
    // SAFETY: cuDNN's callers pass room for that many dimensions in each.
    let [shape, strides] =
        [shape, strides].map(|it| unsafe { slice::from_raw_parts_mut(it, rank) });
    for axis in 0..rank {
        shape[axis] = tensor.shape[axis];
        strides[axis] = tensor.shape[axis + 1..].iter().product();
    }
}

export! {
    [cudnnBackendGetAttribute](_descriptor: usize, name: u32, kind: u32, room: i64, count: Out<i64>, value: *mut u8) {
        attribute(name, kind, room, count, value)
    }
    [cudnnCreateTensorDescriptor](out: Out<*mut Tensor>) { put(out, Box::into_raw(Box::default())) }
    [cudnnDestroyTensorDescriptor](tensor: Option<Box<Tensor>>) {
        drop(tensor);
        Ok(())
    }
    [cudnnGetTensorNdDescriptor](tensor: &Tensor, room: i32, data_type: Out<u32>, rank: Out<i32>, shape: *mut i32, strides: *mut i32) {
        describe(tensor, room, shape, strides);
        put(data_type, tensor.data_type).and(put(rank, tensor.shape.len() as i32))
    }
}
