//! A relay on loopback between a machine and the database, which a test can break.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

pub struct Wire {
    pub port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    streams: Mutex<Vec<TcpStream>>,
    is_down: AtomicBool,
    drops_replies: AtomicBool,
}

fn pass(mut from: TcpStream, mut to: TcpStream, is_dropped: impl Fn() -> bool + Send + 'static) {
    std::thread::spawn(move || {
        let mut buffer = [0; 16384];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            if !is_dropped() && to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}

impl Wire {
    pub fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let wire = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = Arc::clone(&wire.state);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if state.is_down.load(Ordering::Relaxed) {
                    continue;
                }
                let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) else { continue };
                let copy = |stream: &TcpStream| stream.try_clone().unwrap();
                for stream in [&client, &server] {
                    stream.set_nodelay(true).unwrap();
                }
                let mut streams = state.streams.lock().unwrap();
                streams.retain(|stream| stream.peer_addr().is_ok());
                streams.push(copy(&client));
                pass(copy(&client), copy(&server), || false);
                let state = Arc::clone(&state);
                pass(server, client, move || state.drops_replies.load(Ordering::Relaxed));
            }
        });
        wire
    }

    /// Breaks the connections that stand.
    pub fn cut(&self) {
        for stream in self.state.streams.lock().unwrap().drain(..) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    pub fn go_down(&self) {
        self.state.is_down.store(true, Ordering::Relaxed);
        self.cut();
    }

    /// The database goes on hearing the machine, which hears nothing back.
    pub fn drop_replies(&self) {
        self.state.drops_replies.store(true, Ordering::Relaxed);
    }

    pub fn mend(&self) {
        self.cut();
        self.state.is_down.store(false, Ordering::Relaxed);
        self.state.drops_replies.store(false, Ordering::Relaxed);
    }
}
