//! Serves the page, and summaries of any part of the logs, to this machine alone.

mod logs;

pub(crate) use logs::ServedLogs;

use crate::Error;
use crate::net::server::{self, Request, Response, StatusCode, text};
use logs::Part;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;
use tempfile::TempPath;

/// How long a browser has to start.
const REDIRECT_LIFE: Duration = Duration::from_secs(60);

pub(crate) struct Server {
    listener: TcpListener,
    port: u16,
    /// Keeps out the machine's other users, and pages that guess the port.
    token: String,
    /// The file that sends a browser here, until one has come.
    redirect: Mutex<Option<TempPath>>,
    served: ServedLogs,
}

impl Server {
    /// Port 0 takes any that is free.
    pub fn bind(port: u16, served: ServedLogs) -> Result<Self, Error> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
            Error::Refused(format!("cannot listen on port {port}: {error}; try another --port"))
        })?;
        let mut random = [0; 16];
        getrandom::fill(&mut random)
            .map_err(|error| Error::Refused(format!("cannot make a random token: {error}")))?;
        let token = format!("{:032x}", u128::from_le_bytes(random));
        Ok(Self {
            port: listener.local_addr()?.port(),
            listener,
            token,
            redirect: Mutex::default(),
            served,
        })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/{}/", self.port, self.token)
    }

    /// A page that only this user can read, which leads to [`url`](Self::url). A browser is given
    /// its path, since any user can read a command line.
    pub fn redirect_file(&self) -> io::Result<PathBuf> {
        let mut file = tempfile::Builder::new().prefix("sprofile-").suffix(".html").tempfile()?;
        writeln!(
            file,
            r#"<!doctype html><meta http-equiv="refresh" content="0;url={}">"#,
            self.url()
        )?;
        let mut redirect = self.redirect.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(redirect.insert(file.into_temp_path()).to_path_buf())
    }

    pub fn remove_redirect_file(&self) {
        self.redirect.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    /// Serves until the process is ended.
    pub fn run(self) -> io::Result<()> {
        let (listener, server) = (self.listener.try_clone()?, Arc::new(self));
        let redirecting = server.clone();
        thread::spawn(move || {
            thread::sleep(REDIRECT_LIFE);
            redirecting.remove_redirect_file();
        });
        server::serve(listener, move |request| server.answer(request))
    }

    fn answer(&self, request: &Request) -> Response {
        if !server::is_local(request) {
            return text(StatusCode::FORBIDDEN, "Use the address that `serve` printed.");
        }
        let (path, parameters) = (request.uri().path(), request.uri().query().unwrap_or_default());
        let (token, route) =
            path.get(1..).and_then(|path| path.split_once('/')).unwrap_or_default();
        if !server::is_token(token.as_bytes(), &self.token) {
            return text(StatusCode::FORBIDDEN, "Use the whole address that `serve` printed.");
        }
        self.remove_redirect_file();
        if request.method() != "GET" {
            return text(StatusCode::METHOD_NOT_ALLOWED, "Only GET is served.");
        }
        let ok = |content_type, body| server::respond(StatusCode::OK, content_type, body);
        match route {
            "" => ok("text/html; charset=utf-8", super::page::html(None).into_bytes()),
            "version" => text(StatusCode::OK, self.served.version().to_string()),
            "summary" => match part(parameters).and_then(|part| self.served.summary(part)) {
                Ok(bytes) => ok("application/octet-stream", bytes),
                Err(Error::Usage(why)) => text(StatusCode::BAD_REQUEST, why),
                Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
            },
            _ => text(StatusCode::NOT_FOUND, "There is nothing here."),
        }
    }
}

/// Parses `from=MS&to=MS&run=ID&run=ID`.
fn part(parameters: &str) -> Result<Part, Error> {
    let mut part = Part::default();
    for parameter in parameters.split_terminator('&') {
        let bad = || Error::Usage("the parameters are from and to, in Unix ms, and run".into());
        let ns = |ms: &str| {
            let ns = ms.parse::<u64>().ok().and_then(|ms| ms.checked_mul(1_000_000));
            ns.filter(|&ns| i64::try_from(ns).is_ok()).ok_or_else(bad)
        };
        match parameter.split_once('=') {
            Some(("from", ms)) => part.from_ns = Some(ns(ms)?),
            Some(("to", ms)) => part.to_ns = Some(ns(ms)?),
            Some(("run", run)) => part.runs.push(run.into()),
            _ => return Err(bad()),
        }
    }
    Ok(part)
}
