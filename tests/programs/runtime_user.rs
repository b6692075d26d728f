//! A CUDA runtime program for the tests. It carries out its arguments, each `word` or `word=value`,
//! with sizes in MiB. `[ ... ]` runs on a new thread, which `wait` joins. Words that end in `?` assert
//! what the runtime says.

#![allow(unsafe_code)]

use std::{
    env,
    ffi::{CStr, CString},
    fs, thread,
};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LOCAL, RTLD_NOW};

const MIB: usize = 1 << 20;
const INVALID_DEVICE: i32 = 101;

/// `library` is a file name. With `LINKED` set, functions are found as the loader would bind them.
fn try_call(library: &str, name: &str, arguments: &[usize]) -> i32 {
    let linked = env::var_os("LINKED").is_some();
    let mut all = [0; 6];
    all[..arguments.len()].copy_from_slice(arguments);
    let [a, b, c, d, e, f] = all;
    // SAFETY: all arguments are integers or pointers, and the library stays loaded.
    unsafe {
        let scope = if linked { RTLD_GLOBAL } else { RTLD_LOCAL };
        let library = Box::leak(Box::new(
            Library::open(Some(library), RTLD_NOW | scope).unwrap(),
        ));
        let library = if linked { &Library::this() } else { library };
        type Any = extern "C" fn(usize, usize, usize, usize, usize, usize) -> i32;
        library.get::<Any>(name.as_bytes()).unwrap()(a, b, c, d, e, f)
    }
}

fn library_of(name: &str) -> String {
    match &name[..4] {
        "cuda" => env::var("RUNTIME").unwrap_or("libcudart.so.13".into()),
        "nccl" => "libnccl.so.2".into(),
        "nvml" => "libnvidia-ml.so.1".into(),
        _ => "libcuda.so.1".into(),
    }
}

fn call(name: &str, arguments: &[usize]) {
    assert_eq!(try_call(&library_of(name), name, arguments), 0, "{name}");
}

fn out<T: Default>(call: impl FnOnce(usize)) -> T {
    let mut value = T::default();
    call(&raw mut value as usize);
    value
}

fn ask(name: &str, arguments: &[usize]) -> usize {
    out(|value| call(name, &[&[value], arguments].concat()))
}

fn runtime_uuid(device: usize) -> String {
    let mut properties = [0_u64; 256];
    call(
        "cudaGetDeviceProperties",
        &[properties.as_mut_ptr() as usize, device],
    );
    format!(
        "{:016x}{:016x}",
        properties[32].to_be(),
        properties[33].to_be()
    )
}

fn nvml_handle(index: usize) -> usize {
    out(|device| call("nvmlDeviceGetHandleByIndex_v2", &[index, device]))
}

fn nvml_uuid(device: usize) -> String {
    let mut text = [0_u8; 96];
    call(
        "nvmlDeviceGetUUID",
        &[device, text.as_mut_ptr() as usize, text.len()],
    );
    CStr::from_bytes_until_nul(&text)
        .unwrap()
        .to_string_lossy()
        .into_owned()
}

#[derive(Default)]
struct Program {
    /// Each block, and the device that it was asked for on.
    blocks: Vec<(usize, usize)>,
    threads: Vec<thread::JoinHandle<()>>,
    pipe: Option<fs::File>,
}

impl Program {
    fn run(mut self, words: Vec<String>) {
        let mut words = words.into_iter();
        while let Some(word) = words.next() {
            let (verb, value) = word.split_once('=').unwrap_or((&word, ""));
            let value = env::var(value).unwrap_or(value.to_owned());
            match verb {
                "[" => {
                    let inner = words.by_ref().take_while(|word| word != "]").collect();
                    self.threads
                        .push(thread::spawn(|| Self::default().run(inner)));
                }
                "wait" => self
                    .threads
                    .drain(..)
                    .for_each(|thread| thread.join().unwrap()),
                "library" => {
                    _ = out::<usize>(|handle| {
                        assert_eq!(try_call(&value, "cublasCreate_v2", &[handle]), 0)
                    })
                }
                "call" => {
                    let (library, function) = value.split_once(':').unwrap();
                    assert_eq!(try_call(library, function, &[]), 0);
                }
                "select-by-uuid" => {
                    call("nvmlInit_v2", &[]);
                    let handles: Vec<usize> = (0..4).map(nvml_handle).collect();
                    let uuids: Vec<String> = handles.into_iter().map(nvml_uuid).collect();
                    // SAFETY: no other thread has been started.
                    unsafe {
                        env::set_var(
                            "CUDA_VISIBLE_DEVICES",
                            &uuids[value.parse::<usize>().unwrap()],
                        )
                    };
                }
                // SAFETY: it has no constructor, and it stays loaded.
                "link" => std::mem::forget(
                    unsafe { Library::open(Some(value), RTLD_NOW | RTLD_GLOBAL) }.unwrap(),
                ),
                "absent" => {
                    // SAFETY: nothing is called.
                    assert!(unsafe { Library::this().get::<usize>(value.as_bytes()) }.is_err());
                }
                "load" => {
                    let path = CString::new(value).unwrap();
                    ask("cuModuleLoad", &[path.as_ptr() as usize]);
                }
                // Opening a pipe waits for its reader, who then waits until it is closed.
                "hold-pipe" => self.pipe = Some(fs::File::create(value).unwrap()),
                "close-pipe" => self.pipe = None,
                "print" => println!("{value}"),
                _ if verb.ends_with('?') => self.check(verb, value.parse().unwrap_or(0)),
                _ => self.act(verb, value.parse().unwrap_or(0)),
            }
        }
    }

