//! What a scenario's processes tell the runner. Shared with the shim, so it uses std alone.
//!
//! A process connects, writes a message as one line and waits for one line back. The runner reads
//! NVML in between, which is what makes peaks exact. A connection serves one driver call and is
//! then closed: a program that forks or closes all its descriptors cannot disturb it.

use std::{
    fmt,
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    str::FromStr,
};

/// The runner's socket.
pub const SOCKET_VAR: &str = "VRAMGATE_SOCKET";
/// Which of the runner's own children this process descends from.
pub const ORIGIN_VAR: &str = "VRAMGATE_ORIGIN";
/// The UUIDs of the scenario's devices, in order, with commas between them.
pub const DEVICES_VAR: &str = "VRAMGATE_DEVICE_UUIDS";
/// The UUID of the one GPU that holds all devices. Unset unless they are folded.
pub const FOLD_VAR: &str = "VRAMGATE_FOLD_ONTO";
/// Set where calls are blamed on their stack, and not on a step.
pub const STACKS_VAR: &str = "VRAMGATE_STACKS";

/// The file of a first frame which says that the others are the main thread's, not the caller's.
pub const NATIVE_THREAD: &str = "<native thread>";

#[derive(Debug, Clone, PartialEq)]
pub enum Message {
    /// The handshake: sent when a program is loaded and after a fork.
    Hello {
        origin: usize,
        rank: Option<u32>,
    },
    /// A call that may change memory is about to be made.
    Before,
    After {
        call: Call,
        stack: Vec<Frame>,
    },
    /// The process is about to end: the last chance to read it.
    Leaving,
    /// A step worker begins this step.
    Step(usize),
    /// A step worker reached this mark.
    Mark(String),
    Notice(Notice),
}

/// What a driver call did. Devices are numbered as the scenario sees them.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(
    not(embedded),
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Call {
    Open {
        context: u64,
        device: usize,
        rank: Option<u32>,
    },
    Close {
        context: u64,
    },
    /// A block without a context outlives all of them, as virtual-memory allocations do.
    Alloc {
        block: u64,
        context: Option<u64>,
        device: usize,
        bytes: u64,
    },
    Free {
        blocks: Vec<u64>,
    },
    /// A plain block was freed in stream order.
    FreeLater {
        block: u64,
    },
    /// A pool now reserves this much.
    Pool {
        pool: u64,
        device: usize,
        reserved: u64,
    },
    /// The process turned to another folded device.
    Switch {
        device: usize,
    },
    /// The call failed, or changed nothing that is tracked.
    Nothing,
}

/// Something that limits what the figures say.
#[derive(Debug, Clone, PartialEq)]
pub enum Notice {
    /// Managed memory was requested, which NVML charges to no process.
    Managed { bytes: u64 },
    /// The CUDA runtime started, which bypasses folding and which the simulator cannot serve.
    Runtime,
    /// The driver lacks a function that the program asked for.
    MissingFunction(String),
    /// A context was opened on a GPU that is none of the scenario's.
    ForeignDevice,
    /// An earlier call could not be reported.
    LostCall,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(
    not(embedded),
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Frame {
    Source {
        file: String,
        line: u32,
        function: String,
    },
    /// An address within a binary, which gets a name only when a report needs one.
    Native { module: String, offset: u64 },
}

/// A process's end of a connection.
pub struct Connection(UnixStream);

impl Connection {
    pub fn open(socket: &Path) -> io::Result<Self> {
        loop {
            match UnixStream::connect(socket) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.map(Self),
            }
        }
    }

    /// Sends a message and waits for the runner. Short messages allocate nothing, because some
    /// are sent from a fresh fork or a signal handler.
    pub fn send(&mut self, message: &Message) -> io::Result<()> {
        let mut line = io::Cursor::new([0; 128]);
        match writeln!(line, "{message}") {
            Ok(()) => self
                .0
                .write_all(&line.get_ref()[..line.position() as usize])?,
            Err(_) => self.0.write_all(format!("{message}\n").as_bytes())?,
        }
        self.0.read_exact(&mut [0; ANSWER.len()])
    }
}

pub const ANSWER: &str = "ok\n";

/// A number, or `-` for none.
struct Maybe<T>(Option<T>);

impl<T: fmt::Display> fmt::Display for Maybe<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(value) => value.fmt(f),
            None => f.write_str("-"),
        }
    }
}

/// Text that cannot end its field or its line.
fn field(text: &str) -> String {
    text.replace(['\t', '\n'], "\u{fffd}")
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hello { origin, rank } => write!(f, "hello\t{origin}\t{}", Maybe(*rank)),
            Self::Before => f.write_str("before"),
            Self::After { call, stack } => {
                write!(f, "after\t{call}")?;
                stack.iter().try_for_each(|frame| write!(f, "\t{frame}"))
            }
            Self::Leaving => f.write_str("leaving"),
            Self::Step(step) => write!(f, "step\t{step}"),
            Self::Mark(name) => write!(f, "mark\t{}", field(name)),
            Self::Notice(Notice::Managed { bytes }) => write!(f, "managed\t{bytes}"),
            Self::Notice(Notice::Runtime) => f.write_str("runtime"),
            Self::Notice(Notice::MissingFunction(name)) => write!(f, "missing\t{}", field(name)),
            Self::Notice(Notice::ForeignDevice) => f.write_str("foreign"),
            Self::Notice(Notice::LostCall) => f.write_str("lost"),
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Open {
                context,
                device,
                rank,
            } => {
                write!(f, "open\t{context}\t{device}\t{}", Maybe(*rank))
            }
            Self::Close { context } => write!(f, "close\t{context}"),
            Self::Alloc {
                block,
                context,
                device,
                bytes,
            } => {
                write!(f, "alloc\t{block}\t{}\t{device}\t{bytes}", Maybe(*context))
            }
            Self::Free { blocks } => {
                write!(f, "free\t{}", blocks.len())?;
                blocks.iter().try_for_each(|block| write!(f, "\t{block}"))
            }
            Self::Pool {
                pool,
                device,
                reserved,
            } => write!(f, "pool\t{pool}\t{device}\t{reserved}"),
            Self::FreeLater { block } => write!(f, "later\t{block}"),
            Self::Switch { device } => write!(f, "switch\t{device}"),
            Self::Nothing => f.write_str("nothing"),
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source {
                file,
                line,
                function,
            } => {
                write!(f, "source\t{}\t{line}\t{}", field(file), field(function))
            }
            Self::Native { module, offset } => write!(f, "native\t{}\t{offset}", field(module)),
        }
    }
}

