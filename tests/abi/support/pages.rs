//! Whole pages of memory, with an unmapped one on each side.

pub use system::*;

#[cfg(unix)]
mod system {
    pub fn size() -> usize {
        unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
    }

    pub fn map_between_guards(bytes: usize) -> *mut u8 {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        unsafe {
            let start =
                libc::mmap(std::ptr::null_mut(), bytes + 2 * size(), 0, flags, -1, 0).add(size());
            assert_eq!(libc::mprotect(start, bytes, libc::PROT_READ | libc::PROT_WRITE), 0);
            start.cast()
        }
    }

    pub unsafe fn unmap(start: *mut u8, bytes: usize) {
        unsafe { libc::munmap(start.sub(size()).cast(), bytes + 2 * size()) };
    }
}

#[cfg(windows)]
mod system {
    use windows_sys::Win32::System::Memory::*;

    pub fn size() -> usize {
        4096
    }

    pub fn map_between_guards(bytes: usize) -> *mut u8 {
        unsafe {
            let all =
                VirtualAlloc(std::ptr::null(), bytes + 2 * size(), MEM_RESERVE, PAGE_NOACCESS);
            VirtualAlloc(all.add(size()), bytes, MEM_COMMIT, PAGE_READWRITE).cast()
        }
    }

    pub unsafe fn unmap(start: *mut u8, _: usize) {
        unsafe { VirtualFree(start.sub(size()).cast(), 0, MEM_RELEASE) };
    }
}
