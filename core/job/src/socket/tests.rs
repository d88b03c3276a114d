//! A listener and a dialer on loopback, beside clients and servers that do not belong to the job.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use symheap_base::MOST_UNAUTHENTICATED;
use symheap_simulator::{NOBODY, can_change_user};

use super::address::{Address, bind_contested, bind_local};
use super::connection::Connection;
use super::dialer::{Dialer, Progress};
use super::handshake::{Challenge, Hello, Key, MAGIC, Proof, Response};
use super::listener::{Arrival, Listener};
use crate::random::random;

const LINK_TIMEOUT: Duration = Duration::from_secs(2);
const TEST_TIMEOUT: Duration = Duration::from_secs(60);
const SECRET: &str = "a secret of this test";

fn key(secret: Option<&str>) -> Key {
    Key { token: 7, secret: secret.map(String::from) }
}

fn port() -> (TcpListener, SocketAddr) {
    let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = tcp.local_addr().unwrap();
    (tcp, address)
}

/// Runs the listener until one client has passed the handshake.
fn serve(mut listener: Listener, key: Key) -> Receiver<(Connection, Hello)> {
    let (found, member) = mpsc::channel();
    thread::spawn(move || {
        loop {
            let ready = PollFd::new(listener.as_fd(), PollFlags::POLLIN);
            poll(&mut [ready], PollTimeout::NONE).unwrap();
            if let Some(Arrival::Member(connection, hello)) = listener.advance(&key).unwrap() {
                return found.send((connection, hello));
            }
        }
    });
    member
}

fn serve_tcp(tcp: TcpListener, key: Key) -> Receiver<(Connection, Hello)> {
    let mut listener = Listener::new(LINK_TIMEOUT).unwrap();
    listener.serve_tcp(tcp).unwrap();
    serve(listener, key)
}

fn dial(addresses: &[Address], key: &Key, pe: i64) -> Result<Connection, String> {
    let (addresses, key, (done, outcome)) = (addresses.to_vec(), key.clone(), mpsc::channel());
    thread::spawn(move || done.send(Dialer::new(addresses, &key, [pe, 9], LINK_TIMEOUT).finish()));
    outcome.recv_timeout(TEST_TIMEOUT).unwrap()
}

/// Checks that PE 1 is the first to be let in, and returns both ends.
fn admit(
    addresses: &[Address],
    key: &Key,
    member: Receiver<(Connection, Hello)>,
) -> (Connection, Connection) {
    let client = dial(addresses, key, 1).unwrap();
    let (server, hello) = member.recv_timeout(TEST_TIMEOUT).unwrap();
    assert_eq!(hello, [1, 9]);
    (client, server)
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    stream
}

fn read<T: bytemuck::Pod>(stream: &mut TcpStream) -> T {
    let mut value = T::zeroed();
    stream.read_exact(bytemuck::bytes_of_mut(&mut value)).unwrap();
    value
}

#[test]
fn a_client_with_another_key_is_refused() {
    let ((tcp, address), ours) = (port(), key(Some(SECRET)));
    let (member, there) = (serve_tcp(tcp, ours.clone()), [Address::Remote(address)]);
    for other in [key(None), key(Some("another secret")), Key { token: 8, ..ours.clone() }] {
        let refusal = dial(&there, &other, 2).err().unwrap();
        assert!(refusal.contains("another job, or another secret"), "{refusal}");
    }
    admit(&there, &ours, member);
}

#[test]
fn clients_that_send_nothing_or_nonsense_hold_nobody_up() {
    let (tcp, address) = port();
    let member = serve_tcp(tcp, key(None));
    let mut clients = Vec::from_iter((0..2 * MOST_UNAUTHENTICATED).map(|_| connect(address)));
    for (client, length) in clients.iter_mut().rev().zip([1, 47, 48, 49, 4000]) {
        client.write_all(&vec![0xff; length]).unwrap();
    }
    // The oldest is dropped to make room.
    assert_eq!(clients[0].read_to_end(&mut Vec::new()).unwrap(), size_of::<Challenge>());
    admit(&[Address::Remote(address)], &key(None), member);
}