impl Message {
    pub fn parse(line: &str) -> Option<Self> {
        let mut fields = Fields(line.split('\t'));
        let message = match fields.0.next()? {
            "hello" => Self::Hello {
                origin: fields.take()?,
                rank: fields.maybe()?,
            },
            "before" => Self::Before,
            "after" => Self::After {
                call: fields.call()?,
                stack: fields.stack()?,
            },
            "leaving" => Self::Leaving,
            "step" => Self::Step(fields.take()?),
            "mark" => Self::Mark(fields.take()?),
            "managed" => Self::Notice(Notice::Managed {
                bytes: fields.take()?,
            }),
            "runtime" => Self::Notice(Notice::Runtime),
            "missing" => Self::Notice(Notice::MissingFunction(fields.take()?)),
            "lost" => Self::Notice(Notice::LostCall),
            "foreign" => Self::Notice(Notice::ForeignDevice),
            _ => return None,
        };
        fields.0.next().is_none().then_some(message)
    }
}

struct Fields<'a>(std::str::Split<'a, char>);

impl Fields<'_> {
    fn take<T: FromStr>(&mut self) -> Option<T> {
        self.0.next()?.parse().ok()
    }

    fn maybe<T: FromStr>(&mut self) -> Option<Option<T>> {
        match self.0.next()? {
            "-" => Some(None),
            text => text.parse().ok().map(Some),
        }
    }

    fn call(&mut self) -> Option<Call> {
        Some(match self.0.next()? {
            "open" => Call::Open {
                context: self.take()?,
                device: self.take()?,
                rank: self.maybe()?,
            },
            "close" => Call::Close {
                context: self.take()?,
            },
            "alloc" => Call::Alloc {
                block: self.take()?,
                context: self.maybe()?,
                device: self.take()?,
                bytes: self.take()?,
            },
            "free" => {
                let count: usize = self.take()?;
                let blocks = (0..count).map(|_| self.take()).collect::<Option<_>>()?;
                Call::Free { blocks }
            }
            "pool" => Call::Pool {
                pool: self.take()?,
                device: self.take()?,
                reserved: self.take()?,
            },
            "later" => Call::FreeLater {
                block: self.take()?,
            },
            "switch" => Call::Switch {
                device: self.take()?,
            },
            "nothing" => Call::Nothing,
            _ => return None,
        })
    }

    fn stack(&mut self) -> Option<Vec<Frame>> {
        let mut stack = Vec::new();
        while let Some(kind) = self.0.next() {
            stack.push(match kind {
                "source" => Frame::Source {
                    file: self.take()?,
                    line: self.take()?,
                    function: self.take()?,
                },
                "native" => Frame::Native {
                    module: self.take()?,
                    offset: self.take()?,
                },
                _ => return None,
            });
        }
        Some(stack)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_message_survives_the_wire() {
        let stack = vec![
            Frame::Source {
                file: "my dir/é.py".into(),
                line: 3,
                function: "<module>".into(),
            },
            Frame::Native {
                module: "/lib/a.so".into(),
                offset: 9,
            },
        ];
        let calls = [
            Call::Open {
                context: u64::MAX,
                device: 2,
                rank: Some(7),
            },
            Call::Close { context: 1 },
            Call::Alloc {
                block: 1,
                context: None,
                device: 0,
                bytes: 5,
            },
            Call::Free { blocks: vec![4, 5] },
            Call::Pool {
                pool: 1,
                device: 1,
                reserved: 0,
            },
            Call::FreeLater { block: 8 },
            Call::Switch { device: 3 },
            Call::Nothing,
        ];
        let others = [
            Message::Hello {
                origin: 3,
                rank: None,
            },
            Message::Before,
            Message::Leaving,
            Message::Step(4),
            Message::Mark("warm".into()),
            Message::Notice(Notice::Managed { bytes: 1 }),
            Message::Notice(Notice::Runtime),
            Message::Notice(Notice::MissingFunction("cuX".into())),
            Message::Notice(Notice::ForeignDevice),
            Message::Notice(Notice::LostCall),
        ];
        let afters = calls.map(|call| Message::After {
            call,
            stack: stack.clone(),
        });
        for message in others.into_iter().chain(afters) {
            assert_eq!(Message::parse(&message.to_string()), Some(message));
        }
    }

    #[test]
    fn a_file_name_cannot_break_the_line() {
        let stack = vec![Frame::Native {
            module: "a\tb\nc".into(),
            offset: 1,
        }];
        let line = Message::After {
            call: Call::Nothing,
            stack,
        }
        .to_string();
        assert_eq!(line, "after\tnothing\tnative\ta\u{fffd}b\u{fffd}c\t1");
    }

    #[test]
    fn damaged_lines_are_refused() {
        for line in [
            "",
            "hello\t1",
            "before\textra",
            "after\tfree\t2\t1",
            "step\tx",
        ] {
            assert_eq!(Message::parse(line), None, "{line:?}");
        }
    }
}
