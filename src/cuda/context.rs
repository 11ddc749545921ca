//! The context that a call runs in, with its kernels.
//!
//! Caches go by a context's id, which unlike its address is never used again.

use super::cache::Cache;
use super::driver::*;
use super::variant::Variant;
use crate::error::{Result, refuse, require};

/// A context that is current for as long as this lives.
pub struct Context {
    pub driver: &'static Driver,
    pub device: i32,
    pub handle: Handle,
    pub id: u64,
    pushed: bool,
}

impl Context {
    /// The stream's context. A default stream has none of its own: it gets the current one if that
    /// is on `device`, where the data is, and otherwise that device's primary context.
    pub fn of_stream(driver: &'static Driver, stream: Stream, device: i32) -> Result<Self> {
        let (mut context, mut current_device) = (0, -1);
        // SAFETY: these handles are the driver's own.
        unsafe {
            if !stream.is_default() {
                return Self::enter(driver, driver.context_of(stream)?);
            }
            driver.cuCtxGetCurrent(&mut context)?;
            if context != 0 {
                driver.cuCtxGetDevice(&mut current_device)?;
            }
            match current_device == device {
                true => Self::enter(driver, context),
                false => Self::primary(driver, device),
            }
        }
    }

    /// lipv never releases it.
    pub fn primary(driver: &'static Driver, device: i32) -> Result<Self> {
        static RETAINED: Cache<i32, Handle> = Cache::new();
        let mut context = 0;
        // SAFETY: the handle is the driver's own.
        unsafe {
            let retain = || driver.cuDevicePrimaryCtxRetain(&mut context, device).map(|()| context);
            Self::enter(driver, RETAINED.get(device, || driver.beside_captures(retain))?)
        }
    }

    /// # Safety
    /// The context must be alive.
    pub unsafe fn enter(driver: &'static Driver, context: Handle) -> Result<Self> {
        let mut entered = Self { driver, device: 0, handle: context, id: 0, pushed: false };
        let mut current = 0;
        // SAFETY: the caller's promise.
        unsafe {
            driver.cuCtxGetCurrent(&mut current)?;
            if current != context {
                driver.cuCtxPushCurrent_v2(context)?;
                entered.pushed = true;
            }
            driver.cuCtxGetDevice(&mut entered.device)?;
            driver.cuCtxGetId(context, &mut entered.id)?;
        }
        Ok(entered)
    }

    /// Compiles `source` on first use. Kernels stay until their context goes.
    pub fn kernel(&self, variant: &Variant, source: fn(&Variant, i32) -> String) -> Result<Handle> {
        static KERNELS: Cache<(u64, Variant), Handle> = Cache::new();
        let compile = || {
            let capability = self.capability(variant)?;
            require_headroom()?;
            let (text, name) = (source(variant, capability) + "\0", variant.name() + "\0");
            let (mut module, mut function, mut log) = (0, 0, [0u8; 300]);
            let options = [JIT_ERROR_LOG_BUFFER, JIT_ERROR_LOG_BUFFER_SIZE];
            let mut values = [log.as_mut_ptr().expose_provenance(), log.len()];
            // SAFETY: both texts end in NUL, and the log has the stated size.
            unsafe {
                let (options, values) = (options.as_ptr(), values.as_mut_ptr());
                let loaded =
                    self.driver.cuModuleLoadDataEx(&mut module, text.as_ptr(), 2, options, values);
                if loaded.is_err() && log[0] != 0 {
                    let log = String::from_utf8_lossy(&log);
                    refuse!(LIPV_ERROR_CUDA, "the driver could not compile a kernel: {log}");
                }
                loaded?;
                self.driver.cuModuleGetFunction(&mut function, module, name.as_ptr())?;
            }
            Ok(function)
        };
        KERNELS.get((self.id, *variant), || self.driver.beside_captures(compile))
    }

    /// The compute capability, such as 90, if it is enough.
    fn capability(&self, variant: &Variant) -> Result<i32> {
        let (major, minor) = (self.attribute(CAPABILITY_MAJOR)?, self.attribute(CAPABILITY_MINOR)?);
        require!(
            major >= 7,
            LIPV_ERROR_NO_CUDA,
            "the GPU has compute capability {major}.{minor}, but lipv needs 7.0 or later"
        );
        require!(
            major >= 8 || !variant.writes_bf16(),
            LIPV_ERROR_UNSUPPORTED,
            "bf16 outputs need a GPU of compute capability 8.0 or later"
        );
        Ok(10 * major + minor)
    }

    pub fn attribute(&self, attribute: i32) -> Result<i32> {
        let mut value = 0;
        // SAFETY: the device is the context's.
        unsafe { self.driver.cuDeviceGetAttribute(&mut value, attribute, self.device) }?;
        Ok(value)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: `enter` pushed it.
            let _ = unsafe { self.driver.cuCtxPopCurrent_v2(&mut 0) };
        }
    }
}
