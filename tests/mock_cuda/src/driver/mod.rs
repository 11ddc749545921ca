//! The driver's state, which one lock guards. Names and numbers are those of cuda.h.

pub mod allocation;
pub mod capture;
pub mod context;
pub mod event;
pub mod hooks;
pub mod module;
pub mod status;
pub mod stream;

use crate::memory::Memory;
use status::*;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard};

/// A context, stream, event, module, function, pool or graph.
pub type Handle = usize;

#[derive(Default)]
pub struct Driver {
    initialised: bool,
    memory: Memory,
    threads: BTreeMap<usize, Thread>,
    contexts: BTreeMap<Handle, context::Context>,
    streams: BTreeMap<Handle, stream::Stream>,
    events: BTreeMap<Handle, event::Event>,
    /// Each module's context.
    modules: BTreeMap<Handle, Handle>,
    functions: BTreeMap<Handle, module::Function>,
    /// Each pool's device.
    pools: BTreeMap<Handle, i32>,
    graphs: BTreeMap<Handle, capture::Graph>,
}

#[derive(Default)]
struct Thread {
    contexts: Vec<Handle>,
    capture_mode: i32,
    launches: Vec<[u32; 4]>,
    skips_kernels: bool,
}

impl Driver {
    fn thread(&mut self) -> &mut Thread {
        self.threads.entry(thread_id()).or_default()
    }
}

fn lock() -> MutexGuard<'static, Driver> {
    static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);
    DRIVER.lock().unwrap()
}

fn driver() -> Status<MutexGuard<'static, Driver>> {
    Some(lock()).filter(|driver| driver.initialised).ok_or(NOT_INITIALIZED)
}

/// A number that is never given again, and is no default stream's handle.
fn unique() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1 << 20);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn insert<T>(objects: &mut BTreeMap<Handle, T>, object: T) -> Handle {
    let handle = unique();
    objects.insert(handle, object);
    handle
}

fn thread_id() -> usize {
    thread_local!(static ID: usize = unique());
    ID.with(|id| *id)
}
