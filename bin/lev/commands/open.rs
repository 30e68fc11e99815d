//! `lev open`.

use std::num::NonZeroU16;

use lev_client::OpenPort;
use lev_protocol::{Error, Home, Open};

use crate::{terminal, watch};

#[derive(clap::Args)]
#[command(after_help = "It prints the address, and keeps it open until Ctrl-C.")]
pub struct Arguments {
    /// The run
    id: String,
    /// The port on which its server listens
    port: NonZeroU16,
    /// The port to use on this machine [default: the same, if it is free]
    #[arg(long, value_name = "PORT")]
    local_port: Option<u16>,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let mut interrupts = watch::interrupts()?;
    let request = Open { run: arguments.id, port: arguments.port, local_port: arguments.local_port };
    let port = OpenPort::open(super::client(home, "open").link(), request).await?;
    terminal::line(&format!("http://{}", port.opened.address));
    if !port.opened.is_forwarded {
        terminal::aside("the run shares this machine's network, so there is nothing to keep open");
        return Ok(());
    }

    terminal::aside(&format!("it leads to port {} of run {}; Ctrl-C closes it", arguments.port, port.opened.run_id));
    tokio::select! {
        error = port.keep() => Err(error),
        _ = interrupts.recv() => Ok(()),
    }
}
