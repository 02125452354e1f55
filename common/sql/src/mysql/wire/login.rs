//! From one host of a URL to a connection that is logged in.

use mysql_common::auth::plugins::{self, AuthProc, ChallengeResponsePlugin};
use mysql_common::collations::CollationId;
use mysql_common::constants::CapabilityFlags;
use mysql_common::packets::{
    AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest,
};
use mysql_common::proto::MySerialize;
use partwise_base::{Error, Result, error};
use tokio::net::UnixStream;

use super::packets::{Packets, Socket};
use super::{ERROR, OK, State, Wire, garbled, parse, refusal};
use crate::activity::Traffic;
use crate::connection::unknown_login;
use crate::mysql::MySqlUrl;
use crate::mysql::errors::Flavour;
use crate::server::{Host, TlsMode, dial, lacks_tls};

/// How a server's packet begins while a login goes on.
const MORE_DATA: u8 = 0x01;
const SWITCH_PLUGIN: u8 = 0xfe;
/// The most that the protocol allows. The server's own limit holds anyway.
const MOST_PACKET_BYTES: u32 = 1 << 30;
/// `mysql_common` asks for utf8mb4 from this version on.
const OLDEST_SERVER: (u16, u16, u16) = (5, 5, 3);

/// With FOUND_ROWS, an UPDATE counts the rows that it matched, which the ledger's fence needs.
const CAPABILITIES: CapabilityFlags = CapabilityFlags::CLIENT_PROTOCOL_41
    .union(CapabilityFlags::CLIENT_FOUND_ROWS)
    .union(CapabilityFlags::CLIENT_IGNORE_SPACE)
    .union(CapabilityFlags::CLIENT_TRANSACTIONS)
    .union(CapabilityFlags::CLIENT_SECURE_CONNECTION)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA)
    .union(CapabilityFlags::CLIENT_MULTI_STATEMENTS)
    .union(CapabilityFlags::CLIENT_MULTI_RESULTS)
    .union(CapabilityFlags::CLIENT_PS_MULTI_RESULTS);

/// What a plugin needs in order to prove the password.
struct Proof<'a> {
    password: &'a str,
    nonce: Vec<u8>,
    has_tls: bool,
    is_unix_socket: bool,
}

impl plugins::Context for &Proof<'_> {
    fn pass(&self) -> &[u8] {
        self.password.as_bytes()
    }

    fn is_ipc_transport(&self) -> bool {
        self.is_unix_socket
    }

    fn is_tls_transport(&self) -> bool {
        self.has_tls
    }

    fn scramble(&self) -> &[u8] {
        &self.nonce
    }

    fn server_key_pem(&self) -> Option<&[u8]> {
        None
    }
}

/// Other plugins would send the password as it is, or need a library that we do not have.
fn is_supported(plugin: &AuthPlugin<'_>) -> bool {
    matches!(
        plugin,
        AuthPlugin::MysqlNativePassword
            | AuthPlugin::CachingSha2Password
            | AuthPlugin::Sha256Password
    )
}

fn start(plugin: &AuthPlugin<'_>) -> Result<AuthProc> {
    let started = plugin.init().ok().filter(|_| is_supported(plugin));
    started.ok_or_else(|| unknown_login(&String::from_utf8_lossy(plugin.as_bytes())))
}

/// What to send in reply to a challenge, if anything.
fn answer(plugin: &mut AuthProc, proof: &Proof<'_>, challenge: &[u8]) -> Result<Option<Vec<u8>>> {
    let response = plugin.run(proof, challenge);
    let response = response.map_err(|cause| error!(Permanent, "cannot log in: {cause}"))?;
    Ok(response.data().map(<[u8]>::to_vec))
}

async fn send(packets: &mut Packets, message: impl MySerialize) -> Result<()> {
    let mut body = Vec::new();
    message.serialize(&mut body);
    packets.queue(&body);
    packets.flush().await
}

