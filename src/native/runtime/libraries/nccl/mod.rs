//! NCCL's communicators. A call sends at once and receives when the result is needed, so groups need
//! no handling, and ranks may share a thread.

mod collectives;
mod mail;
mod reduce;

use std::{
    process,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::SystemTime,
};

use mail::{Channel, Mail, Message};

use crate::{
    api::export,
    contexts,
    driver::{Out, Outcome, Status, put},
    runner,
};

const SYSTEM_ERROR: Status = 2;
const NO_COLOUR: i32 = -1;

/// `ncclUniqueId`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Id([u8; 128]);

impl Id {
    fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let time = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_nanos();
        let name = format!("{}_{time}_{}", process::id(), COUNT.fetch_add(1, Relaxed));
        let mut bytes = [0; 128];
        bytes[..name.len()].copy_from_slice(name.as_bytes());
        Self(bytes)
    }

    fn name(&self) -> String {
        String::from_utf8_lossy(&self.0).replace('\0', "")
    }
}

/// It is never freed, since its messages may outlast it.
fn join(out: Out<&'static Mail>, name: String, rank: usize, ranks: usize) -> Outcome {
    contexts::need()?;
    runner::lacks_workspace(c"NCCL");
    put(out, Box::leak(Box::new(Mail::new(name, rank, ranks))))
}

fn split(mail: &Mail, colour: i32, key: i32, out: Out<&'static Mail>) -> Outcome {
    let id = Id::new();
    let own = Message {
        contents: [&colour.to_ne_bytes()[..], &key.to_ne_bytes(), &id.0].concat(),
        gaps: Vec::new(),
    };
    let peers = 0..mail.ranks();
    let sent = peers
        .clone()
        .try_for_each(|peer| mail.send(Channel::Collective, peer, &own));
    sent.map_err(|_| SYSTEM_ERROR)?;
    let awaited = Vec::from_iter(peers.map(|peer| mail.expect(Channel::Collective, peer)));
    if colour == NO_COLOUR {
        return Ok(());
    }
    let member = |(rank, awaited): (usize, mail::Awaited)| {
        let contents = awaited.receive().contents;
        let ([theirs, key], id) = (
            contents.as_chunks().0.first_chunk()?,
            Id(*contents.last_chunk()?),
        );
        (i32::from_ne_bytes(*theirs) == colour).then(|| (i32::from_ne_bytes(*key), rank, id.name()))
    };
    let mut members = Vec::from_iter(awaited.into_iter().enumerate().filter_map(member));
    members.sort();
    let rank = members.iter().position(|(_, rank, _)| *rank == mail.rank);
    join(
        out,
        members[0].2.clone(),
        rank.ok_or(SYSTEM_ERROR)?,
        members.len(),
    )
}

/// Opens a context on each device, as NCCL does.
fn join_all(out: *mut &'static Mail, count: usize, devices: *const i32) -> Outcome {
    let (before, name) = (contexts::device()?, Id::new().name());
    for rank in 0..count {
        // SAFETY: NCCL's callers pass that many places, and as many devices or none.
        let (out, device) = unsafe {
            (
                out.add(rank).as_mut(),
                (!devices.is_null()).then(|| *devices.add(rank)),
            )
        };
        contexts::set_device(device.unwrap_or(rank as i32))?;
        join(out, name.clone(), rank, count)?;
    }
    contexts::set_device(before)
}

export! {
    [ncclGetUniqueId](out: Out<Id>) { put(out, Id::new()) }
    [ncclCommInitRank, ncclCommInitRankConfig](out: Out<&'static Mail>, ranks: u32, id: Id, rank: u32) {
        join(out, id.name(), rank as usize, ranks as usize)
    }
    [ncclCommInitRankScalable](out: Out<&'static Mail>, ranks: u32, rank: u32, _count: u32, first: &Id) {
        join(out, first.name(), rank as usize, ranks as usize)
    }
    [ncclCommInitAll](out: *mut &'static Mail, count: u32, devices: *const i32) { join_all(out, count as usize, devices) }
    [ncclCommSplit](mail: &Mail, colour: i32, key: i32, out: Out<&'static Mail>) { split(mail, colour, key, out) }
    [ncclCommCount](mail: &Mail, out: Out<i32>) { put(out, mail.ranks() as i32) }
    [ncclCommUserRank](mail: &Mail, out: Out<i32>) { put(out, mail.rank as i32) }
    [ncclRedOpCreatePreMulSum](out: Out<u32>) { put(out, reduce::UNKNOWN_OPERATION) }
}
