// Fills a buffer on device 1 and copies it to device 2. Given `stray`, it first asks how much memory
// is free, which opens a context on device 0.
#include <cassert>
#include <cstring>

#define OK(call) assert((call) == cudaSuccess)

__global__ void count(int *numbers) { numbers[threadIdx.x] = threadIdx.x; }

int main(int, char **arguments) {
    const size_t bytes = 64 << 20;
    int *first, *second, found[256];
    size_t free, total;
    if (strcmp(arguments[1], "stray") == 0) {
        OK(cudaMemGetInfo(&free, &total));
    }
    OK(cudaSetDevice(1));
    OK(cudaMalloc(&first, bytes));
    count<<<1, 256>>>(first);
    OK(cudaSetDevice(2));
    OK(cudaMalloc(&second, 2 * bytes));
    OK(cudaMemcpyPeer(second, 2, first, 1, bytes));
    OK(cudaMemcpy(found, second, sizeof found, cudaMemcpyDeviceToHost));
    for (int index = 0; index < 256; index++) {
        assert(found[index] == index);
    }
}
