//! `weirgate status`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use http::Method;
use jiff::Timestamp;
use rustix::termios::tcgetwinsize;
use tokio::time::sleep;
use weirgate_core::printable::json_line;

use super::client::{Client, Connection};
use super::{answers, tables};

const REFRESH: Duration = Duration::from_secs(1);
const CURSOR_HOME: &str = "\x1b[H";
const ERASE_LINE: &str = "\x1b[2K";
const ERASE_BELOW: &str = "\x1b[J";

#[derive(Args, Debug)]
pub struct Status {
    /// Refresh every second until Ctrl-C
    #[arg(long)]
    watch: bool,
    /// Print the gate's answer as JSON, on one line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Status {
    pub async fn run(&self) -> Result<()> {
        let client = self.connection.open()?;
        let mut page = Ok(self.page(&client).await?);
        let is_live = self.watch && !self.json && io::stdout().is_terminal();
        loop {
            // A gate may restart during an incident, so a watch outlasts failures.
            match page {
                Ok(text) if is_live => redraw(&text)?,
                Ok(text) => writeln!(io::stdout(), "{text}{}", if self.watch && !self.json { "\n" } else { "" })?,
                Err(error) if is_live => redraw(&textwrap::fill(&format!("error: {error}"), screen().1))?,
                Err(error) => eprintln!("error: {error}"),
            }
            if !self.watch {
                return Ok(());
            }
            sleep(REFRESH).await;
            page = self.page(&client).await.map_err(|error| format!("{error:#}"));
        }
    }

    async fn page(&self, client: &Client) -> Result<String> {
        let answer = client.call(Method::GET, "status", None).await?;
        Ok(if self.json { json_line(&answer) } else { tables::status(&answers::read(&answer)?, Timestamp::now()) })
    }
}

/// Rows and columns. A terminal that does not know its size reports zeros.
fn screen() -> (usize, usize) {
    let size = tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_row > 2 && size.ws_col > 0);
    size.map_or((24, 80), |size| (size.ws_row.into(), size.ws_col.into()))
}

/// Draws over the last page, cut to the screen so that it never scrolls. It sets no mode that Ctrl-C would leave on.
fn redraw(text: &str) -> io::Result<()> {
    let (rows, columns) = screen();
    let mut lines: Vec<&str> = text.lines().collect();
    if lines.len() >= rows {
        lines.truncate(rows - 2);
        lines.push("(a taller window shows more)");
    }
    let cut = |line: &str| format!("{ERASE_LINE}{}\n", line.chars().take(columns).collect::<String>());
    let frame: String = lines.into_iter().map(cut).collect();
    let mut out = io::stdout().lock();
    write!(out, "{CURSOR_HOME}{frame}{ERASE_BELOW}")?;
    out.flush()
}
