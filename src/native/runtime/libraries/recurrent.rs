//! How cuDNN lays out a recurrent network's weights. PyTorch moves its parameters into that buffer.

use super::cudnn::Tensor;
use crate::{
    api::export,
    driver::{Out, put},
};

// Values of `cudnnRNNMode_t`, `cudnnDataType_t` and `cudnnRNNInputMode_t`.
const LSTM: u32 = 2;
const GRU: u32 = 3;
const FLOAT: u32 = 0;
const DOUBLE: u32 = 1;
const SKIP_INPUT: u32 = 1;

#[derive(Default)]
struct Network {
    gates: usize,
    directions: usize,
    layers: usize,
    data_type: u32,
    input: usize,
    hidden: usize,
    /// Less than `hidden` if a layer projects its output.
    output: usize,
    /// cuDNN's bias mode: 0 for none, and 2 for one on each side of a gate.
    has_biases: bool,
}

/// Where some weights are in the buffer, in elements, and their shape.
type Part = (usize, [usize; 2]);

impl Network {
    fn element_bytes(&self) -> usize {
        match self.data_type {
            FLOAT => 4,
            DOUBLE => 8,
            _ => 2,
        }
    }

    /// For one direction of one layer: each gate's matrix for the input, then for the state, and the projection.
    fn matrices(&self, layer: usize) -> impl Iterator<Item = [usize; 2]> {
        let input = if layer < self.directions {
            self.input
        } else {
            self.directions * self.output
        };
        let columns = [input, self.output]
            .into_iter()
            .flat_map(|it| std::iter::repeat_n(it, self.gates));
        let projection = (self.output < self.hidden).then_some([self.output, self.hidden]);
        columns
            .map(|columns| [self.hidden, columns])
            .chain(projection)
    }

    fn matrix_elements(&self, layers: usize) -> usize {
        let matrices = (0..layers).flat_map(|layer| self.matrices(layer));
        matrices.map(|[rows, columns]| rows * columns).sum()
    }

    fn matrix(&self, layer: usize, index: usize) -> Option<Part> {
        let before = self
            .matrices(layer)
            .take(index)
            .map(|[rows, columns]| rows * columns);
        Some((
            self.matrix_elements(layer) + before.sum::<usize>(),
            self.matrices(layer).nth(index)?,
        ))
    }

    /// The biases of all layers follow all their matrices.
    fn bias_offset(&self, layer: usize, index: usize) -> usize {
        let before = (layer * 2 * self.gates + index) * self.hidden * usize::from(self.has_biases);
        self.matrix_elements(self.layers * self.directions) + before
    }

    fn bias(&self, layer: usize, index: usize) -> Option<Part> {
        (self.has_biases && index < 2 * self.gates)
            .then(|| (self.bias_offset(layer, index), [self.hidden, 1]))
    }

    fn answer(&self, part: Option<Part>, buffer: usize, tensor: Out<Tensor>, address: Out<usize>) {
        let shape = part.map(|(_, [rows, columns])| vec![1, rows as i32, columns as i32]);
        let described = Tensor {
            data_type: self.data_type,
            shape: shape.unwrap_or_default(),
        };
        let _ = put(tensor, described);
        let _ = put(
            address,
            part.map_or(0, |(offset, _)| buffer + offset * self.element_bytes()),
        );
    }
}

export! {
    [cudnnCreateRNNDescriptor](out: Out<*mut Network>) { put(out, Box::into_raw(Box::default())) }
    [cudnnDestroyRNNDescriptor](network: Option<Box<Network>>) {
        drop(network);
        Ok(())
    }
    [cudnnSetRNNDescriptor_v8](
        network: Out<Network>, _algorithm: u32, cell: u32, biases: u32, is_bidirectional: u32, input_mode: u32, data_type: u32,
        _precision: u32, _math: u32, input: u32, hidden: u32, projection: u32, layers: u32
    ) {
        put(network, Network {
            gates: match cell { LSTM => 4, GRU => 3, _ => 1 },
            directions: 1 + is_bidirectional as usize,
            layers: layers as usize,
            data_type,
            input: if input_mode == SKIP_INPUT { 0 } else { input as usize },
            hidden: hidden as usize,
            output: if projection == 0 { hidden } else { projection } as usize,
            has_biases: biases != 0,
        })
    }
    [cudnnGetRNNWeightSpaceSize](_handle: usize, network: &Network, bytes: Out<usize>) {
        put(bytes, network.bias_offset(network.layers * network.directions, 0) * network.element_bytes())
    }
    [cudnnGetRNNWeightParams](
        _handle: usize, network: &Network, layer: u32, _bytes: usize, buffer: usize, index: u32,
        matrix: Out<Tensor>, matrix_address: Out<usize>, bias: Out<Tensor>, bias_address: Out<usize>
    ) {
        let (layer, index) = (layer as usize, index as usize);
        network.answer(network.matrix(layer, index), buffer, matrix, matrix_address);
        network.answer(network.bias(layer, index), buffer, bias, bias_address);
        Ok(())
    }
}
