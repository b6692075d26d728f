//! Tells the runner, through the shim, what the simulator does not know.

use std::ffi::{CStr, c_char};

use crate::plumbing::loader::{self, Cached, RTLD_DEFAULT};

fn say(what: &CStr, subject: &CStr) {
    static ADDRESS: Cached = Cached::new();
    let name = c"vramgate_simulator_says";
    if let Some(function) = ADDRESS.get(|| loader::symbol(RTLD_DEFAULT, name)) {
        type Says = extern "C" fn(*const c_char, *const c_char);
        // SAFETY: this is the signature in the shim.
        unsafe { std::mem::transmute::<usize, Says>(function)(what.as_ptr(), subject.as_ptr()) }
    }
}

pub fn started() {
    say(c"started", c"");
}

pub fn read_a_placeholder() {
    say(c"value", c"");
}

pub fn lacks_function(name: &CStr) {
    say(c"function", name);
}

pub fn lacks_workspace(library: &CStr) {
    say(c"workspace", library);
}

pub fn has_a_cpu_build() {
    say(c"cpu-build", c"");
}
