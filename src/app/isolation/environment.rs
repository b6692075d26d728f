//! Gives the other revision a Python environment of its own, at the cost of a few files.

use std::{
    ffi::OsStr,
    path::Path,
    process::{Command, Stdio},
};

/// Makes `folder` an environment that has all the packages of this one, and keeps what is installed
/// into it to itself. False if the environment has no working Python.
pub fn layer_over(environment: &Path, folder: &Path) -> bool {
    layer_over_python(environment.join("bin/python").as_os_str(), folder)
}

/// The same for the environment of an interpreter, which may be the system's.
pub fn layer_over_python(python: &OsStr, folder: &Path) -> bool {
    Command::new(python)
        .args(["-I", "-B", "-c", include_str!("layer_environment.py")])
        .arg(folder)
        .stdin(Stdio::null())
        .output()
        .is_ok_and(|output| output.status.success())
}