    #[inline(never)]
    fn act(&mut self, verb: &str, number: usize) {
        match verb {
            "set" => call("cudaSetDevice", &[number]),
            "init" => call("cudaInitDevice", &[number, 0, 0]),
            "sync" => call("cudaDeviceSynchronize", &[]),
            "reset" => call("cudaDeviceReset", &[]),
            "alloc" => self.blocks.push((
                ask("cudaMalloc", &[number * MIB]),
                ask("cudaGetDevice", &[]),
            )),
            "from-pool" => {
                let pool = ask("cudaDeviceGetDefaultMemPool", &[number]);
                self.blocks
                    .push((ask("cudaMallocFromPoolAsync", &[4 * MIB, pool, 0]), number));
            }
            "copy" => {
                let [(from, from_device), (to, to_device)] = *self.blocks.last_chunk().unwrap();
                call(
                    "cudaMemcpyPeerAsync",
                    &[to, to_device, from, from_device, MIB, 0],
                );
            }
            "kernels" => (1..=number).for_each(|kernel| call("cudaLaunchKernel", &[kernel])),
            "nccl" => call("ncclCommInitRankScalable", &[]),
            "multiply" => assert_eq!(try_call("libcublas.so.13", "cublasSgemm_v2", &[]), 0),
            // Allows a kernel more shared memory on that device.
            "tune" => call("cuKernelSetAttribute", &[8, 100_000, 1, number]),
            "retain" => {
                call("cuInit", &[0]);
                call(
                    "cuCtxSetCurrent",
                    &[ask("cuDevicePrimaryCtxRetain", &[number])],
                );
            }
            "release" => call("cuDevicePrimaryCtxRelease_v2", &[number]),
            _ => panic!("unknown word `{verb}`"),
        }
    }

    fn check(&self, verb: &str, expected: usize) {
        let found = match verb {
            "count?" => ask("cudaGetDeviceCount", &[]),
            "device?" => ask("cudaGetDevice", &[]),
            "driver-device?" => ask("cuCtxGetDevice", &[]),
            "peers?" => ask("cudaDeviceCanAccessPeer", &[0, 1]),
            "nvml-count?" => {
                call("nvmlInit_v2", &[]);
                ask("nvmlDeviceGetCount_v2", &[])
            }
            // The index in NVML of the thread's device.
            "nvml-index?" => {
                let uuid = runtime_uuid(ask("cudaGetDevice", &[]));
                (0..)
                    .find(|&index| nvml_uuid(nvml_handle(index))[4..].replace('-', "") == uuid)
                    .unwrap()
            }
            "open?" => (0..ask("cudaGetDeviceCount", &[]))
                .map(|device| {
                    out::<usize>(|active| {
                        out::<u32>(|flags| {
                            call("cuDevicePrimaryCtxGetState", &[device, flags, active])
                        });
                    })
                })
                .sum(),
            "block?" => {
                let (block, _) = *self.blocks.last().unwrap();
                assert_eq!(ask("cuPointerGetAttribute", &[9, block]), expected);
                out::<[u64; 16]>(|attributes| {
                    call("cudaPointerGetAttributes", &[attributes, block])
                })[0] as usize
                    >> 32
            }
            "stream?" => out(|device| {
                call(
                    "cudaStreamGetDevice",
                    &[ask("cudaStreamCreate", &[]), device],
                )
            }),
            "missing?" => {
                let name = "cudaSetDevice";
                return assert_eq!(
                    try_call(&library_of(name), name, &[expected]),
                    INVALID_DEVICE
                );
            }
            _ => panic!("unknown word `{verb}`"),
        };
        assert_eq!(found, expected, "{verb}");
    }
}

fn main() {
    Program::default().run(env::args().skip(1).collect());
}
