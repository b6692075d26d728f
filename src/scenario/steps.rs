//! Reads a group's steps and lowers them to the worker's few actions.

use std::{collections::BTreeSet, rc::Rc};

use super::{
    Action, END, Home, MAX_MARKS, Step, Target,
    error::{Parsed, Source},
    grammar::{self, Choice, StepKind},
    node::{Fields, Node},
    units::{self, LARGEST_SIZE},
};
use crate::model::{StepSource, Window, text::suggest};

pub const DTYPES: [(&str, u64); 25] = [
    ("f64", 8),
    ("f32", 4),
    ("f16", 2),
    ("bf16", 2),
    ("f8", 1),
    ("i64", 8),
    ("i32", 4),
    ("i16", 2),
    ("i8", 1),
    ("u64", 8),
    ("u32", 4),
    ("u16", 2),
    ("u8", 1),
    ("bool", 1),
    ("float64", 8),
    ("float32", 4),
    ("float16", 2),
    ("bfloat16", 2),
    ("int64", 8),
    ("int32", 4),
    ("int16", 2),
    ("int8", 1),
    ("uint32", 4),
    ("uint16", 2),
    ("uint8", 1),
];
const F32: u64 = 4;
/// The most steps that one process may run, counting every round of its loops.
const MAX_STEPS: u64 = 1_000_000;
const MAX_BUFFERS: usize = 1000;

/// Returns help if `name` is not a valid mark name. A snapshot stores it as one word.
pub fn mark_name_problem(name: &str) -> Option<&'static str> {
    if name == Window::Run.name() || name == END {
        Some("`peak` and `end` are taken; choose another name")
    } else if name.is_empty()
        || name.len() > 64
        || !name
            .chars()
            .all(|c| c.is_alphanumeric() || "_-.:=/".contains(c))
    {
        Some("name a mark with up to 64 letters, digits and `_-.:=/`")
    } else {
        None
    }
}

pub struct StepReader<'a> {
    source: &'a Source<'a>,
    sources: &'a mut Vec<StepSource>,
    devices: usize,
    home: Home,
    /// The named buffers that exist at this point.
    buffers: Rc<BTreeSet<String>>,
    freed: Vec<String>,
    in_repeat: bool,
    /// How often the step being read will run, given the loops around it.
    rounds: u64,
    /// The steps read so far, counting every round of their loops.
    expanded: u64,
    pub marks: Vec<Node>,
}

impl<'a> StepReader<'a> {
    pub fn new(
        source: &'a Source<'a>,
        sources: &'a mut Vec<StepSource>,
        devices: usize,
        home: Home,
    ) -> Self {
        let (buffers, freed, marks) = Default::default();
        Self {
            source,
            sources,
            devices,
            home,
            buffers,
            freed,
            in_repeat: false,
            rounds: 1,
            expanded: 0,
            marks,
        }
    }

    pub fn steps(&mut self, list: &Node) -> Parsed<Vec<Step>> {
        if list.list()?.is_empty() {
            return Err(list.fault("there are no steps", "add one, such as `- init_runtime`"));
        }
        list.list()?.iter().map(|node| self.step(node)).collect()
    }

    fn step(&mut self, node: &Node) -> Parsed<Step> {
        let (kind, argument) = node.tagged()?;
        self.expanded = self.expanded.saturating_add(if kind == StepKind::Repeat {
            0
        } else {
            self.rounds
        });
        if self.expanded > MAX_STEPS {
            let message = "with its loops written out, the group has over a million steps";
            return Err(node.fault(message, "lower `times`; a leak shows in far fewer rounds"));
        }
        let action = match kind {
            StepKind::SetDevice => Action::SetDevice(self.target(&argument)?),
            StepKind::CreateContext => Action::CreateContext(self.target(&argument)?),
            StepKind::InitRuntime if argument.entries().is_ok_and(<[_]>::is_empty) => {
                Action::InitRuntime
            }
            StepKind::InitRuntime => {
                let help = "it opens the thread's device; choose that with `set_device` before it";
                return Err(argument.fault("`init_runtime` takes no value", help));
            }
            StepKind::Alloc => self.alloc(&argument)?,
            StepKind::Free => self.free(&argument)?,
            StepKind::Linear => self.linear(&argument)?,
            StepKind::Scatter => self.scatter(&argument)?,
            StepKind::Gather => self.gather(&argument)?,
            StepKind::StackLimit => Action::StackLimit(units::size(&argument)?),
            StepKind::Repeat => self.repeat(&argument)?,
            StepKind::Thread => Action::Thread(self.steps(&argument)?),
            StepKind::Mark => self.mark(argument)?,
        };
        let label = match &action {
            Action::Alloc {
                name: Some(name), ..
            }
            | Action::Gather {
                name: Some(name), ..
            }
            | Action::Free(name) => {
                format!("{} {name}", kind.name())
            }
            _ => kind.name().to_owned(),
        };
        self.sources.push(StepSource {
            location: self.source.locate(node.offset),
            label,
        });
        Ok(Step {
            id: self.sources.len() - 1,
            action,
        })
    }

