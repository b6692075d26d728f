//! Sends and collectives. Each says what goes to which peer, and where the peers' data lands.

use std::slice;

use super::{
    SYSTEM_ERROR,
    mail::{Awaited, Channel, Mail, Message},
    reduce::{element_bytes, is_integer, reduce},
};
use crate::{
    api::export,
    driver::Outcome,
    values::{
        self,
        arrivals::{self, Arrival},
        graphs,
    },
};

/// Of floats and of placeholders. True integers, such as a pickled object's bytes, may be larger.
const LARGEST_SENT: usize = 1 << 20;

/// One call. Each peer's part is `length` bytes.
struct Exchange<'a> {
    mail: &'a Mail,
    channel: Channel,
    data_type: u32,
    length: usize,
}

impl<'a> Exchange<'a> {
    fn new(mail: &'a Mail, channel: Channel, count: usize, data_type: u32) -> Self {
        Self {
            mail,
            channel,
            data_type,
            length: count * element_bytes(data_type),
        }
    }

    fn of_all(mail: &'a Mail, count: usize, data_type: u32) -> Self {
        Self::new(mail, Channel::Collective, count, data_type)
    }

    /// Every rank sees the same size and type, so all agree on this.
    fn moves_data(&self) -> bool {
        let largest = match is_integer(self.data_type) {
            true => values::LARGEST_KEPT,
            false => LARGEST_SENT,
        };
        (1..=largest).contains(&self.length)
    }

    fn send(&self, from: usize, peer: usize) -> Outcome {
        let Some(host) = values::on_host(from).filter(|_| self.moves_data()) else {
            return Ok(());
        };
        let mut gaps = values::gaps(&(from..from + self.length));
        let is_dropped = graphs::is_capturing() || !gaps.is_empty() && self.length > LARGEST_SENT;
        if is_dropped {
            gaps = vec![0..self.length; 1];
        }
        let length = if is_dropped { 0 } else { self.length };
        let message = Message {
            gaps,
            // SAFETY: the image has every device address.
            contents: unsafe { slice::from_raw_parts(host, length) }.to_vec(),
        };
        self.mail
            .send(self.channel, peer, &message)
            .map_err(|_| SYSTEM_ERROR)
    }

    /// `stride` is how many parts apart the peers' parts are.
    fn send_to_all(&self, from: usize, stride: usize) -> Outcome {
        (0..self.mail.ranks())
            .try_for_each(|peer| self.send(from + peer * stride * self.length, peer))
    }

    /// Several peers' parts are combined by `operation`.
    fn receive(
        &self,
        to: usize,
        peers: impl Iterator<Item = usize>,
        operation: Option<u32>,
    ) -> Outcome {
        let (bytes, data_type) = (to..to + self.length, self.data_type);
        values::mark(bytes.clone(), false);
        if !self.moves_data() {
            return Ok(());
        }
        let awaited = Vec::from_iter(peers.map(|peer| self.mail.expect(self.channel, peer)));
        arrivals::expect(Arrival {
            bytes: bytes.clone(),
            is_collective: matches!(self.channel, Channel::Collective),
            receive: Box::new(move || {
                let messages = Vec::from_iter(awaited.into_iter().map(Awaited::receive));
                let parts = Vec::from_iter(messages.iter().map(|it| &it.contents[..]));
                let result = match operation {
                    Some(operation) => reduce(&parts, data_type, operation),
                    None => Some(parts.concat()),
                };
                let result = result.filter(|it| it.len() == bytes.len());
                if let Some((result, host)) = result.zip(values::on_host(to)) {
                    values::mark_true_except(bytes, messages.into_iter().flat_map(|it| it.gaps));
                    // SAFETY: the image has every device address.
                    unsafe { host.copy_from(result.as_ptr(), result.len()) };
                }
            }),
        });
        Ok(())
    }

    fn receive_from(&self, to: usize, peer: u32) -> Outcome {
        self.receive(to, [peer as usize].into_iter(), None)
    }

    fn receive_each(&self, to: usize) -> Outcome {
        (0..self.mail.ranks())
            .try_for_each(|peer| self.receive_from(to + peer * self.length, peer as u32))
    }

    fn receive_reduced(&self, to: usize, operation: u32) -> Outcome {
        self.receive(to, 0..self.mail.ranks(), Some(operation))
    }

    fn is_root(&self, root: u32) -> bool {
        self.mail.rank == root as usize
    }

    fn broadcast(&self, from: usize, to: usize, root: u32) -> Outcome {
        if self.is_root(root) {
            self.send_to_all(from, 0)?;
        }
        // The root's own data stays true, however large.
        match self.is_root(root) && from == to && !self.moves_data() {
            true => Ok(()),
            false => self.receive_from(to, root),
        }
    }
}

export! {
    [ncclSend](from: usize, count: usize, data_type: u32, peer: u32, mail: &Mail) {
        Exchange::new(mail, Channel::Direct, count, data_type).send(from, peer as usize)
    }
    [ncclRecv](to: usize, count: usize, data_type: u32, peer: u32, mail: &Mail) {
        Exchange::new(mail, Channel::Direct, count, data_type).receive_from(to, peer)
    }
    [ncclBcast](buffer: usize, count: usize, data_type: u32, root: u32, mail: &Mail) {
        Exchange::of_all(mail, count, data_type).broadcast(buffer, buffer, root)
    }
    [ncclBroadcast](from: usize, to: usize, count: usize, data_type: u32, root: u32, mail: &Mail) {
        Exchange::of_all(mail, count, data_type).broadcast(from, to, root)
    }
    [ncclReduce](from: usize, to: usize, count: usize, data_type: u32, operation: u32, root: u32, mail: &Mail) {
        let exchange = Exchange::of_all(mail, count, data_type);
        exchange.send(from, root as usize)?;
        if exchange.is_root(root) { exchange.receive_reduced(to, operation) } else { Ok(()) }
    }
    [ncclAllReduce](from: usize, to: usize, count: usize, data_type: u32, operation: u32, mail: &Mail) {
        let exchange = Exchange::of_all(mail, count, data_type);
        exchange.send_to_all(from, 0).and_then(|()| exchange.receive_reduced(to, operation))
    }
    [ncclReduceScatter](from: usize, to: usize, count: usize, data_type: u32, operation: u32, mail: &Mail) {
        let exchange = Exchange::of_all(mail, count, data_type);
        exchange.send_to_all(from, 1).and_then(|()| exchange.receive_reduced(to, operation))
    }
    [ncclAllGather](from: usize, to: usize, count: usize, data_type: u32, mail: &Mail) {
        let exchange = Exchange::of_all(mail, count, data_type);
        exchange.send_to_all(from, 0).and_then(|()| exchange.receive_each(to))
    }
    [ncclAlltoAll, ncclAllToAll](from: usize, to: usize, count: usize, data_type: u32, mail: &Mail) {
        let exchange = Exchange::of_all(mail, count, data_type);
        exchange.send_to_all(from, 1).and_then(|()| exchange.receive_each(to))
    }
}
