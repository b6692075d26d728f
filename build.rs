//! Compiles the shim and the simulator into shared libraries that the crate embeds, so that one
//! copied binary is all that a GPU machine needs.

use std::{
    env,
    path::Path,
    process::{Child, Command},
};

/// Set it to keep symbols and debug information in the libraries, for a debugger or a profiler.
const DEBUG_VAR: &str = "VRAMGATE_DEBUG_NATIVE";

fn main() {
    assert_eq!(
        variable("CARGO_CFG_TARGET_OS"),
        "linux",
        "vramgate runs on Linux only; make it a `cfg(target_os = \"linux\")` dependency"
    );
    println!("cargo::rerun-if-changed=src/native");
    println!("cargo::rerun-if-env-changed={DEBUG_VAR}");
    let builds = [
        // Without folding, the shim leaves the runtime, NVML and kernel launches alone.
        ("shim", "shim", "libvramgate_shim.so", Some("--cfg=plain")),
        ("folding", "shim", "libvramgate_shim.so", None),
        // Programs that link against the driver ask the loader for this name.
        ("sim", "sim", "libcuda.so.1", None),
        ("runtime", "runtime", "libvramgate_runtime.so", None),
    ]
    .map(|(name, source, soname, flag)| (source, compile(name, source, soname, flag)));
    for (name, mut build) in builds {
        let status = build.wait().expect("rustc was started");
        assert!(status.success(), "could not compile src/native/{name}");
    }
}

fn compile(name: &str, source: &str, soname: &str, flag: Option<&str>) -> Child {
    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .arg(format!("src/native/{source}/lib.rs"))
        .args(flag)
        .args(["--crate-name", &format!("vramgate_{name}")])
        .args(["--crate-type=cdylib", "--edition=2024", "--cfg=embedded"])
        .args(["--target", &variable("TARGET")])
        .args(["-Copt-level=3", "-Ccodegen-units=1"])
        .arg(match env::var_os(DEBUG_VAR) {
            Some(_) => "-Cdebuginfo=2",
            None => "-Cstrip=symbols",
        })
        .args(["-Cpanic=abort", "-Cforce-unwind-tables=yes"])
        // They export NVIDIA's names. Each must call its own functions by those names.
        .arg(format!("-Clink-arg=-Wl,-Bsymbolic,-soname,{soname}"))
        .arg("-o")
        .arg(Path::new(&variable("OUT_DIR")).join(format!("{name}.so")));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.spawn().expect("cargo names a working rustc")
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}
