//! What a confined command may connect to. Every server here is the test's own.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{UnixDatagram, UnixListener};

use super::*;

fn connect(address: &str) -> String {
    python(&format!("socket.socket(socket.AF_UNIX).connect('{address}')"))
}

#[test]
fn the_network_is_reached_only_if_granted() {
    for mut site in at_each_abi() {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        udp.set_read_timeout(Some(DEADLINE)).unwrap();
        let call = format!("echo >/dev/tcp/127.0.0.1/{}", tcp.local_addr().unwrap().port());
        let send = |word| format!("printf {word} >/dev/udp/127.0.0.1/{}", udp.local_addr().unwrap().port());
        site.refuses(&call);
        site.refuses(&python("socket.socket().bind(('127.0.0.1', 0))"));
        site.stops(&send("a"));
        site.succeeds(&send("b"), false);
        site.rules.network = true;
        site.allows(&call);
        site.allows(&send("c"));
        site.allows(&python("socket.getaddrinfo('localhost', 80)"));
        let received = [(); 2].map(|()| {
            let mut word = [0];
            udp.recv(&mut word).unwrap();
            word[0]
        });
        assert_eq!(&received, b"bc");
        let raw = python("socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP)");
        if rustix::process::geteuid().is_root() {
            site.refuses(&raw);
        }
        site.refuses(&python("socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_USERSOCK)"));
    }
}

#[test]
fn no_unix_socket_outside_is_reached_with_or_without_the_network() {
    for mut site in at_each_abi() {
        site.rules.writable.push(site.write("shared/file", "").parent().unwrap().into());
        let name = format!("lev-test-{}-{:?}", std::process::id(), site.rules.max_abi);
        let _servers = [
            UnixListener::bind(&site.rules.socket),
            UnixListener::bind(site.at("agent")),
            UnixListener::bind(site.at("shared/bus")),
            UnixListener::bind_addr(&std::os::unix::net::SocketAddr::from_abstract_name(&name).unwrap()),
        ]
        .map(Result::unwrap);
        let _log = UnixDatagram::bind(site.at("log")).unwrap();
        std::os::unix::fs::symlink(&site.rules.socket, site.at("work/link")).unwrap();
        for network in [false, true] {
            site.rules.network = network;
            for address in ["../../run/control", "../agent", "../shared/bus", "link", &format!("\\0{name}")] {
                site.refuses(&connect(address));
            }
            for kind in ["SOCK_DGRAM", "SOCK_RAW"] {
                site.refuses(&python(&format!("socket.socketpair(type=socket.{kind})[0].sendto(b'a', '../log')")));
            }
        }
        site.refuses("ln ../../run/control hard");
    }
}

#[test]
fn a_commands_own_sockets_work_as_far_as_the_abi_allows() {
    for site in at_each_abi() {
        for kind in ["SOCK_STREAM", "SOCK_SEQPACKET"] {
            let code = format!("a, b = socket.socketpair(type=socket.{kind}); a.send(b'hi'); print(b.recv(2))");
            assert_eq!(site.allows(&python(&code)), "b'hi'");
        }
        let own = python(
            "for path in ['own', os.environ.get('TMPDIR', '.') + '/other']:\n \
             s = socket.socket(socket.AF_UNIX); s.bind(path); s.listen(); socket.socket(socket.AF_UNIX).connect(path)",
        );
        let _in_workdir = UnixListener::bind(site.at("work/server")).unwrap();
        for line in [own, connect("server")] {
            if site.abi() >= 9 { drop(site.allows(&line)) } else { site.refuses(&line) }
        }
    }
}

#[test]
fn there_is_no_io_uring() {
    let site = Site::new();
    // With no arguments, a kernel that has the call finds fault with them.
    let line = python("ctypes.CDLL(None, use_errno=True).syscall(425, 0, 0); print(os.strerror(ctypes.get_errno()))");
    assert_eq!(site.allows(&line), "Function not implemented");
    assert_ne!(site.succeeds(&line, false), "Function not implemented", "this test needs a kernel with io_uring");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_32_bit_system_call_ends_the_process() {
    let site = Site::new();
    site.write("work/a.c", r#"int main() { int call = 20; __asm__ volatile("int $0x80" : "+a"(call)); return 0; }"#);
    site.allows("cc a.c -o getpid");
    if site.run("./getpid", false).exit_code == Some(0) {
        assert_has(&site.run("./getpid; exit $?", true).text, "Bad system call");
    } else {
        // A kernel without the 32-bit entry has nothing to filter.
        assert_ne!(site.run("./getpid", true).exit_code, Some(0));
    }
}
