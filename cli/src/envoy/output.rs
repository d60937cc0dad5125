//! Passes on what Envoy prints.

use std::io::{self, BufRead, BufReader, PipeWriter, Write};
use std::thread;

use tokio::sync::oneshot;
use weirgate_core::telemetry::record;

use super::access_log::AccessLog;

/// Gives `take` each whole line with its end, and tells when there are no more.
pub fn relay(mut take: impl FnMut(&[u8]) + Send + 'static) -> io::Result<(PipeWriter, oneshot::Receiver<()>)> {
    let ((output, writer), (done, ended)) = (io::pipe()?, oneshot::channel());
    thread::spawn(move || {
        for mut line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
            line.push(b'\n');
            take(&line);
        }
        done.send(())
    });
    Ok((writer, ended))
}

/// The filter can write the records of its own calls only to Envoy's log. They belong with the others.
pub fn sort_log_line(line: &[u8], records: &AccessLog) {
    let message = str::from_utf8(line).ok().and_then(|line| line.split_once("] wasm log")?.1.split_once(": "));
    let record = message.map(|(_, message)| message).filter(|message| message.starts_with(record::START));
    if record.is_none_or(|record| records.append(record.as_bytes()).is_err()) {
        _ = io::stderr().write_all(line);
    }
}
