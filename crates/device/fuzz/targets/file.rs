//! A whole .hush file. Its checksum is passed over, or no change would get past it.
#![no_main]

use hushnet_device::container::Container;
use hushnet_device::program::Session;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let _ = Container::read(file);
    let Ok(container) = Container::read_unverified(file) else { return };
    if let Ok(mut session) = Session::new(&container, 1, 1 << 24) {
        let _ = session.run(1, 0, true);
        (0..session.manifest.outputs.len()).for_each(|number| _ = session.output(number, 1));
    }
});
