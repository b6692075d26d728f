// Built with the static runtime and per-thread streams, and linked against the driver as well.
#include <cassert>
#include <cstdio>
#include <cuda.h>

#define OK(call) assert((call) == 0)

__global__ void fill(float *numbers) { numbers[threadIdx.x] = 1; }

void load_weights(float **weights) { OK(cudaMalloc(weights, 256 << 20)); }

int main() {
    float *weights, *pooled, *pitched, *captured;
    size_t pitch;
    CUdeviceptr linked;
    load_weights(&weights);
    OK(cudaDeviceReset());
    load_weights(&weights);
    OK(cudaMallocAsync(&pooled, 64 << 20, 0));
    OK(cudaMallocPitch(&pitched, &pitch, 1000, 10240));
    OK(cuMemAlloc(&linked, 32 << 20));
    fill<<<1, 32>>>(weights);

    // Observing a pool must not invalidate a capture, from inside it or from beside it.
    cudaStream_t stream;
    cudaGraph_t graph;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaMallocAsync(&captured, 1 << 20, stream));
    OK(cudaFreeAsync(captured, stream));
    OK(cudaStreamEndCapture(stream, &graph));

    OK(cudaDeviceSynchronize());
    puts("ready");
    fflush(stdout);
    getchar();
}
