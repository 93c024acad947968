//! The outside world: servers, clients and tools, each in a process that is not recorded.

use crate::parts::{address, ms};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::{sleep, spawn};

pub fn command(role: &[&str]) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg("peer").args(role);
    command
}

/// Starts a peer that lasts as long as this process, and returns its output.
pub fn start(role: &[&str]) -> BufReader<ChildStdout> {
    let mut child = piped(role);
    let output = BufReader::new(child.stdout.take().unwrap());
    std::mem::forget(child);
    output
}

pub fn piped(role: &[&str]) -> Child {
    command(role).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
}

/// Starts a server, and returns its address. The roles are `answers` and `publishes`.
pub fn server(role: &str, delay_ms: u64) -> String {
    start(&[role, &delay_ms.to_string()]).lines().next().unwrap().unwrap()
}

pub fn play(role: &[&str]) {
    let delay = ms(role[role.len() - 1].parse().unwrap());
    if !matches!(role[0], "tool" | "reads") {
        spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(0);
        });
    }
    match role[0] {
        "answers" | "publishes" => {
            let (listener, asks) =
                (TcpListener::bind("127.0.0.1:0").unwrap(), role[0] == "answers");
            println!("{}", address(&listener));
            for mut stream in listener.incoming().flatten() {
                spawn(move || -> io::Result<()> {
                    loop {
                        stream.read_exact(&mut [0][..usize::from(asks)])?;
                        sleep(delay);
                        stream.write_all(b"a")?;
                    }
                });
            }
        }
        "calls" => {
            while let Ok(mut stream) = TcpStream::connect(role[1]) {
                spawn(move || stream.write_all(b"q").and_then(|()| stream.read(&mut [0])));
                sleep(delay);
            }
        }
        "gets" => {
            let request = format!("GET {} HTTP/1.1\r\nhost: corpus\r\n\r\n", role[2]);
            // As real clients do, these give up: after 10 s, or when 40 calls are unanswered.
            let calls = std::sync::Arc::new(());
            loop {
                if std::sync::Arc::strong_count(&calls) <= 40 {
                    let Ok(mut stream) = TcpStream::connect(role[1]) else { break };
                    let (request, call) = (request.clone(), calls.clone());
                    spawn(move || {
                        let _call = call;
                        stream.set_read_timeout(Some(ms(10_000)))?;
                        stream.write_all(request.as_bytes())?;
                        stream.read(&mut [0; 512])
                    });
                }
                sleep(delay);
            }
        }
        "stays" => {
            let mut streams = [(); 4].map(|()| TcpStream::connect(role[1]).unwrap());
            while streams.iter_mut().all(|stream| {
                sleep(delay);
                stream.write_all(b"q").and_then(|()| stream.read_exact(&mut [0])).is_ok()
            }) {}
        }
        "feeds" => {
            while writeln!(io::stdout(), "a row").is_ok() {
                sleep(delay);
            }
        }
        "reads" => {
            while io::stdin().read(&mut [0; 16_384]).is_ok_and(|count| count > 0) {
                sleep(delay);
            }
        }
        "locks" => {
            let file = std::fs::File::create(role[1]).unwrap();
            file.lock().unwrap();
            println!("locked");
            sleep(delay);
        }
        _ => sleep(delay),
    }
}
