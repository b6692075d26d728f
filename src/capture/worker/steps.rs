//! Carries out a plan's steps.

use std::{collections::HashMap, env, path::PathBuf, process, thread};

use super::{
    NO_THREAD, Plan,
    driver::{self, Block, Context},
};
use crate::{
    native::wire::{self, Connection, Message},
    scenario::{Action, END, Step, Target},
};

struct Worker {
    socket: PathBuf,
    begin_step: extern "C" fn(usize),
    home: Option<usize>,
    primaries: HashMap<usize, Context>,
    buffers: HashMap<String, Vec<Block>>,
}

pub fn follow(plan: &Plan) -> Result<(), String> {
    let socket = env::var_os(wire::SOCKET_VAR)
        .ok_or("only the runner can start a step worker")?
        .into();
    let mut worker = Worker {
        socket,
        begin_step: driver::step_function()?,
        home: plan.home,
        primaries: HashMap::new(),
        buffers: HashMap::new(),
    };
    worker.run(&plan.steps, &mut 0)?;
    worker.tell(&Message::Mark(END.to_owned()))
}

impl Worker {
    fn tell(&self, message: &Message) -> Result<(), String> {
        let sent = Connection::open(&self.socket).and_then(|mut runner| runner.send(message));
        sent.map_err(|error| format!("lost the runner: {error}"))
    }

    /// `current` is the thread's device.
    fn run(&mut self, steps: &[Step], current: &mut usize) -> Result<(), String> {
        steps.iter().try_for_each(|step| {
            (self.begin_step)(step.id);
            self.act(&step.action, current)
        })
    }

    fn act(&mut self, action: &Action, current: &mut usize) -> Result<(), String> {
        let (home, thread_device) = (self.home, *current);
        let device = |target: &Target| match target {
            Target::Device(device) => Ok(*device),
            Target::Home => home.ok_or("this process has no home"),
            Target::Current => Ok(thread_device),
        };
        match action {
            Action::SetDevice(target) => {
                *current = device(target)?;
                self.primary(*current)?.make_current()
            }
            Action::InitRuntime => self.primary(*current)?.make_current(),
            Action::CreateContext(target) => Context::create(device(target)?).map(drop),
            Action::Alloc { name, blocks } => {
                let blocks = blocks
                    .iter()
                    .map(|(target, bytes)| self.primary(device(target)?)?.allocate(*bytes));
                let blocks = blocks.collect::<Result<_, _>>()?;
                self.keep(name, blocks);
                Ok(())
            }
            Action::Free(name) => self
                .buffers
                .remove(name)
                .into_iter()
                .flatten()
                .try_for_each(Block::free),
            Action::Gather { name, from, to } => {
                let context = self.primary(device(to)?)?;
                let shards = &self.buffers[from];
                let gathered = context.allocate(shards.iter().map(Block::bytes).sum())?;
                gathered.fill_from(shards)?;
                self.keep(name, vec![gathered]);
                Ok(())
            }
            Action::StackLimit(bytes) => self.primary(*current)?.set_stack_limit(*bytes),
            Action::Repeat { times, steps } => {
                (0..*times).try_for_each(|_| self.run(steps, current))
            }
            // The thread is joined immediately, so that no figure depends on scheduling.
            Action::Thread(steps) => thread::scope(|scope| {
                let started =
                    thread::Builder::new().spawn_scoped(scope, || self.run(steps, &mut 0));
                let thread = started.unwrap_or_else(|error| {
                    eprint!("no thread for a `thread` step: {error}");
                    process::exit(NO_THREAD)
                });
                thread
                    .join()
                    .unwrap_or_else(|_| Err("the thread panicked".to_owned()))
            }),
            Action::Mark(name) => self.tell(&Message::Mark(name.clone())),
        }
    }

    fn primary(&mut self, device: usize) -> Result<Context, String> {
        if let Some(context) = self.primaries.get(&device) {
            return Ok(*context);
        }
        let context = Context::primary(device)?;
        self.primaries.insert(device, context);
        Ok(context)
    }

    /// Remembers named blocks for later steps. Unnamed ones are forgotten, but stay allocated.
    fn keep(&mut self, name: &Option<String>, blocks: Vec<Block>) {
        self.buffers.extend(name.clone().map(|name| (name, blocks)));
    }
}
