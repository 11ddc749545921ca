//! Devices and contexts.

use super::status::*;
use super::{Driver, Handle, driver, lock, unique};

pub const DEVICES: i32 = 2;
/// A green context's own handle is this far above the handle that it converts to.
const GREEN_OFFSET: Handle = 1 << 40;

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Primary,
    Created,
    Green,
}

pub struct Context {
    pub device: i32,
    pub origin: Origin,
    /// Whether any of its work has faulted. No more of it runs after that.
    pub failed: bool,
    id: u64,
}

pub fn capability() -> i32 {
    let parse = |text: String| text.parse().expect("MOCK_CAPABILITY is a number, such as 90");
    std::env::var("MOCK_CAPABILITY").map_or(90, parse)
}

pub fn has_pools() -> bool {
    std::env::var_os("MOCK_NO_POOLS").is_none()
}

pub fn check_device(device: i32) -> Status {
    require((0..DEVICES).contains(&device), INVALID_DEVICE)
}

impl Driver {
    /// As with a real driver, it may get the handle of one that was destroyed, but not its id.
    pub fn create_context(&mut self, device: i32, origin: Origin) -> Status<Handle> {
        check_device(device)?;
        let handle = (100..).find(|it| !self.contexts.contains_key(it)).ok_or(OUT_OF_MEMORY)?;
        self.contexts
            .insert(handle, Context { device, origin, failed: false, id: unique() as u64 });
        Ok(handle)
    }

    /// The current context and its device.
    pub fn current(&mut self) -> Status<(Handle, i32)> {
        let handle = *self.thread().contexts.last().ok_or(INVALID_CONTEXT)?;
        Ok((handle, self.contexts.get(&handle).ok_or(CONTEXT_IS_DESTROYED)?.device))
    }

    fn context_of(&mut self, stream: Handle) -> Status<(Handle, Origin)> {
        let stream = self.resolve(stream)?;
        let context = self.streams[&stream].context;
        Ok((context, self.contexts[&context].origin))
    }

    fn finish_context(&mut self, context: Handle) -> Status {
        self.invalidate_captures(STREAM_CAPTURE_UNSUPPORTED, |stream, _| {
            stream.context == context
        })?;
        let streams = self.streams.iter().filter(|(_, stream)| stream.context == context);
        for stream in streams.map(|(&handle, _)| handle).collect::<Vec<_>>() {
            self.run_until(self.end_of(stream));
        }
        self.health(context)
    }

    pub fn health(&self, context: Handle) -> Status {
        require(!self.contexts[&context].failed, LAUNCH_FAILED)
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuInit(flags: u32) -> Status {
    lock().initialised = true;
    require(flags == 0, INVALID_VALUE)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetCount(count: &mut i32) -> Status {
    driver().map(|_| *count = DEVICES)
}

/// The figures are an A100's, or from capability 90 an H100's.
#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetAttribute(value: &mut i32, attribute: i32, device: i32) -> Status {
    const MULTIPROCESSOR_COUNT: i32 = 16;
    const COMPUTE_CAPABILITY_MAJOR: i32 = 75;
    const COMPUTE_CAPABILITY_MINOR: i32 = 76;
    const MEMORY_POOLS_SUPPORTED: i32 = 115;
    check_device(device)?;
    *value = match attribute {
        MULTIPROCESSOR_COUNT if capability() >= 90 => 132,
        MULTIPROCESSOR_COUNT => 108,
        COMPUTE_CAPABILITY_MAJOR => capability() / 10,
        COMPUTE_CAPABILITY_MINOR => capability() % 10,
        MEMORY_POOLS_SUPPORTED => has_pools().into(),
        _ => return Err(INVALID_VALUE.because(&format!("unknown device attribute {attribute}"))),
    };
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDevicePrimaryCtxRetain(context: &mut Handle, device: i32) -> Status {
    let mut driver = driver()?;
    let is_primary = |it: &Context| it.device == device && it.origin == Origin::Primary;
    *context = match driver.contexts.iter().find(|(_, it)| is_primary(it)) {
        Some((&primary, _)) => primary,
        None => driver.create_context(device, Origin::Primary)?,
    };
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxCreate_v2(context: &mut Handle, _flags: u32, device: i32) -> Status {
    *context = driver()?.create_context(device, Origin::Created)?;
    cuCtxPushCurrent_v2(*context)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxDestroy_v2(context: Handle) -> Status {
    destroy(context, Origin::Created)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGreenCtxDestroy(green: Handle) -> Status {
    destroy(green.wrapping_sub(GREEN_OFFSET), Origin::Green)
}

fn destroy(context: Handle, origin: Origin) -> Status {
    let driver = &mut *driver()?;
    require(driver.contexts.get(&context).is_some_and(|it| it.origin == origin), INVALID_CONTEXT)?;
    // A fault has been reported, and destroying the context is the way to recover from it.
    let _ = driver.finish_context(context);
    driver.thread().contexts.pop_if(|current| *current == context);
    driver.contexts.remove(&context);
    driver.streams.retain(|_, stream| stream.context != context);
    driver.events.retain(|_, event| event.context != context);
    driver.modules.retain(|_, owner| *owner != context);
    driver.functions.retain(|_, function| driver.modules.contains_key(&function.module));
    driver.graphs.retain(|_, graph| graph.context != context);
    // A green context is its primary one with fewer multiprocessors, so its memory lives on.
    if origin != Origin::Green {
        driver.memory.free_all_of(context);
    }
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxPushCurrent_v2(context: Handle) -> Status {
    let mut driver = driver()?;
    require(driver.contexts.contains_key(&context), INVALID_CONTEXT)?;
    driver.thread().contexts.push(context);
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxPopCurrent_v2(context: Option<&mut Handle>) -> Status {
    *context.unwrap_or(&mut 0) = driver()?.thread().contexts.pop().ok_or(INVALID_CONTEXT)?;
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxGetCurrent(context: &mut Handle) -> Status {
    *context = driver()?.thread().contexts.last().copied().unwrap_or(0);
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxGetDevice(device: &mut i32) -> Status {
    (_, *device) = driver()?.current()?;
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxGetId(context: Handle, id: &mut u64) -> Status {
    let mut driver = driver()?;
    let context = if context == 0 { driver.current()?.0 } else { context };
    *id = driver.contexts.get(&context).ok_or(INVALID_CONTEXT)?.id;
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxSynchronize() -> Status {
    let mut driver = driver()?;
    let (context, _) = driver.current()?;
    driver.refuse_beside_captures()?;
    driver.finish_context(context)
}

/// It refuses a green context's stream, as CUDA 12 does.
#[unsafe(no_mangle)]
pub extern "C" fn cuStreamGetCtx(stream: Handle, context: &mut Handle) -> Status {
    let (handle, origin) = driver()?.context_of(stream)?;
    require(origin != Origin::Green, NOT_SUPPORTED).map(|()| *context = handle)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamGetGreenCtx(stream: Handle, green: &mut Handle) -> Status {
    let (handle, origin) = driver()?.context_of(stream)?;
    *green = if origin == Origin::Green { handle + GREEN_OFFSET } else { 0 };
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxFromGreenCtx(context: &mut Handle, green: Handle) -> Status {
    let handle = green.wrapping_sub(GREEN_OFFSET);
    let origin = driver()?.contexts.get(&handle).map(|it| it.origin);
    require(origin == Some(Origin::Green), INVALID_CONTEXT).map(|()| *context = handle)
}
