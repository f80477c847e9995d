//! TLS connections for axum.

use axum::serve::Listener;
use rustls::ServerConfig;
use rustls::server::ResolvesServerCert;
use std::{io, net::SocketAddr, sync::Arc, time::Duration};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::https::tls_provider;

const LONGEST_HANDSHAKE: Duration = Duration::from_secs(10);

pub(super) struct TlsListener {
    tcp: TcpListener,
    tls: TlsAcceptor,
    /// Side by side, so that a client that says nothing holds up no other.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl TlsListener {
    /// `certificate` is asked at each handshake.
    pub(super) fn new(tcp: std::net::TcpListener, certificate: Arc<dyn ResolvesServerCert>) -> io::Result<Self> {
        tcp.set_nonblocking(true)?;
        let config = ServerConfig::builder_with_provider(tls_provider().into()).with_safe_default_protocol_versions();
        let config = config.map_err(io::Error::other)?.with_no_client_auth().with_cert_resolver(certificate);
        Ok(Self { tcp: TcpListener::from_std(tcp)?, tls: Arc::new(config).into(), handshakes: JoinSet::new() })
    }
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.tcp) => {
                    // Without this, replies are only slower.
                    let _ = stream.set_nodelay(true);
                    let handshake = timeout(LONGEST_HANDSHAKE, self.tls.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(ended) = self.handshakes.join_next() => if let Ok(Some(connection)) = ended {
                    return connection;
                },
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
