//! A stretch of network on loopback that can stop delivering.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

/// Passes connections on, until it is dropped.
pub struct Relay {
    pub port: u16,
    stalled: Arc<AtomicBool>,
    targets: Arc<Mutex<Vec<u16>>>,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        Self::balancing(vec![target])
    }

    /// Gives each new connection to the next of the ports.
    pub fn balancing(targets: Vec<u16>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let port = listener.local_addr().expect("its address").port();
        let stalled = Arc::<AtomicBool>::default();
        let state = Arc::downgrade(&stalled);
        let targets = Arc::new(Mutex::new(targets));
        let current = Arc::clone(&targets);
        thread::spawn(move || {
            let callers = listener.incoming().flatten().take_while(|_| state.strong_count() > 0);
            for (number, caller) in callers.enumerate() {
                let Some(&target) = current.lock().unwrap().iter().cycle().nth(number) else {
                    continue;
                };
                let Ok(callee) = TcpStream::connect(("127.0.0.1", target)) else { continue };
                let caller = Arc::new(caller);
                let callee = Arc::new(callee);
                for (from, to) in [(caller.clone(), callee.clone()), (callee, caller)] {
                    let state = state.clone();
                    thread::spawn(move || {
                        copy(&from, &to, &state).ok();
                        to.shutdown(Shutdown::Both).ok();
                    });
                }
            }
        });
        Self { port, stalled, targets }
    }

    /// Gives new connections to this port alone. Those that are open stay.
    pub fn retarget(&self, target: u16) {
        *self.targets.lock().unwrap() = vec![target];
    }

    /// While it is stalled, connections stay open and nothing arrives.
    pub fn stall(&self, is_stalled: bool) {
        self.stalled.store(is_stalled, Relaxed);
    }
}

fn copy(mut from: &TcpStream, mut to: &TcpStream, stalled: &Weak<AtomicBool>) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = [0; 16 * 1024];
    loop {
        let count = from.read(&mut buffer)?;
        while stalled.upgrade().is_some_and(|stalled| stalled.load(Relaxed)) {
            thread::sleep(Duration::from_millis(10));
        }
        if count == 0 {
            return Ok(());
        }
        to.write_all(&buffer[..count])?;
    }
}
