//! How a connection is secured.

use std::sync::Arc;

use partwise_base::{Error, Result, bail, error};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{Options, without_brackets};

/// From the weakest to the strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsMode {
    Disable,
    #[default]
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Default)]
pub struct Tls {
    pub mode: TlsMode,
    /// The only roots to trust. Like the two below, it is the path of a PEM file, or its text.
    pub roots: Option<String>,
    pub certificate: Option<String>,
    pub key: Option<String>,
}

pub fn lacks_tls() -> Error {
    error!(Permanent, "the server does not support TLS")
}

fn read_pem<T: PemObject>(source: &str, what: &str) -> Result<Vec<T>> {
    let bytes = match source.contains("-----BEGIN") {
        true => source.as_bytes().to_vec(),
        false => std::fs::read(source)
            .map_err(|cause| error!(Permanent, "cannot read {what}, {source}: {cause}"))?,
    };
    match T::pem_slice_iter(&bytes).collect::<Result<Vec<T>, _>>() {
        Ok(items) if !items.is_empty() => Ok(items),
        _ => bail!(Permanent, "{what} must be in PEM, and not encrypted"),
    }
}

impl Tls {
    /// Each spelling that libpq, the `mysql` client or a JDBC driver has.
    pub const MODES: &[(&str, TlsMode)] = &[
        ("disable", TlsMode::Disable),
        ("disabled", TlsMode::Disable),
        ("allow", TlsMode::Prefer),
        ("prefer", TlsMode::Prefer),
        ("preferred", TlsMode::Prefer),
        ("require", TlsMode::Require),
        ("required", TlsMode::Require),
        ("trust", TlsMode::Require),
        ("verify-ca", TlsMode::VerifyCa),
        ("verify-full", TlsMode::VerifyFull),
        ("verify-identity", TlsMode::VerifyFull),
    ];
    pub const ROOTS: &[&str] = &["sslrootcert", "ssl-ca", "serverSslCert"];

    /// `implied` is what the driver's older options ask for, beside `sslmode`.
    pub fn read(options: &mut Options, implied: Option<TlsMode>) -> Result<Self> {
        let named = options.choice(&["sslmode"], Self::MODES)?;
        let mut tls = Self {
            mode: named.or(implied).unwrap_or_default(),
            roots: None,
            certificate: options.text(&["sslcert"]),
            key: options.text(&["sslkey"]),
        };
        if implied >= Some(TlsMode::Require) && tls.mode < TlsMode::Require {
            bail!(
                Usage,
                "one option asks for TLS, and sslmode does not; take one of them out"
            );
        }
        if tls.certificate.is_some() != tls.key.is_some() {
            bail!(Usage, "sslcert and sslkey must be given together");
        }
        let roots = options.text(Self::ROOTS);
        if tls.mode == TlsMode::Disable {
            if roots.is_some() || tls.certificate.is_some() {
                options.ignore("its certificates, since it turns TLS off".into());
            }
        } else if let Some(roots) = roots {
            tls.trust(roots);
        }
        Ok(tls)
    }

    /// As in the servers' own clients, whoever names a root has it checked.
    pub fn trust(&mut self, roots: String) {
        if roots == "system" {
            // Anybody can have a certificate from those roots, so only its name proves anything.
            self.mode = TlsMode::VerifyFull;
        } else {
            self.mode = self.mode.max(TlsMode::VerifyCa);
            self.roots = Some(roots);
        }
    }

    /// For a server that has agreed to TLS. `name` is the one that its certificate may need.
    pub async fn secure<S>(&self, socket: S, name: &str) -> Result<TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let name = ServerName::try_from(without_brackets(name).to_owned())
            .map_err(|_| error!(Permanent, "its host is no name that a certificate can have"))?;
        let connector = TlsConnector::from(Arc::new(self.client_config()?));
        let secured = connector.connect(name, socket).await;
        secured.map_err(Error::from_socket)
    }

    /// Trusts the named roots and no others, or else the system's.
    fn client_config(&self) -> Result<ClientConfig> {
        let unfit = |cause| error!(Permanent, "a certificate cannot be used: {cause}");
        let provider = Arc::new(crate::tls_provider());
        let mut verifier = Verifier {
            mode: self.mode,
            named_roots: Vec::new(),
            store: RootCertStore::empty(),
            algorithms: provider.signature_verification_algorithms,
        };
        if let Some(roots) = &self.roots {
            verifier.named_roots = read_pem(roots, "the root certificate")?;
            for root in &verifier.named_roots {
                verifier.store.add(root.clone()).map_err(unfit)?;
            }
        } else if self.mode >= TlsMode::VerifyCa {
            let of_system = rustls_native_certs::load_native_certs().certs;
            verifier.store.add_parsable_certificates(of_system);
        }
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(unfit)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let (Some(certificate), Some(key)) = (&self.certificate, &self.key) else {
            return Ok(builder.with_no_client_auth());
        };
        let chain = read_pem(certificate, "the client's certificate")?;
        let key = read_pem::<PrivateKeyDer>(key, "the client's key")?.remove(0);
        builder.with_client_auth_cert(chain, key).map_err(unfit)
    }
}

/// Rustls' own verifier always checks everything. `verify-ca` checks no name, and `require` nothing.
#[derive(Debug)]
struct Verifier {
    mode: TlsMode,
    named_roots: Vec<CertificateDer<'static>>,
    store: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.mode < TlsMode::VerifyCa {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(own)?;
        // A server that has signed its own certificate is known by that very one.
        if !self.named_roots.contains(own) {
            rustls::client::verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.store,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        if self.mode == TlsMode::VerifyFull {
            rustls::client::verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
