//! Loopback servers that a test controls: a proxy to cut, and an HTTP service.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

fn serve(each: impl Fn(TcpStream) + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let each = Arc::new(each);
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let each = each.clone();
            client.set_nodelay(true).unwrap();
            std::thread::spawn(move || each(client));
        }
    });
    port
}

#[derive(Default)]
struct Lines {
    down: bool,
    /// Connections numbered below this swallow what they are sent.
    deaf_below: usize,
    /// New connections are taken, and hear nothing.
    is_full: bool,
    /// Where new connections go, if not to the first server.
    other_host: Option<String>,
    /// What is to become of the next COMMIT.
    stall: Option<Stall>,
    count: usize,
    most_open: usize,
    bytes: usize,
    open: HashMap<usize, [TcpStream; 2]>,
}

/// A COMMIT that reaches its server late.
#[derive(Clone, Copy)]
pub struct Stall {
    pub millis: u64,
    /// Whether its sender loses the connection meanwhile, and goes on without knowing.
    pub hangs_up: bool,
}

fn has_commit(bytes: &[u8]) -> bool {
    let has = |word: &[u8]| bytes.windows(word.len()).any(|some| some == word);
    has(b"COMMIT") && !has(b"READ COMMITTED")
}

pub struct Proxy {
    /// The server's URL, through the proxy.
    pub url: String,
    lines: Arc<Mutex<Lines>>,
}

impl Proxy {
    pub fn to(url: &str) -> Self {
        let host = url
            .split_once('@')
            .unwrap()
            .1
            .split('/')
            .next()
            .unwrap()
            .to_owned();
        let lines = Arc::<Mutex<Lines>>::default();
        let target = host.clone();
        let shared = lines.clone();
        let port = serve(move |client| {
            let mut lines = shared.lock().unwrap();
            if lines.is_full {
                drop(lines);
                let _ = std::io::copy(&mut &client, &mut std::io::sink());
                return;
            }
            let other = lines.other_host.as_ref();
            let Ok(server) = TcpStream::connect(other.unwrap_or(&target)) else {
                return;
            };
            if lines.down {
                return;
            }
            server.set_nodelay(true).unwrap();
            let number = lines.count;
            lines.count += 1;
            lines.open.insert(
                number,
                [client.try_clone().unwrap(), server.try_clone().unwrap()],
            );
            lines.most_open = lines.most_open.max(lines.open.len());
            drop(lines);
            let pump = |mut from: &TcpStream, mut to: &TcpStream, is_request: bool| {
                let mut buffer = [0; 16 << 10];
                let deaf = || number < shared.lock().unwrap().deaf_below;
                while let Ok(len @ 1..) = from.read(&mut buffer) {
                    shared.lock().unwrap().bytes += len;
                    let is_a_commit = |_: &mut Stall| is_request && has_commit(&buffer[..len]);
                    let stall = shared.lock().unwrap().stall.take_if(is_a_commit);
                    if let Some(Stall { millis, hangs_up }) = stall {
                        let _ = hangs_up && from.shutdown(Shutdown::Both).is_ok();
                        super::pause(millis);
                    }
                    if !deaf() && to.write_all(&buffer[..len]).is_err() {
                        break;
                    }
                }
                let _ = deaf() || to.shutdown(Shutdown::Both).is_ok();
            };
            std::thread::scope(|scope| {
                scope.spawn(|| pump(&client, &server, true));
                pump(&server, &client, false);
            });
            shared.lock().unwrap().open.remove(&number);
        });
        Self {
            url: url.replace(&host, &format!("127.0.0.1:{port}")),
            lines,
        }
    }

    /// How much has passed, both ways.
    pub fn bytes(&self) -> usize {
        self.lines.lock().unwrap().bytes
    }

    /// How many connections have been made.
    pub fn count(&self) -> usize {
        self.lines.lock().unwrap().count
    }

    pub fn open(&self) -> usize {
        self.lines.lock().unwrap().open.len()
    }

    pub fn most_open(&self) -> usize {
        self.lines.lock().unwrap().most_open
    }

