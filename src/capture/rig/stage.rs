//! A private folder for one run: the embedded libraries, the sockets and the workers' plans.

use std::{
    env, fs,
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use rustix::fs::{StatVfsMountFlags, statvfs};
use tempfile::TempDir;

use super::Unavailable;

const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));
const FOLDING_SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/folding.so"));
const SIMULATOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sim.so"));
const RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/runtime.so"));

macro_rules! python_files {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../native/runtime/vramgate_values/", $name)))),*]
    };
}

const VALUES_PACKAGE: [(&str, &str); 8] = python_files!(
    "__init__.py",
    "memory.py",
    "on_cpu.py",
    "operators.py",
    "placeholders.py",
    "reads.py",
    "registry.py",
    "substitutes.py"
);
/// The longest path of a parent folder that keeps our sockets' paths within their 107-byte limit.
const LONGEST_PARENT: usize = 75;

pub struct Stage(TempDir);

/// The loader splits `LD_PRELOAD` at spaces and colons, and expands `$`.
fn can_host_libraries(folder: &Path) -> bool {
    let name = folder.as_os_str().as_encoded_bytes();
    folder.is_absolute()
        && is_safe_from_others(folder)
        && name.len() <= LONGEST_PARENT
        && !name.iter().any(|byte| b" :;$".contains(byte))
        && statvfs(folder).is_ok_and(|volume| !volume.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

/// Creates a file that only we can write, whatever the umask, so that no other user can change what
/// the scenario loads.
fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let mut file = fs::File::options()
        .write(true)
        .create_new(true)
        .mode(0o644)
        .open(path)?;
    file.set_permissions(fs::Permissions::from_mode(0o644))?;
    file.write_all(contents.as_ref())
}

fn make_folder(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().mode(0o755).create(path)
}

/// In a world-writable folder without the sticky bit, another user could swap our folder for
/// theirs.
fn is_safe_from_others(folder: &Path) -> bool {
    let (writable_by_all, sticky) = (0o002, 0o1000);
    folder.metadata().is_ok_and(|folder| {
        folder.permissions().mode() & (writable_by_all | sticky) != writable_by_all
    })
}

fn unwritable(error: io::Error) -> Unavailable {
    let help = "set TMPDIR to a short path without spaces, where files can be written and executed";
    Unavailable::new(format!("cannot set up a temporary folder: {error}"), help)
}

impl Stage {
    pub fn create(folded: bool) -> Result<Self, Unavailable> {
        let shim = if folded { FOLDING_SHIM } else { SHIM };
        let mut result = Err(io::Error::other("none allows executables"));
        for parent in [
            env::temp_dir(),
            "/tmp".into(),
            "/var/tmp".into(),
            "/dev/shm".into(),
        ] {
            if result.is_err() && can_host_libraries(&parent) {
                // A server that changes its user must still reach the sockets.
                let private = fs::Permissions::from_mode(0o711);
                let folder = tempfile::Builder::new()
                    .prefix("vramgate-")
                    .permissions(private)
                    .tempdir_in(parent);
                result = folder
                    .map(Self)
                    .and_then(|stage| write(stage.shim(), shim).map(|()| stage));
            }
        }
        result.map_err(unwritable)
    }

    /// Unpacks the simulator, and returns the path of its NVML library.
    pub(super) fn add_simulator(
        &self,
        gpus: usize,
        capacity: Option<u64>,
    ) -> Result<PathBuf, Unavailable> {
        let (folder, least) = (self.simulator(), capacity.unwrap_or(0).div_ceil(1 << 20));
        let install = || {
            make_folder(&folder)?;
            make_folder(&folder.join("accounts"))?;
            write(
                folder.join("machine.conf"),
                format!("gpus {gpus}\nleast_mib {least}\n"),
            )?;
            write(folder.join("libcuda.so.1"), SIMULATOR)?;
            ["libcuda.so", "libnvidia-ml.so.1"]
                .iter()
                .try_for_each(|name| symlink("libcuda.so.1", folder.join(name)))
        };
        install()
            .map(|()| folder.join("libnvidia-ml.so.1"))
            .map_err(unwritable)
    }

    /// Unpacks the simulated runtime beside the simulator, and returns its path.
    pub(super) fn add_runtime(&self) -> Result<PathBuf, Unavailable> {
        let folder = self.simulator();
        let (library, package) = (
            folder.join("libvramgate_runtime.so"),
            folder.join("vramgate_values"),
        );
        let install = || {
            make_folder(&folder.join("messages"))?;
            make_folder(&package)?;
            for (name, text) in VALUES_PACKAGE {
                write(package.join(name), text)?;
            }
            write(&library, RUNTIME)
        };
        install().map(|()| library.clone()).map_err(unwritable)
    }

    /// Returns a folder for `PATH` in which `vramgate` links to this executable, so that
    /// `vramgate mark` works without being installed.
    pub fn add_command(&self) -> Result<PathBuf, Unavailable> {
        let folder = self.0.path().join("bin");
        let install = || {
            make_folder(&folder)
                .and_then(|()| symlink(env::current_exe()?, folder.join("vramgate")))
        };
        install().map(|()| folder.clone()).map_err(unwritable)
    }

    pub fn write(&self, name: &str, contents: &[u8]) -> Result<PathBuf, Unavailable> {
        let path = self.0.path().join(name);
        write(&path, contents).map(|()| path).map_err(unwritable)
    }

    pub(super) fn shim(&self) -> PathBuf {
        self.0.path().join("libvramgate_shim.so")
    }

    pub(super) fn simulator(&self) -> PathBuf {
        self.0.path().join("sim")
    }

    pub fn socket(&self) -> PathBuf {
        self.0.path().join("wire")
    }

    pub fn mark_socket(&self) -> PathBuf {
        self.0.path().join("mark")
    }
}
