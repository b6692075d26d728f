//! Who is at the other end of a socket.

#![allow(unsafe_code)]

use std::{
    io,
    os::{fd::AsRawFd, unix::net::UnixStream},
};

pub struct Peer {
    /// 0 for a process outside our PID namespace, which rustix's `socket_peercred` cannot express.
    pub pid: u32,
    pub user: u32,
}

pub fn peer_of(stream: &UnixStream) -> io::Result<Peer> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: `peer` is the type that this option writes, and `length` is its size.
    let status = unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut length,
        )
    };
    if status != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(Peer {
        pid: peer.pid as u32,
        user: peer.uid,
    })
}
