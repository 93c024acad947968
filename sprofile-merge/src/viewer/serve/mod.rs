//! Serves the page, summaries of any part of the logs and the answers to its questions, to this machine alone.

mod logs;

pub(crate) use logs::ServedLogs;

use super::answers::Question;
use crate::Error;
use crate::net::server::{self, Request, Response, StatusCode, text};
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
        let question =
            Question(form_urlencoded::parse(parameters.as_bytes()).into_owned().collect());
        let answered = match route {
            "" => Ok(ok("text/html; charset=utf-8", super::page::html(None).into_bytes())),
            "version" => Ok(text(StatusCode::OK, self.served.version().to_string())),
            "summary" => self.served.summary(question).map(|it| ok("application/octet-stream", it)),
            "answer" => self
                .served
                .answer(&question)
                .map(|it| ok("application/json", it.to_string().into())),
            _ => Ok(text(StatusCode::NOT_FOUND, "There is nothing here.")),
        };
        answered.unwrap_or_else(|error| match error {
            Error::Usage(why) => text(StatusCode::BAD_REQUEST, why),
            Error::NoLogs(_) => text(StatusCode::SERVICE_UNAVAILABLE, "there are no logs to read"),
            error => text(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        })
    }
}