#[test]
fn a_false_server_is_not_joined_and_learns_nothing_that_it_can_use() {
    let ((false_tcp, false_address), (tcp, address)) = (port(), port());
    let ours = key(Some(SECRET));
    let member = serve_tcp(tcp, ours.clone());
    let overheard = thread::spawn(move || {
        let mut client = false_tcp.accept().unwrap().0;
        client.write_all([MAGIC, [0; 16]].as_flattened()).unwrap();
        let response: Response = read(&mut client);
        client.write_all(&response.proof).unwrap();
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
        response
    });
    assert!(dial(&[Address::Remote(false_address)], &ours, 2).is_err());

    let mut again = connect(address);
    read::<Challenge>(&mut again);
    again.write_all(bytemuck::bytes_of(&overheard.join().unwrap())).unwrap();
    assert_eq!(read::<Proof>(&mut again), Proof::default());
    admit(&[Address::Remote(address)], &ours, member);
}

#[test]
fn a_proof_for_one_address_is_no_good_at_another() {
    for key in [key(None), key(Some(SECRET))] {
        let ((relay, relay_address), (tcp, address)) = (port(), port());
        let member = serve_tcp(tcp, key.clone());
        thread::spawn(move || {
            let (client, server) = (relay.accept().unwrap().0, connect(address));
            thread::scope(|scope| {
                scope.spawn(|| io::copy(&mut &client, &mut &server));
                io::copy(&mut &server, &mut &client)
            })
        });
        assert!(dial(&[Address::Remote(relay_address)], &key, 2).is_err());
        admit(&[Address::Remote(address)], &key, member);
    }
}

#[test]
fn a_silent_listener_at_the_first_address_does_not_hide_the_second() {
    let ((_silent, first), (tcp, second)) = (port(), port());
    admit(&[first, second].map(Address::Remote), &key(None), serve_tcp(tcp, key(None)));
}

#[test]
fn a_pe_that_is_dropped_connects_again() {
    let ((tcp, address), ours) = (port(), key(None));
    let mut dialer = Dialer::new([Address::Remote(address)], &ours, [1, 9], LINK_TIMEOUT);
    assert!(matches!(dialer.advance(), Progress::Pending));
    drop(tcp.accept().unwrap());
    let member = serve_tcp(tcp, ours.clone());
    dialer.finish().unwrap();
    assert_eq!(member.recv_timeout(TEST_TIMEOUT).unwrap().1, [1, 9]);
}

/// An end that does nothing stands for a stopped process.
#[test]
fn a_link_outlasts_a_listener_that_is_late_and_a_reader_that_leaves_it_full() {
    let (pause, (tcp, address)) = (2 * LINK_TIMEOUT, port());
    let bytes = 16 << 20;
    let server = thread::spawn(move || {
        thread::sleep(pause);
        let (connection, _) = serve_tcp(tcp, key(None)).recv_timeout(TEST_TIMEOUT).unwrap();
        thread::sleep(pause);
        assert!(connection.receive::<String>().unwrap().len() == bytes);
        connection.send(&true).unwrap();
    });
    let client = dial(&[Address::Remote(address)], &key(None), 1).unwrap();
    client.send(&"x".repeat(bytes)).unwrap();
    assert!(client.receive::<bool>().unwrap());
    server.join().unwrap();
}

/// A socket remembers the user of the thread that listened or connected.
fn as_nobody<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let work = || {
        // SAFETY: it takes numbers. Unlike libc's wrapper, it changes this thread alone.
        assert_eq!(unsafe { libc::syscall(libc::SYS_setresuid, NOBODY, NOBODY, NOBODY) }, 0);
        work()
    };
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[test]
fn another_user_can_neither_take_a_local_name_nor_connect_to_it() {
    if !can_change_user() {
        return;
    }
    let name = format!("symheap-test-{:x}", random().unwrap());
    let here = [Address::Local(name.clone())];
    let _taken = as_nobody(|| bind_local(&name).unwrap());
    assert!(dial(&here, &key(None), 2).err().unwrap().contains("another user"));

    let mut listener = Listener::new(LINK_TIMEOUT).unwrap();
    listener.serve_unix(bind_contested(&name, 1).unwrap()).unwrap();
    assert_eq!(bind_contested(&name, 2).unwrap_err().kind(), io::ErrorKind::AddrInUse);
    let member = serve(listener, key(None));
    let mut client = as_nobody(|| {
        use std::os::linux::net::SocketAddrExt;
        use std::os::unix::net::{SocketAddr, UnixStream};
        UnixStream::connect_addr(&SocketAddr::from_abstract_name(format!("{name}+{:016x}", 1))?)
    });
    let mut heard = Vec::new();
    client.as_mut().unwrap().read_to_end(&mut heard).unwrap();
    assert_eq!(heard, [0; size_of::<Challenge>()]);
    admit(&here, &key(None), member);
}
