//! Waiting that starts eager and grows polite.

use std::time::Duration;

const SPINS: u32 = 256;
const YIELDS: u32 = 20_000;

#[derive(Default)]
pub(crate) struct Backoff(u32);

impl Backoff {
    /// Waits a moment for a thread that is running.
    pub fn spin(&mut self) {
        self.0 = self.0.saturating_add(1);
        if self.0 < SPINS { std::hint::spin_loop() } else { std::thread::yield_now() }
    }

    /// Waits a moment for something that may take long, and says whether it has taken longer than is usual.
    pub fn wait(&mut self) -> bool {
        if self.0 < SPINS + YIELDS {
            self.spin()
        } else {
            std::thread::sleep(Duration::from_micros(50))
        }
        self.0 >= SPINS
    }
}
