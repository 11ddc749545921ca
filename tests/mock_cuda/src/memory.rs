//! Global memory: the allocations of both devices.

use std::collections::BTreeMap;
use std::ops::Range;

/// What fresh memory and registers hold. It is a large finite number in every type.
pub const GARBAGE: u64 = 0x7b7b_7b7b_7b7b_7b7b;
/// Device addresses count up from here, where the host maps nothing, and are never used again.
const FIRST_DEVICE_ADDRESS: u64 = 1 << 45;
const ALIGNMENT: u64 = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Device,
    /// Stream-ordered memory has its address at once, and its bytes when its stream gets there.
    Pool,
    /// Like `Pool`, but it keeps its address when freed, for the graph's next launch.
    Graph,
    Pinned,
    Managed,
}

impl Kind {
    pub fn is_on_host(self) -> bool {
        matches!(self, Self::Pinned | Self::Managed)
    }
}

/// Zeroed pages, which cost nothing until they are touched.
struct Pages(&'static mut [u8]);

impl Pages {
    fn new(size: usize) -> Option<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the mapping is new, and is this value's until it is dropped.
        unsafe {
            let start = libc::mmap(std::ptr::null_mut(), size, access, flags, -1, 0);
            (start != libc::MAP_FAILED)
                .then(|| Self(std::slice::from_raw_parts_mut(start.cast(), size)))
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: `new` mapped exactly this.
        unsafe { libc::munmap(self.0.as_mut_ptr().cast(), self.0.len()) };
    }
}

/// The bytes from the address `start`. They are stored exclusive-ored with `key`, so that a
/// device's untouched pages read as garbage.
pub struct Window<'a> {
    pub start: u64,
    pub bytes: &'a mut [u8],
    pub key: u64,
}

impl Window<'_> {
    pub fn load<const SIZE: usize>(&self, address: u64, signed: bool) -> u64 {
        let (mut word, unused) = ([0; 8], 64 - 8 * SIZE);
        word[..SIZE].copy_from_slice(&self.bytes[(address - self.start) as usize..][..SIZE]);
        let at_top = (u64::from_le_bytes(word) ^ self.key) << unused;
        if signed { (at_top as i64 >> unused) as u64 } else { at_top >> unused }
    }

    pub fn store<const SIZE: usize>(&mut self, address: u64, value: u64) {
        let word = (value ^ self.key).to_le_bytes();
        self.bytes[(address - self.start) as usize..][..SIZE].copy_from_slice(&word[..SIZE]);
    }
}

pub struct Allocation {
    pub range: Range<u64>,
    pub kind: Kind,
    pub device: i32,
    /// Zero for stream-ordered memory, which belongs to no context.
    pub context: usize,
    pub id: u64,
    pages: Option<Pages>,
}

impl Allocation {
    /// Its bytes, if it is live.
    pub fn window(&mut self) -> Option<Window<'_>> {
        let key = if self.kind.is_on_host() { 0 } else { GARBAGE };
        Some(Window { start: self.range.start, bytes: self.pages.as_mut()?.0, key })
    }

    /// Gives stream-ordered memory its bytes.
    pub fn back(&mut self) {
        self.pages = Pages::new((self.range.end - self.range.start) as usize);
    }
}

#[derive(Default)]
pub struct Memory {
    allocations: BTreeMap<u64, Allocation>,
    made: u64,
    device_bytes: u64,
}

impl Memory {
    pub fn allocate(
        &mut self,
        size: usize,
        kind: Kind,
        device: i32,
        context: usize,
    ) -> Option<u64> {
        let pages = Pages::new(size)?;
        let mut start = FIRST_DEVICE_ADDRESS + self.device_bytes;
        if kind.is_on_host() {
            pages.0.fill(GARBAGE as u8);
            start = pages.0.as_mut_ptr().expose_provenance() as u64;
        } else {
            // The gap keeps an overrun out of the next allocation.
            self.device_bytes += (size as u64).next_multiple_of(ALIGNMENT) + 257 * ALIGNMENT;
        }
        self.made += 1;
        let (range, id) = (start..start + size as u64, self.made);
        let pages = (!matches!(kind, Kind::Pool | Kind::Graph)).then_some(pages);
        self.allocations.insert(start, Allocation { range, kind, device, context, id, pages });
        Some(start)
    }

    /// Gives None if no live allocation starts at `address`.
    pub fn free(&mut self, address: u64) -> Option<()> {
        let allocation = self.allocations.get_mut(&address)?;
        allocation.pages.take()?;
        if allocation.kind != Kind::Graph {
            self.allocations.remove(&address);
        }
        Some(())
    }

    pub fn free_all_of(&mut self, context: usize) {
        self.allocations.retain(|_, allocation| allocation.context != context);
    }

    pub fn live(&self) -> usize {
        self.allocations.values().filter(|allocation| allocation.pages.is_some()).count()
    }

    pub fn find(&mut self, address: u64) -> Option<&mut Allocation> {
        let (_, allocation) = self.allocations.range_mut(..=address).next_back()?;
        allocation.range.contains(&address).then_some(allocation)
    }

    /// The stored bytes of a range and their key, if the range is in one live allocation.
    fn stored(&mut self, address: u64, size: usize) -> Option<(&mut [u8], u8)> {
        let Window { start, bytes, key } = self.find(address)?.window()?;
        Some((bytes[(address - start) as usize..].get_mut(..size)?, key as u8))
    }

    pub fn write(&mut self, address: u64, from: &[u8]) -> Option<()> {
        let (stored, key) = self.stored(address, from.len())?;
        stored.iter_mut().zip(from).for_each(|(stored, byte)| *stored = byte ^ key);
        Some(())
    }

    pub fn read(&mut self, address: u64, size: usize) -> Option<Vec<u8>> {
        let (stored, key) = self.stored(address, size)?;
        Some(stored.iter().map(|stored| stored ^ key).collect())
    }
}