    /// Sends new connections to another host and port.
    pub fn lead_to(&self, host: &str) {
        self.lines.lock().unwrap().other_host = Some(host.into());
    }

    /// As a balancer at its limit does, it keeps new connections waiting.
    pub fn set_full(&self, is_full: bool) {
        self.lines.lock().unwrap().is_full = is_full;
    }

    /// Returns whether a COMMIT came within a second, and is now being held back.
    pub fn stall_a_commit(&self, stall: Stall) -> bool {
        self.lines.lock().unwrap().stall = Some(stall);
        for _ in 0..50 {
            super::pause(20);
            if self.lines.lock().unwrap().stall.is_none() {
                break;
            }
        }
        self.lines.lock().unwrap().stall.take().is_none()
    }

    pub fn cut(&self) {
        self.lines
            .lock()
            .unwrap()
            .open
            .values()
            .flatten()
            .for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }

    pub fn set_down(&self, down: bool) {
        self.lines.lock().unwrap().down = down;
        if down {
            self.cut();
        }
    }

    /// The connections that are open stay so, and carry nothing more.
    pub fn go_deaf(&self) {
        let mut lines = self.lines.lock().unwrap();
        lines.deaf_below = lines.count;
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: String,
    pub connection: u16,
}

pub struct Reply(Vec<u8>, bool);

impl Reply {
    pub fn new(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Self {
        let body = body.as_ref();
        let length = body.len();
        let head = format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {length}\r\n\r\n");
        Self([head.as_bytes(), body].concat(), false)
    }

    pub fn status(status: u16) -> Self {
        Self::new(status, "", "")
    }

    /// Promises more than it sends, and keeps the line open.
    pub fn never_ending() -> Self {
        Self(Self::cut_short().0, false)
    }

    /// Promises more than it sends, and hangs up.
    pub fn cut_short() -> Self {
        Self(
            b"HTTP/1.1 200 X\r\nContent-Length: 100\r\n\r\nhalf".into(),
            true,
        )
    }
}

pub struct Service {
    pub url: String,
    log: Arc<Mutex<Vec<Request>>>,
}

fn read_request(reader: &mut BufReader<&TcpStream>) -> Option<Request> {
    let mut lines = reader
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let mut words = first.split(' ').map(String::from);
    let method = words.next()?;
    let path = words.next()?;
    let headers: HashMap<_, _> = lines
        .filter_map(|line| {
            line.split_once(": ")
                .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        })
        .collect();
    let mut body = vec![
        0;
        headers
            .get("content-length")
            .map_or(0, |len: &String| len.parse().unwrap())
    ];
    reader.read_exact(&mut body).ok()?;
    Some(Request {
        method,
        path,
        headers,
        body: String::from_utf8(body).ok()?,
        connection: reader.get_ref().peer_addr().ok()?.port(),
    })
}

impl Service {
    /// `answer` is also told how many requests for the same path came before.
    pub fn start(answer: impl Fn(&Request, usize) -> Reply + Send + Sync + 'static) -> Self {
        let log = Arc::<Mutex<Vec<Request>>>::default();
        let shared = log.clone();
        let port = serve(move |client| {
            let mut reader = BufReader::new(&client);
            while let Some(request) = read_request(&mut reader) {
                let mut log = shared.lock().unwrap();
                let before = log
                    .iter()
                    .filter(|earlier| earlier.path == request.path)
                    .count();
                log.push(request.clone());
                drop(log);
                let Reply(bytes, hang_up) = answer(&request, before);
                if (&client).write_all(&bytes).is_err() || hang_up {
                    return;
                }
            }
        });
        Self {
            url: format!("http://127.0.0.1:{port}"),
            log,
        }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.log.lock().unwrap().clone()
    }
}

/// The whole response, or nothing if the port is closed.
pub fn get(port: u16, request: &str) -> String {
    let (Ok(mut socket), mut response) = (TcpStream::connect(("127.0.0.1", port)), String::new())
    else {
        return String::new();
    };
    write!(socket, "{request} HTTP/1.0\r\n\r\n").unwrap();
    socket.read_to_string(&mut response).unwrap();
    response
}
