// Like cuBLAS, it takes memory for a handle and is given a workspace.

int cuMemAlloc_v2(void **block, unsigned long bytes);

int cublasCreate_v2(void **handle) { return cuMemAlloc_v2(handle, 64 << 20); }

int cublasSetWorkspace_v2(void *handle, void *workspace, unsigned long bytes) { return bytes != 32 << 20; }
