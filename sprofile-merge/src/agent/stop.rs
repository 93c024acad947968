//! Counts the signals that ask the agent to stop.

use super::lock;
use crate::net::client;
use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Instant;

#[derive(Default)]
pub(super) struct Stop {
    count: Mutex<u32>,
    changed: Condvar,
}

impl Stop {
    pub fn on_signals() -> io::Result<Arc<Self>> {
        let stop = Arc::new(Self::default());
        client::block_on(async {
            #[cfg(unix)]
            let signals = {
                use tokio::signal::unix::{SignalKind, signal};
                [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]
            };
            #[cfg(windows)]
            let signals = [tokio::signal::windows::ctrl_c()?];
            for mut signal in signals {
                let stop = stop.clone();
                tokio::spawn(async move {
                    while signal.recv().await.is_some() {
                        *lock(&stop.count) += 1;
                        stop.changed.notify_all();
                    }
                });
            }
            Ok(stop.clone())
        })
    }

    pub fn count(&self) -> u32 {
        *lock(&self.count)
    }

    /// Says whether there have been so many signals by the deadline.
    pub fn wait(&self, count: u32, deadline: Instant) -> bool {
        let time = deadline.saturating_duration_since(Instant::now());
        let waited = self.changed.wait_timeout_while(lock(&self.count), time, |now| *now < count);
        *waited.unwrap_or_else(PoisonError::into_inner).0 >= count
    }
}
