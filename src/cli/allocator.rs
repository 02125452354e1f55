//! Has the C library's allocator give freed memory back.

/// Once glibc has seen large blocks, it keeps up to 64 MB of freed memory for each thread. A merge,
/// which runs on other threads than the scan, would then take its memory on top of the scan's.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub fn limit_kept_memory() {
    // Just above the 1 MB buffers of files and partials, so that those are used again. Any higher,
    // and growing tables leave holes in the heap.
    const MAPPED_FROM_BYTES: i32 = 1100 << 10;
    const MOST_KEPT_BYTES: i32 = 8 << 20;
    // SAFETY: the calls take no pointer, and only set two numbers under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, MAPPED_FROM_BYTES);
        libc::mallopt(libc::M_TRIM_THRESHOLD, MOST_KEPT_BYTES);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn limit_kept_memory() {}
