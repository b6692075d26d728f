//! The sizes that PyTorch's allocator was asked for, and which of its blocks are workspaces.

use crate::torch::torch;

/// Each of these goes straight to the allocator's vtable.
const LIBRARY: &str = r#"
typedef struct { long data, rest[3]; } DataPtr;
typedef struct { void *destructors[2]; DataPtr (*allocate)(void *, long); long (*raw_alloc)(void *, long); } Vtable;
Vtable **allocator;
long workspace(long bytes) { return (*allocator)->allocate(allocator, bytes).data; }
long scratch(long bytes) { return (*allocator)->raw_alloc(allocator, bytes); }
long _ZN2at6native17resize_bytes_cudaEPN3c1011StorageImplEm(long bytes) { return (*allocator)->allocate(allocator, bytes).data; }
"#;

const MAIN: &str = "import ctypes
def load(path):
    library, pointer = ctypes.CDLL(path), ctypes.c_void_p.in_dll
    pointer(library, 'allocator').value = pointer(torch.native, '_ZN3c104cuda20CUDACachingAllocator9allocatorE').value
    return library
kernels, extension = load('./libtorch_cuda.so'), load('./extension.so')
first = torch.empty(3 / 2**20); mark('first')
kernels.workspace(5_000_001), kernels.scratch(70_001); mark('workspaces')
kernels._ZN2at6native17resize_bytes_cudaEPN3c1011StorageImplEm(1000); mark('resized')
extension.workspace(20_000), extension.scratch(300_000); mark('extended')";

#[test]
#[ignore = "needs Python"]
fn tensors_count_as_they_were_asked_for_and_workspaces_do_not() {
    for backend in ["", "backend:cudaMallocAsync"] {
        let project = torch(MAIN, "").env("PYTORCH_CUDA_ALLOC_CONF", backend);
        project.write("library.c", LIBRARY);
        project.compile("-shared -fPIC -Wl,-soname,libtorch_cuda.so -o libtorch_cuda.so library.c");
        project.compile("-shared -fPIC -o extension.so library.c");
        project.vramgate("run").exits(0);
        let device = project.report()[0]["devices"][0].take();
        let at = |mark: &str, figure: &str| device["marks"][mark][figure].as_u64().unwrap();
        let requested =
            ["first", "workspaces", "resized", "extended"].map(|mark| at(mark, "requested"));
        assert_eq!(requested, [3, 3, 1003, 321_003], "{backend}");
        assert!(at("workspaces", "live") > 5_070_002);
    }
}

#[test]
#[ignore = "needs Python"]
fn a_small_rise_passes_only_where_collectives_make_it_a_matter_of_timing() {
    for (module, code) in [("distributed", 0), ("linalg", 1)] {
        let project = torch(
            &format!("from torch.{module} import work\nkept = work(), torch.empty(0.25)"),
            "",
        );
        project.write(
            &format!("site-packages/torch/{module}/__init__.py"),
            "import torch\ndef work(): return torch.empty(0.5)",
        );
        project.vramgate("run --update").exits(0);
        project.edit("main.py", "0.25", "0.5");
        project.vramgate("run").exits(code);
        project.edit("main.py", "0.5", "9");
        project.vramgate("run").exits(1);

        // What `--repeat` says of the tolerance is what the gate does with it.
        project.edit(
            "main.py",
            "torch.empty(9)",
            "torch.empty(open('runs', 'a').write('x') * open('runs').read().count('x') / 4)",
        );
        project
            .vramgate("run --update --repeat 2")
            .exits(code)
            .says(["tolerance holds", "would fail unchanged code"][code as usize]);
    }
}
