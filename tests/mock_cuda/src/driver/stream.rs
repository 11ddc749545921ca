//! Streams, whose work runs as late as it may: when something waits for it.

use super::capture::Capture;
use super::status::*;
use super::{Driver, Handle, driver, insert, thread_id};
use crate::ptx::Launch;
use std::collections::VecDeque;

const LEGACY: Handle = 1;
const PER_THREAD: Handle = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It is ordered with every stream of its context but the non-blocking ones.
    Legacy,
    PerThread(usize),
    Blocking,
    NonBlocking,
}

/// The point in a stream after a count of its work.
#[derive(Clone, Copy)]
pub struct Mark {
    pub stream: Handle,
    count: usize,
}

#[derive(Clone)]
pub enum Work {
    Launch { function: Handle, launch: Launch },
    Write { address: u64, bytes: Vec<u8> },
    Allocate(u64),
    Free(u64),
    WaitFor(Mark),
}

pub struct Stream {
    pub context: Handle,
    pub role: Role,
    pub capture: Option<Capture>,
    queue: VecDeque<Work>,
    done: usize,
    /// Its handle is gone, but its work has still to run.
    destroyed: bool,
}

impl Driver {
    pub fn create_stream(&mut self, context: Handle, role: Role) -> Handle {
        let queue = VecDeque::new();
        let stream = Stream { context, role, capture: None, queue, done: 0, destroyed: false };
        insert(&mut self.streams, stream)
    }

    /// The key in `streams` of a caller's handle, which may name a default stream.
    pub fn resolve(&mut self, handle: Handle) -> Status<Handle> {
        let role = match handle {
            0 | LEGACY => Role::Legacy,
            PER_THREAD => Role::PerThread(thread_id()),
            _ if self.streams.get(&handle).is_some_and(|it| !it.destroyed) => return Ok(handle),
            _ => return Err(INVALID_HANDLE),
        };
        let (context, _) = self.current()?;
        let known = self.streams.iter().find(|(_, it)| it.context == context && it.role == role);
        Ok(known.map(|(&key, _)| key).unwrap_or_else(|| self.create_stream(context, role)))
    }

    pub fn stream(&mut self, key: Handle) -> &mut Stream {
        self.streams.get_mut(&key).expect("the key was resolved")
    }

    pub fn end_of(&self, key: Handle) -> Mark {
        let count = self.streams.get(&key).map_or(0, |it| it.done + it.queue.len());
        Mark { stream: key, count }
    }

    pub fn has_reached(&self, mark: Mark) -> bool {
        self.streams.get(&mark.stream).is_none_or(|stream| stream.done >= mark.count)
    }

    /// Makes a stream wait as the legacy stream's rules say, and gives its end.
    pub fn order(&mut self, key: Handle) -> Status<Mark> {
        let Stream { context, role, .. } = self.streams[&key];
        let is_ordered = |other: &Stream| {
            let roles = [role, other.role];
            other.context == context
                && role != other.role
                && roles.contains(&Role::Legacy)
                && !roles.contains(&Role::NonBlocking)
        };
        self.invalidate_captures(STREAM_CAPTURE_IMPLICIT, |other, _| is_ordered(other))?;
        let busy = self.streams.iter().filter(|(_, it)| is_ordered(it) && !it.queue.is_empty());
        let waits: Vec<_> = busy.map(|(&other, _)| Work::WaitFor(self.end_of(other))).collect();
        self.stream(key).queue.extend(waits);
        Ok(self.end_of(key))
    }

    pub fn submit(&mut self, key: Handle, work: Work) -> Status {
        if let Some(capture) = &mut self.stream(key).capture {
            return capture.record(work);
        }
        self.order(key)?;
        self.stream(key).queue.push_back(work);
        Ok(())
    }

    pub fn synchronise(&mut self, handle: Handle) -> Status {
        let key = self.resolve(handle)?;
        self.invalidate_capture_of(key, STREAM_CAPTURE_UNSUPPORTED)?;
        self.refuse_beside_captures()?;
        let end = self.order(key)?;
        self.run_until(end);
        self.health(self.streams[&key].context)
    }

    pub fn run_until(&mut self, mark: Mark) {
        while !self.has_reached(mark) {
            let stream = self.stream(mark.stream);
            let (context, work) = (stream.context, stream.queue.pop_front());
            if let (Ok(()), Some(work)) = (self.health(context), work)
                && let Err(fault) = self.run(work, context)
            {
                LAUNCH_FAILED.because(&fault);
                self.contexts.entry(context).and_modify(|context| context.failed = true);
            }
            self.stream(mark.stream).done += 1;
        }
    }

    fn run(&mut self, work: Work, context: Handle) -> Result<(), String> {
        let (what, address, outcome) = match work {
            Work::Launch { function, launch } => {
                let function =
                    self.functions.get(&function).ok_or("a kernel was unloaded early")?;
                let device = self.contexts[&context].device;
                return launch.run(&function.kernel, &mut self.memory, device);
            }
            Work::WaitFor(mark) => {
                self.run_until(mark);
                return Ok(());
            }
            Work::Write { address, bytes } => {
                ("write", address, self.memory.write(address, &bytes))
            }
            Work::Allocate(it) => ("allocation", it, self.memory.find(it).map(|it| it.back())),
            Work::Free(address) => ("free", address, self.memory.free(address)),
        };
        outcome.ok_or_else(|| format!("a queued {what} at {address:#x} is outside live memory"))
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamCreate(stream: &mut Handle, flags: u32) -> Status {
    let role = *[Role::Blocking, Role::NonBlocking].get(flags as usize).ok_or(INVALID_VALUE)?;
    let mut driver = driver()?;
    let (context, _) = driver.current()?;
    *stream = driver.create_stream(context, role);
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Status {
    let mut driver = driver()?;
    require(driver.resolve(stream)? == stream, INVALID_HANDLE)?;
    let stream = driver.stream(stream);
    (stream.destroyed, stream.capture) = (true, None);
    driver.streams.retain(|_, it| !it.destroyed || !it.queue.is_empty());
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamSynchronize(stream: Handle) -> Status {
    driver()?.synchronise(stream)
}