    fn target(&self, node: &Node) -> Parsed<Target> {
        match (node.is("home"), &self.home) {
            (true, Home::None) => {
                Err(node.fault("this group has `home: none`", "name a device by its number"))
            }
            (true, _) => Ok(Target::Home),
            (false, _) => units::device(node, self.devices)
                .map(Target::Device)
                .map_err(|mut fault| {
                    if node
                        .text()
                        .is_ok_and(|text| text.starts_with(char::is_alphabetic))
                    {
                        fault.help = "write its number, counting from 0, or `home`".to_owned();
                    }
                    fault
                }),
        }
    }

    fn device(&self, fields: &Fields) -> Parsed<Target> {
        Ok(fields
            .optional("device", |node| self.target(node))?
            .unwrap_or(Target::Current))
    }

    fn declare(&mut self, fields: &Fields) -> Parsed<Option<String>> {
        fields.optional("name", |node| {
            let name = node.text()?.to_owned();
            if self.buffers.contains(&name) {
                let help = "`free` it first, choose another name, or leave the name out";
                return Err(node.fault(format!("buffer `{name}` already exists"), help));
            }
            if self.buffers.len() == MAX_BUFFERS {
                return Err(node.fault(
                    format!("over {MAX_BUFFERS} named buffers exist at once"),
                    "leave the name out, or free some",
                ));
            }
            Rc::make_mut(&mut self.buffers).insert(name.clone());
            Ok(name)
        })
    }

    fn existing(&self, node: &Node) -> Parsed<String> {
        let name = node.text()?.to_owned();
        let help = if self.buffers.contains(&name) {
            return Ok(name);
        } else if self.freed.contains(&name) {
            "it has already been freed; allocate it again first".to_owned()
        } else if self.buffers.is_empty() {
            format!("give an earlier step of this group `name: {name}`")
        } else {
            suggest(&name, &Vec::from_iter(self.buffers.iter()))
        };
        Err(node.fault(format!("unknown buffer `{name}`"), help))
    }

    fn alloc(&mut self, node: &Node) -> Parsed<Action> {
        let fields = node.fields(&grammar::ALLOC)?;
        let bytes = match (fields.get("size"), fields.get("shape"), fields.get("dtype")) {
            (Some(size), None, None) => product(size, &[units::size(size)?])?,
            (None, Some(shape), Some(dtype)) => {
                let mut factors =
                    vec![DTYPES[dtype.choice("dtype", &DTYPES.map(|dtype| dtype.0))?].1];
                for extent in shape.list()? {
                    factors.push(extent.number(1..=u64::MAX)?);
                }
                product(shape, &factors)?
            }
            (Some(size), ..) => {
                return Err(size.fault(
                    "the size is given twice",
                    "keep either `size`, or `shape` and `dtype`",
                ));
            }
            (None, Some(_), None) => return Err(fields.missing("`dtype`")),
            (None, None, _) => return Err(fields.missing("`size`, or `shape` and `dtype`")),
        };
        Ok(Action::Alloc {
            name: self.declare(&fields)?,
            blocks: vec![(self.device(&fields)?, bytes)],
        })
    }

    fn free(&mut self, node: &Node) -> Parsed<Action> {
        let name = self.existing(node)?;
        Rc::make_mut(&mut self.buffers).remove(&name);
        self.freed.push(name.clone());
        Ok(Action::Free(name))
    }

