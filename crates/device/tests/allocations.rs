//! A run must not allocate. This file has one test, since the count is for the whole process.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use hushnet_device::container::{self, Container};
use hushnet_device::program::Session;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, SeqCst);
        // SAFETY: as for the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as for the caller.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_run_allocates_nothing() {
    for name in ["native.hush", "language.hush"] {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/golden/v1/device");
        let file = container::map(&folder.join(name)).unwrap();
        let container = Container::read(&file).unwrap();
        for threads in [1, 3] {
            let mut session = Session::new(&container, threads, usize::MAX).unwrap();
            sleep(Duration::from_millis(300)); // Threads allocate as they start.
            let before = ALLOCATIONS.load(SeqCst);
            for samples in [1, session.capacity()] {
                session.run(samples, 0, true).unwrap();
            }
            assert!(before > 0);
            assert_eq!(ALLOCATIONS.load(SeqCst), before, "{name} on {threads} threads");
        }
    }
}
