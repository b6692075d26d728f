// Like PyTorch, it makes cuBLAS's handle and workspace at the first product, and keeps them.

int cublasCreate_v2(void **handle);
int cublasSetWorkspace_v2(void *handle, void *workspace, unsigned long bytes);
void *allocate(unsigned long bytes);

int prepare_product(void) {
    static void *handle, *workspace;
    if (!handle && cublasCreate_v2(&handle) == 0) workspace = allocate(32 << 20);
    return cublasSetWorkspace_v2(handle, workspace, 32 << 20);
}
