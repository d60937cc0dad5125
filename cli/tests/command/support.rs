use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::time::Instant;
use weirgate_cli::plan::Staging;
use weirgate_cli::traffic::{Behaviour, Call, Caller, Driver, Pace, Provider};

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
pub const MODULE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../dist/weirgate.wasm");
pub const EXAMPLE: &str = include_str!("../../../envoy/policy.yaml");
pub const SMALLEST: &str = "version: 1\npools:\n  main: {url: 'http://127.0.0.1:8000', max_active: 16}\n";
pub const FULL_TENANT: &str =
    "{classes: [interactive, background], weight: 2, max_active: 4, requests_per_minute: 60, tokens_per_minute: 9000}";
/// Only a failing test waits this long.
pub const LIMIT: Duration = Duration::from_secs(60);

pub fn with_tenants(count: usize, each: &str) -> String {
    let tenants: String = (0..count).map(|number| format!("  tenant-{number}: {each}\n")).collect();
    format!("{SMALLEST}identity: {{tenant: {{header: x-team}}}}\ntenants:\n{tenants}")
}

pub fn envoys() -> [String; 2] {
    ["ENVOY", "ENVOY_OLDEST"]
        .map(|name| env::var(name).unwrap_or_else(|_| panic!("set ${name}, or use ./build.sh test")))
}

pub fn weirgate() -> Command {
    Command::new(env!("CARGO_BIN_EXE_weirgate"))
}

/// A folder that holds a policy.yaml, and in which the command runs.
pub struct Folder(pub TempDir);

impl Folder {
    pub fn with(policy: impl AsRef<[u8]>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("policy.yaml"), policy).unwrap();
        Self(folder)
    }

    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = weirgate();
        command.args([subcommand, "policy.yaml"]).current_dir(&self.0).env("XDG_STATE_HOME", self.0.path());
        command
    }

    pub fn serve(&self, port: u16, admin_port: u16) -> Command {
        let mut command = self.command("serve");
        command.args(["--module", MODULE, "--workers", "2"]);
        command.args(["--port", &port.to_string(), "--admin-port", &admin_port.to_string()]);
        command
    }
}

#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn assert_fails(command: &mut Command, status: i32, words: &[&str]) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "expected {words:?} in: {message}");
    assert!(output.stdout.is_empty());
}

/// A `weirgate serve` that has said it is ready.
pub struct Server {
    pub process: Child,
    pub port: u16,
    pub admin_port: u16,
}

impl Server {
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        let [port, admin_port] = ["Weirgate is ready at ", "Metrics are at "].map(|words| {
            let line = lines.next().expect("serve ended before it was ready").unwrap();
            line.strip_prefix(words).unwrap().parse::<http::Uri>().unwrap().port_u16().unwrap()
        });
        Self { process, port, admin_port }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.process.try_wait().unwrap().is_none() {
            self.signal(Signal::TERM);
        }
        self.process.wait().unwrap();
    }
}

/// Sends a request, whose path no client library has tidied. The reply can be read from the connection.
pub fn send(port: u16, method_and_path: &str, body: &str) -> TcpStream {
    let mut connection = TcpStream::connect(("127.0.0.1", port)).unwrap();
    connection.set_read_timeout(Some(LIMIT)).unwrap();
    let headers = format!("host: gateway\r\nconnection: close\r\ncontent-length: {}", body.len());
    connection.write_all(format!("{method_and_path} HTTP/1.1\r\n{headers}\r\n\r\n{body}").as_bytes()).unwrap();
    connection
}

pub fn get(port: u16, path: &str) -> String {
    let mut reply = String::new();
    send(port, &format!("GET {path}"), "").read_to_string(&mut reply).unwrap();
    reply
}

pub fn call(output_tokens: u32) -> Call {
    Call::new(Caller::new("interactive", "acme"), output_tokens)
}

/// As `weirgate drill` stages a built-in scenario.
pub fn as_drilled(seed: u64) -> Staging {
    Staging { seed, speed: 10.0, most_slots: Some(32), ..Staging::default() }
}

pub fn provider(slots: usize) -> Provider {
    Provider::start(Behaviour::healthy(slots, Pace::TYPICAL)).unwrap()
}

pub fn driver(gateway: SocketAddr) -> Driver {
    Driver::new(gateway, Instant::now())
}

pub fn far_off() -> Instant {
    Instant::now() + LIMIT
}

pub async fn until(condition: impl Fn() -> bool) {
    let end = far_off();
    while !condition() {
        assert!(Instant::now() < end, "the condition never held");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
