//! Stream capture, and the graphs that it makes.

use super::status::*;
use super::stream::{Role, Stream, Work};
use super::{Driver, Handle, driver, insert, thread_id};

pub const GLOBAL: i32 = 0;
pub const RELAXED: i32 = 2;

pub struct Capture {
    mode: i32,
    thread: usize,
    /// None once the capture has been invalidated.
    work: Option<Vec<Work>>,
}

impl Capture {
    pub fn record(&mut self, work: Work) -> Status {
        self.work.as_mut().map(|all| all.push(work)).ok_or(STREAM_CAPTURE_INVALIDATED)
    }
}

#[derive(Clone)]
pub struct Graph {
    pub context: Handle,
    work: Vec<Work>,
}

impl Driver {
    /// Fails with `error` if any capture conflicts with the call in hand.
    pub fn invalidate_captures(
        &mut self,
        error: Error,
        conflicts: impl Fn(&Stream, &Capture) -> bool,
    ) -> Status {
        let mut status = Ok(());
        for stream in self.streams.values_mut() {
            if stream.capture.as_ref().is_some_and(|capture| conflicts(stream, capture)) {
                status = status.and(invalidate(stream, error));
            }
        }
        status
    }

    pub fn invalidate_capture_of(&mut self, key: Handle, error: Error) -> Status {
        self.streams.get_mut(&key).map_or(Ok(()), |stream| invalidate(stream, error))
    }

    /// The check of what cuda.h calls a potentially unsafe call.
    pub fn refuse_beside_captures(&mut self) -> Status {
        let mode = self.thread().capture_mode;
        self.invalidate_captures(STREAM_CAPTURE_UNSUPPORTED, |_, capture| {
            match capture.thread == thread_id() {
                true => mode != RELAXED && capture.mode != RELAXED,
                false => mode == GLOBAL && capture.mode == GLOBAL,
            }
        })
    }
}

fn invalidate(stream: &mut Stream, error: Error) -> Status {
    let Some(capture) = &mut stream.capture else { return Ok(()) };
    capture.work = None;
    Err(error)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuThreadExchangeStreamCaptureMode(mode: &mut i32) -> Status {
    require((GLOBAL..=RELAXED).contains(mode), INVALID_VALUE)?;
    std::mem::swap(mode, &mut driver()?.thread().capture_mode);
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamBeginCapture_v2(stream: Handle, mode: i32) -> Status {
    require((GLOBAL..=RELAXED).contains(&mode), INVALID_VALUE)?;
    let mut driver = driver()?;
    let key = driver.resolve(stream)?;
    let stream = driver.stream(key);
    require(stream.role != Role::Legacy, STREAM_CAPTURE_UNSUPPORTED)?;
    require(stream.capture.is_none(), ILLEGAL_STATE)?;
    stream.capture = Some(Capture { mode, thread: thread_id(), work: Some(Vec::new()) });
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamEndCapture(stream: Handle, graph: &mut Handle) -> Status {
    let mut driver = driver()?;
    let key = driver.resolve(stream)?;
    let Capture { mode, thread, work } = driver.stream(key).capture.take().ok_or(ILLEGAL_STATE)?;
    *graph = 0;
    require(mode == RELAXED || thread == thread_id(), STREAM_CAPTURE_WRONG_THREAD)?;
    let (context, work) = (driver.stream(key).context, work.ok_or(STREAM_CAPTURE_INVALIDATED)?);
    *graph = insert(&mut driver.graphs, Graph { context, work });
    Ok(())
}

/// `status` is 0 for no capture, 1 for an active one and 2 for an invalidated one.
#[unsafe(no_mangle)]
pub extern "C" fn cuStreamIsCapturing(stream: Handle, status: &mut i32) -> Status {
    let mut driver = driver()?;
    let key = driver.resolve(stream)?;
    let stream = &driver.streams[&key];
    let blocks = |other: &Stream| {
        other.context == stream.context
            && other.role != Role::NonBlocking
            && other.capture.is_some()
    };
    let unusable = stream.role == Role::Legacy && driver.streams.values().any(blocks);
    require(!unusable, STREAM_CAPTURE_IMPLICIT)?;
    *status = stream.capture.as_ref().map_or(0, |it| if it.work.is_some() { 1 } else { 2 });
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGraphInstantiateWithFlags(
    executable: &mut Handle,
    graph: Handle,
    _flags: u64,
) -> Status {
    let graphs = &mut driver()?.graphs;
    let copy = graphs.get(&graph).ok_or(INVALID_VALUE)?.clone();
    *executable = insert(graphs, copy);
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGraphLaunch(executable: Handle, stream: Handle) -> Status {
    let mut driver = driver()?;
    let key = driver.resolve(stream)?;
    let graph = driver.graphs.get(&executable).ok_or(INVALID_VALUE)?.clone();
    require(graph.context == driver.stream(key).context, INVALID_CONTEXT)?;
    graph.work.into_iter().try_for_each(|work| driver.submit(key, work))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGraphDestroy(graph: Handle) -> Status {
    driver()?.graphs.remove(&graph).map(drop).ok_or(INVALID_VALUE)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGraphExecDestroy(executable: Handle) -> Status {
    cuGraphDestroy(executable)
}
