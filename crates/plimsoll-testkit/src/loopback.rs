//! Ports, and plain HTTP clients and servers, on 127.0.0.1.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::Mutex;
use std::thread::{self, JoinHandle};

use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

/// A TCP port that nothing listens on and that no other test will be given, in this process or another.
pub fn free_port() -> u16 {
    // Holding the UDP port of the same number is the reservation. The range lies below that of outgoing connections.
    static RESERVED: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    let reserve = |port| {
        let reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
        RESERVED.lock().unwrap().push(reservation);
        Some(port)
    };
    (21_000..32_000).find_map(reserve).expect("a free port")
}

/// The body of a successful reply to a GET, or `None` if the server is down or answers with an error.
pub fn http_get(url: &str) -> Option<String> {
    let client = reqwest::blocking::ClientBuilder::from(client_trusting(None)).build().expect("an HTTP client");
    client.get(url).send().ok()?.error_for_status().ok()?.text().ok()
}

pub(crate) fn client_trusting(authority: Option<CertificateDer<'static>>) -> reqwest::ClientBuilder {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authority);
    #[expect(deprecated, reason = "loopback needs no post-quantum key exchange, and ring is already built")]
    let tls = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    reqwest::Client::builder().no_proxy().tls_backend_preconfigured(tls)
}

/// A listener on a thread of its own. Dropping it closes every connection.
pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    pub(crate) fn start<F>(serve: impl Fn(TokioIo<TcpStream>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a loopback port");
        listener.set_nonblocking(true).expect("a non-blocking listener");
        let address = listener.local_addr().expect("a bound address");
        let (stop, stopped) = oneshot::channel();
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
            runtime.spawn(async move {
                let listener = tokio::net::TcpListener::from_std(listener).expect("a listener");
                while let Ok((stream, _)) = listener.accept().await {
                    let _ = stream.set_nodelay(true);
                    tokio::spawn(serve(TokioIo::new(stream)));
                }
            });
            let _ = runtime.block_on(stopped);
        });
        Self { address, running: Some((stop, thread)) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
