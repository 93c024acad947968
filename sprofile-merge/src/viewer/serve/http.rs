//! As much HTTP as one page on the same machine needs: one GET for each connection.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

/// Browsers send every cookie that any other local server has set.
const MAX_HEAD_BYTES: usize = 64 << 10;
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Request {
    pub method: String,
    pub target: String,
    /// Every `Host` header; a sound request has one.
    pub hosts: Vec<String>,
}

pub(super) struct Response {
    pub status: &'static str,
    pub content_type: &'static str,
    pub body: Vec<u8>,
}

/// `None` if what came was not a request.
pub(super) fn read(mut stream: &TcpStream) -> io::Result<Option<Request>> {
    let (deadline, mut head, mut piece) = (Instant::now() + TIMEOUT, Vec::new(), [0; 4096]);
    while head.len() < MAX_HEAD_BYTES {
        // A timeout of zero is an error, which ends the connection as it should.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match stream.read(&mut piece)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            bytes => head.extend(&piece[..bytes]),
        }
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&head) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(_)) => {
                let hosts = request.headers.iter().filter(|h| h.name.eq_ignore_ascii_case("host"));
                return Ok(Some(Request {
                    method: request.method.unwrap_or_default().into(),
                    target: request.path.unwrap_or_default().into(),
                    hosts: hosts.map(|host| String::from_utf8_lossy(host.value).into()).collect(),
                }));
            }
            Err(_) => break,
        }
    }
    Ok(None)
}

impl Response {
    pub fn text(status: &'static str, text: impl Into<String>) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: text.into().into_bytes() }
    }

    pub fn write(&self, mut stream: &TcpStream) -> io::Result<()> {
        let Self { status, content_type, body } = self;
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
             Cache-Control: no-store\r\nConnection: close\r\nX-Content-Type-Options: nosniff\r\n\
             Content-Security-Policy: frame-ancestors 'none'\r\nReferrer-Policy: no-referrer\r\n\
             Cross-Origin-Resource-Policy: same-origin\r\n\r\n",
            body.len()
        );
        stream.set_write_timeout(Some(TIMEOUT))?;
        stream.write_all(head.as_bytes())?;
        stream.write_all(body)
    }
}
