//! Allocations, pools, copies and what a pointer points to.

use super::context::{check_device, has_pools};
use super::hooks::wait_while_held;
use super::status::*;
use super::stream::Work;
use super::{Driver, Handle, driver, insert};
use crate::memory::Kind;

fn allocate(address: &mut u64, size: usize, kind: Kind) -> Status {
    require(size > 0, INVALID_VALUE)?;
    let mut driver = driver()?;
    let (context, device) = driver.current()?;
    driver.refuse_beside_captures()?;
    *address = driver.memory.allocate(size, kind, device, context).ok_or(OUT_OF_MEMORY)?;
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemAlloc_v2(address: &mut u64, size: usize) -> Status {
    wait_while_held()?;
    allocate(address, size, Kind::Device)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemAllocHost_v2(address: &mut u64, size: usize) -> Status {
    allocate(address, size, Kind::Pinned)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemAllocManaged(address: &mut u64, size: usize, _flags: u32) -> Status {
    allocate(address, size, Kind::Managed)
}

/// It waits for nothing, since cuda.h only says that it may.
#[unsafe(no_mangle)]
pub extern "C" fn cuMemFree_v2(address: u64) -> Status {
    let mut driver = driver()?;
    driver.current()?;
    driver.refuse_beside_captures()?;
    driver.memory.free(address).ok_or(INVALID_VALUE)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemFreeHost(address: u64) -> Status {
    cuMemFree_v2(address)
}

/// The start of `CUmemPoolProps`.
#[repr(C)]
pub struct PoolProperties {
    pub allocation_type: i32,
    pub handle_types: i32,
    pub location_type: i32,
    pub device: i32,
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemPoolCreate(pool: &mut Handle, properties: &PoolProperties) -> Status {
    const TYPE_PINNED: i32 = 1;
    const LOCATION_DEVICE: i32 = 1;
    let &PoolProperties { allocation_type, handle_types, location_type, device } = properties;
    let kind = (allocation_type, handle_types, location_type);
    require(kind == (TYPE_PINNED, 0, LOCATION_DEVICE), INVALID_VALUE)?;
    check_device(device)?;
    require(has_pools(), NOT_SUPPORTED)?;
    let mut driver = driver()?;
    driver.refuse_beside_captures()?;
    *pool = insert(&mut driver.pools, device);
    Ok(())
}

/// No attribute has an effect, because a pool here keeps nothing that is freed.
#[unsafe(no_mangle)]
pub extern "C" fn cuMemPoolSetAttribute(
    pool: Handle,
    attribute: i32,
    value: Option<&u8>,
) -> Status {
    let mut driver = driver()?;
    driver.refuse_beside_captures()?;
    let known = driver.pools.contains_key(&pool) && matches!(attribute, 1..=4 | 6 | 8);
    require(known && value.is_some(), INVALID_VALUE)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemPoolDestroy(pool: Handle) -> Status {
    driver()?.pools.remove(&pool).map(drop).ok_or(INVALID_VALUE)
}

/// A stream-ordered allocation or free that is not captured is as unsafe as a plain one.
fn is_captured(driver: &mut Driver, key: Handle) -> Status<bool> {
    match driver.stream(key).capture {
        Some(_) => Ok(true),
        None => driver.refuse_beside_captures().and(Ok(false)),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemAllocFromPoolAsync(
    address: &mut u64,
    size: usize,
    pool: Handle,
    stream: Handle,
) -> Status {
    require(size > 0, INVALID_VALUE)?;
    let mut driver = driver()?;
    let (key, device) = (driver.resolve(stream)?, *driver.pools.get(&pool).ok_or(INVALID_VALUE)?);
    let kind = if is_captured(&mut driver, key)? { Kind::Graph } else { Kind::Pool };
    *address = driver.memory.allocate(size, kind, device, 0).ok_or(OUT_OF_MEMORY)?;
    driver.submit(key, Work::Allocate(*address))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemFreeAsync(address: u64, stream: Handle) -> Status {
    let mut driver = driver()?;
    let key = driver.resolve(stream)?;
    let capturing = is_captured(&mut driver, key)?;
    let allocation = driver.memory.find(address).ok_or(INVALID_VALUE)?;
    let allowed = !capturing || allocation.kind == Kind::Graph;
    require(allowed && allocation.range.start == address, INVALID_VALUE)?;
    driver.submit(key, Work::Free(address))
}

fn queue_write(address: u64, bytes: Vec<u8>, stream: Handle) -> Status {
    let mut driver = driver()?;
    let key = driver.resolve(stream)?;
    if bytes.is_empty() {
        return Ok(());
    }
    let end = driver.memory.find(address).ok_or(INVALID_VALUE)?.range.end;
    require(address + bytes.len() as u64 <= end, INVALID_VALUE)?;
    driver.submit(key, Work::Write { address, bytes })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemsetD32Async(
    address: u64,
    value: u32,
    count: usize,
    stream: Handle,
) -> Status {
    require(address.is_multiple_of(4), INVALID_VALUE)?;
    queue_write(address, value.to_le_bytes().repeat(count), stream)
}

/// It reads the source at once, as a real driver does with pageable memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    to: u64,
    from: *const u8,
    size: usize,
    stream: Handle,
) -> Status {
    // SAFETY: the caller gives `size` bytes.
    queue_write(to, unsafe { std::slice::from_raw_parts(from, size) }.to_vec(), stream)
}

/// It waits for the stream, as a real driver does with pageable memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemcpyDtoHAsync_v2(
    to: *mut u8,
    from: u64,
    size: usize,
    stream: Handle,
) -> Status {
    let mut driver = driver()?;
    driver.synchronise(stream)?;
    let bytes = driver.memory.read(from, size).ok_or(INVALID_VALUE)?;
    // SAFETY: the caller gives room for `size` bytes.
    unsafe { to.copy_from(bytes.as_ptr(), size) };
    Ok(())
}

/// Memory that the driver does not know gives zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuPointerGetAttributes(
    count: u32,
    attributes: *const i32,
    values: *const *mut u8,
    address: u64,
) -> Status {
    const CONTEXT: i32 = 1;
    const MEMORY_TYPE: i32 = 2;
    const BUFFER_ID: i32 = 7;
    const IS_MANAGED: i32 = 8;
    const DEVICE_ORDINAL: i32 = 9;
    const RANGE_START_ADDR: i32 = 11;
    const RANGE_SIZE: i32 = 12;
    let mut driver = driver()?;
    let found = driver.memory.find(address).map(|it| &*it);
    for index in 0..count as usize {
        // SAFETY: the caller gives `count` of each.
        let (attribute, to) = unsafe { (*attributes.add(index), *values.add(index)) };
        let (size, value) = match attribute {
            CONTEXT => (8, found.map(|it| it.context as u64)),
            MEMORY_TYPE => (4, found.map(|it| if it.kind == Kind::Pinned { 1 } else { 2 })),
            BUFFER_ID => (8, found.map(|it| it.id)),
            IS_MANAGED => (4, found.map(|it| (it.kind == Kind::Managed).into())),
            DEVICE_ORDINAL => (4, found.map(|it| it.device as u64)),
            RANGE_START_ADDR => (8, found.map(|it| it.range.start)),
            RANGE_SIZE => (8, found.map(|it| it.range.end - it.range.start)),
            _ => return Err(INVALID_VALUE.because(&format!("unknown attribute {attribute}"))),
        };
        // SAFETY: the caller gives room for the attribute's type.
        unsafe { to.copy_from(value.unwrap_or(0).to_le_bytes().as_ptr(), size) };
    }
    Ok(())
}