    fn linear(&mut self, node: &Node) -> Parsed<Action> {
        let fields = node.fields(&grammar::LINEAR)?;
        let inputs = fields.required("in")?.number(1..=u64::MAX)?;
        let outputs = fields.required("out")?.number(1..=u64::MAX)?;
        let device = self.device(&fields)?;
        let weight = product(node, &[inputs, outputs, F32])?;
        Ok(Action::Alloc {
            name: self.declare(&fields)?,
            blocks: vec![(device, weight), (device, outputs * F32)],
        })
    }

    fn scatter(&mut self, node: &Node) -> Parsed<Action> {
        let fields = node.fields(&grammar::SCATTER)?;
        let over = fields.optional("over", |over| {
            units::distinct(over, |node| self.target(node))
        })?;
        let over = over.unwrap_or_else(|| (0..self.devices).map(Target::Device).collect());
        let shards = over.len() as u64;
        let batch = fields.required("batch")?.number(shards..=u64::MAX)?;
        let per_sample = fields.required("per_sample")?;
        let sample_bytes = units::size(per_sample)?;
        product(per_sample, &[batch, sample_bytes])?;
        // The first devices take what does not divide evenly.
        let samples = |shard| batch / shards + u64::from(shard < batch % shards);
        let blocks = over
            .into_iter()
            .zip(0..)
            .map(|(device, shard)| (device, samples(shard) * sample_bytes));
        Ok(Action::Alloc {
            name: self.declare(&fields)?,
            blocks: blocks.collect(),
        })
    }

    fn gather(&mut self, node: &Node) -> Parsed<Action> {
        let fields = node.fields(&grammar::GATHER)?;
        let from = self.existing(fields.required("from")?)?;
        let to = self.target(fields.required("to")?)?;
        Ok(Action::Gather {
            name: self.declare(&fields)?,
            from,
            to,
        })
    }

    fn repeat(&mut self, node: &Node) -> Parsed<Action> {
        let fields = node.fields(&grammar::REPEAT)?;
        let times = fields.required("times")?.number(1..=u64::MAX)?;
        let before = self.buffers.clone();
        let outer = std::mem::replace(&mut self.in_repeat, true);
        let rounds = self.rounds;
        self.rounds = rounds.saturating_mul(times);
        let steps = self.steps(fields.required("steps")?)?;
        (self.in_repeat, self.rounds) = (outer, rounds);
        // Every round of the loop must start with the same named buffers as the first.
        let lost = before.difference(&self.buffers).next();
        let kept = self.buffers.difference(&before).next();
        match (lost, kept) {
            _ if times == 1 => {}
            (Some(name), _) => {
                let message = format!("buffer `{name}` is gone in the second round");
                return Err(node.fault(message, "free it after the loop, or allocate it inside"));
            }
            (_, Some(name)) => {
                let message = format!("buffer `{name}` already exists in the second round");
                return Err(node.fault(
                    message,
                    "free it inside the loop, or leave the name out to let it leak",
                ));
            }
            (None, None) => {}
        }
        Ok(Action::Repeat { times, steps })
    }

    fn mark(&mut self, node: Node) -> Parsed<Action> {
        let name = node.text()?.to_owned();
        if let Some(help) = mark_name_problem(&name) {
            return Err(node.fault(format!("`{name}` cannot name a mark"), help));
        }
        if self.in_repeat {
            return Err(node.fault(
                "a mark cannot be inside `repeat`",
                "move it before or after the loop",
            ));
        }
        if self.marks.iter().any(|mark| mark.is(&name)) {
            return Err(node.fault(
                format!("mark `{name}` is reached twice"),
                "give each mark its own name",
            ));
        }
        if self.marks.len() == MAX_MARKS {
            return Err(node.fault(
                format!("the group has over {MAX_MARKS} marks"),
                "keep those that a check or a reviewer needs",
            ));
        }
        self.marks.push(node);
        Ok(Action::Mark(name))
    }
}

/// Multiplies `factors` into the bytes of one allocation, and refuses 0 or an impossible size.
fn product(node: &Node, factors: &[u64]) -> Parsed<u64> {
    match factors
        .iter()
        .fold(1_u64, |product, factor| product.saturating_mul(*factor))
    {
        0 => Err(node.fault(
            "nothing can be allocated in 0 bytes",
            "write a size above 0",
        )),
        bytes @ ..=LARGEST_SIZE => Ok(bytes),
        _ => Err(node.fault("no GPU is that large", "make the allocation smaller")),
    }
}
