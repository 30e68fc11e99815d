//! Many streams to one host.

use std::io::Read;
use std::net::TcpListener;

use super::*;

#[test]
fn five_hundred_streams_to_one_host_are_open_at_once() {
    let gate = Gate::default();
    let w = World::with_replies([vec![say("All"), gate.hold(), say(" done.")]]);
    w.configure("[limits]\nmax_concurrent_inferences = 500");
    let runs = w.json(&["run", "-t", "Do it.", "--count", "500"]);
    // No stream can end before the gate opens.
    w.model.wait_for(500);
    gate.open();
    for run in runs.as_array().unwrap() {
        w.completes(run["run_id"].as_str().unwrap());
    }
    // One that had been dropped would have been tried again.
    assert_eq!(w.model.count(), 500);
}

/// A server that is offered HTTP/2 takes it, and then holds all streams to the limit of one connection.
#[test]
fn a_tls_server_is_offered_only_http_1() {
    let w = World::with_replies([done()]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    w.write_config(&format!(
        "[model_providers.tls]\nbase_url = 'https://{}'\nmodels = ['m']",
        listener.local_addr().unwrap()
    ));
    w.run(&[]);
    let (mut stream, _) = until("lev to connect", || listener.accept().ok());
    stream.set_nonblocking(false).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut record = [0; 5];
    stream.read_exact(&mut record).unwrap();
    let mut hello = vec![0; u16::from_be_bytes([record[3], record[4]]).into()];
    stream.read_exact(&mut hello).unwrap();
    // Extension 16 lists the protocols. Its two lengths leave room for this one alone.
    let offer = b"\x00\x10\x00\x0b\x00\x09\x08http/1.1";
    assert!(hello.windows(offer.len()).any(|bytes| bytes == offer), "{}", hello.escape_ascii());
}
