//! Modules and launches.

use super::context::capability;
use super::hooks::wait_while_held;
use super::status::*;
use super::stream::Work;
use super::{Handle, driver, insert, unique};
use crate::ptx::{Kernel, Launch, parse};
use std::ffi::{CStr, c_char};
use std::path::Path;

pub struct Function {
    pub module: Handle,
    pub kernel: Kernel,
}

fn compile(text: &str) -> Result<Vec<Kernel>, String> {
    if let Some(folder) = std::env::var_os("MOCK_PTX") {
        let path = Path::new(&folder).join(format!("{}-{}.ptx", std::process::id(), unique()));
        std::fs::write(&path, text).map_err(|error| format!("{}: {error}", path.display()))?;
    }
    let deleted = std::env::var("MOCK_DELETE").ok().filter(|text| !text.is_empty());
    let kernels = parse(text, deleted.as_deref())?;
    match kernels.iter().find(|kernel| kernel.target > capability()) {
        Some(kernel) => Err(format!("`.target sm_{}` is newer than the device", kernel.target)),
        None => Ok(kernels),
    }
}

/// The options are ignored: the cause of a failure goes to stderr.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuModuleLoadDataEx(
    module: &mut Handle,
    image: *const c_char,
    _count: u32,
    _options: usize,
    _values: usize,
) -> Status {
    wait_while_held()?;
    // SAFETY: PTX text ends in NUL.
    let text = unsafe { CStr::from_ptr(image) }.to_string_lossy();
    let kernels = compile(&text).map_err(|cause| INVALID_PTX.because(&cause))?;
    let mut driver = driver()?;
    let (context, _) = driver.current()?;
    *module = insert(&mut driver.modules, context);
    for kernel in kernels {
        insert(&mut driver.functions, Function { module: *module, kernel });
    }
    Ok(())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuModuleGetFunction(
    function: &mut Handle,
    module: Handle,
    name: *const c_char,
) -> Status {
    // SAFETY: the name ends in NUL.
    let (driver, name) = (driver()?, unsafe { CStr::from_ptr(name) }.to_string_lossy());
    require(driver.modules.contains_key(&module), INVALID_HANDLE)?;
    let is_wanted = |it: &Function| it.module == module && it.kernel.name == name;
    *function = *driver.functions.iter().rfind(|(_, it)| is_wanted(it)).ok_or(NOT_FOUND)?.0;
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuModuleUnload(module: Handle) -> Status {
    let mut driver = driver()?;
    driver.functions.retain(|_, function| function.module != module);
    driver.modules.remove(&module).map(drop).ok_or(INVALID_HANDLE)
}

/// `CUlaunchConfig`
#[repr(C)]
#[derive(Default)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: Handle,
    pub attributes: usize,
    pub attribute_count: u32,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuLaunchKernelEx(
    config: &LaunchConfig,
    function: Handle,
    parameters: *const *const u8,
    extra: usize,
) -> Status {
    let &LaunchConfig { grid, block, shared_bytes, stream, attribute_count, .. } = config;
    if (shared_bytes, attribute_count, extra) != (0, 0, 0) {
        return Err(NOT_SUPPORTED.because("dynamic shared memory, launch attributes or `extra`"));
    }
    let mut driver = driver()?;
    let (key, (context, _)) = (driver.resolve(stream)?, driver.current()?);
    let Function { module, kernel } = driver.functions.get(&function).ok_or(INVALID_HANDLE)?;
    if driver.modules[module] != context || driver.streams[&key].context != context {
        return Err(INVALID_HANDLE.because("the kernel or the stream is of another context"));
    }

    let mut launch = Launch { grid, block, parameters: vec![0; kernel.parameters.size()] };
    launch.check(kernel).map_err(|cause| INVALID_VALUE.because(&cause))?;
    for (index, range) in kernel.parameters.variables.iter().enumerate() {
        // SAFETY: the caller gives each of the kernel's parameters.
        let bytes = unsafe { std::slice::from_raw_parts(*parameters.add(index), range.len()) };
        launch.parameters[range.clone()].copy_from_slice(bytes);
    }
    driver.thread().launches.push([grid[0], grid[1], block[0], block[1]]);
    if driver.thread().skips_kernels {
        return Ok(());
    }
    driver.submit(key, Work::Launch { function, launch })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Handle,
    parameters: *const *const u8,
    extra: usize,
) -> Status {
    let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
    let config = LaunchConfig { grid, block, shared_bytes, stream, ..LaunchConfig::default() };
    // SAFETY: the contract is the same.
    unsafe { cuLaunchKernelEx(&config, function, parameters, extra) }
}