/// Answers the server's challenges until it lets us in.
async fn authenticate(
    packets: &mut Packets,
    mut plugin: AuthProc,
    mut proof: Proof<'_>,
) -> Result<()> {
    loop {
        let packet = packets.next().await?;
        let reply = match packet {
            [OK, ..] => return Ok(()),
            [ERROR, ..] => return Err(refusal(packet, Flavour::Unknown)),
            [SWITCH_PLUGIN] => return Err(unknown_login("mysql_old_password")),
            [SWITCH_PLUGIN, ..] => {
                let request: AuthSwitchRequest<'_> = parse(packet)?;
                plugin = start(&request.auth_plugin())?;
                proof.nonce = request.plugin_data().to_vec();
                answer(&mut plugin, &proof, &proof.nonce)?
            }
            [MORE_DATA, challenge @ ..] => answer(&mut plugin, &proof, challenge)?,
            _ => return Err(garbled()),
        };
        if let Some(reply) = reply {
            packets.queue(&reply);
            packets.flush().await?;
        }
    }
}

impl Wire {
    pub async fn log_in(url: &MySqlUrl, host: &Host) -> Result<Self> {
        let server = &url.server;
        let name = host.name.as_deref().unwrap_or("localhost");
        let is_unix_socket = name.starts_with('/');
        let socket: Box<dyn Socket> = if is_unix_socket {
            let connected = UnixStream::connect(name).await;
            Box::new(connected.map_err(Error::from_socket)?)
        } else {
            Box::new(dial(name, host.port.unwrap_or(3306)).await?)
        };
        let mut packets = Packets::new(socket);
        let greeting = match packets.next().await? {
            packet @ [ERROR, ..] => return Err(refusal(packet, Flavour::Unknown)),
            packet => parse::<HandshakePacket<'_>>(packet)?.into_owned(),
        };

        let mut capabilities = CAPABILITIES & greeting.capabilities();
        let wants_tls = server.tls.mode > TlsMode::Disable;
        let has_tls = wants_tls
            && greeting
                .capabilities()
                .contains(CapabilityFlags::CLIENT_SSL);
        if has_tls {
            capabilities |= CapabilityFlags::CLIENT_SSL;
            // The server reads these flags only once, so they must be those of the login below.
            let names_database = server.database.is_some();
            capabilities.set(CapabilityFlags::CLIENT_CONNECT_WITH_DB, names_database);
            let collation = CollationId::UTF8MB4_GENERAL_CI as u8;
            let request = SslRequest::new(capabilities, MOST_PACKET_BYTES, collation);
            send(&mut packets, request).await?;
            let host_name = if is_unix_socket { "localhost" } else { name };
            let certificate_name = url.certificate_name.as_deref().unwrap_or(host_name);
            let secure = async |socket| {
                let secured = server.tls.secure(socket, certificate_name).await?;
                Ok(Box::new(secured) as Box<dyn Socket>)
            };
            packets = packets.secured(secure).await?;
        } else if server.tls.mode > TlsMode::Prefer {
            return Err(lacks_tls());
        }

        let proof = Proof {
            password: server.password.as_deref().unwrap_or_default(),
            nonce: greeting.nonce(),
            has_tls,
            is_unix_socket,
        };
        // This is only the server's guess. If the account has another plugin, it asks for that.
        let offered = greeting.auth_plugin().filter(is_supported);
        let offered = offered.unwrap_or(AuthPlugin::MysqlNativePassword);
        let mut plugin = start(&offered)?;
        let login = HandshakeResponse::new(
            answer(&mut plugin, &proof, &proof.nonce)?,
            OLDEST_SERVER,
            Some(server.user.as_deref().unwrap_or("root").as_bytes()),
            server.database.as_deref().map(str::as_bytes),
            Some(offered),
            capabilities,
            None,
            MOST_PACKET_BYTES,
        );
        send(&mut packets, login).await?;
        authenticate(&mut packets, plugin, proof).await?;
        Ok(Self {
            packets,
            state: State::Nothing,
            flavour: Flavour::Unknown,
            traffic: Traffic::default(),
        })
    }
}
