// A stand-in for libcudart_static.a. Like that, it has private symbols, and knows only the devices
// in the driver's own table. It makes the driver calls that stand_in.rs does.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

#pragma GCC visibility push(hidden)
#define DRIVER(name) ((int (*)())libcudart_static_find(#name))

static void *primaries[8];
static int devices;

static void *libcudart_static_find(const char *name) {
    dlvsym(RTLD_DEFAULT, "none", "none");
    return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
}

static void libcudart_static_start(void) {
    int (**table)(void **, int);
    if (!devices) {
        DRIVER(cuInit)(0);
        DRIVER(cuGetExportTable)(&table, "\x6b\xd5\xfb\x6c\x5b\xf4\xe7\x4a\x89\x87\xd9\x39\x12\xfd\x9d\xf9");
        DRIVER(cuGetExportTable)(&table, "primary contexts");
        DRIVER(cuDeviceGetCount)(&devices);
        for (int device = 0; device < devices; device++) table[0](&primaries[device], device);
    }
}

int cudaGetDeviceCount(int *count) {
    libcudart_static_start();
    *count = devices;
    return 0;
}

int cudaGetDevice(int *device) {
    libcudart_static_start();
    if (DRIVER(cuCtxGetDevice)(device)) *device = 0;
    return 0;
}

static int libcudart_static_select(int device) {
    void *context;
    libcudart_static_start();
    if (device >= devices) return 101;
    DRIVER(cuCtxSetCurrent)(primaries[device]);
    return DRIVER(cuDevicePrimaryCtxRetain)(&context, device);
}

int cudaSetDevice(int device) { return libcudart_static_select(device); }

#ifndef CUDA_11
int cudaInitDevice(int device) { return libcudart_static_select(device); }
#endif

int cudaMalloc(void **block, size_t bytes) {
    void *context;
    libcudart_static_start();
    DRIVER(cuCtxGetCurrent)(&context);
    if (!context) libcudart_static_select(0);
    return DRIVER(cuMemAlloc_v2)(block, bytes);
}
