//! The request that reads a run's files, for a client that cannot reach them.

use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use lev_protocol::{Error, ErrorCode, FilePiece, ReadFile};

use crate::services::Services;
use crate::services::requester::Requester;
use crate::services::threads::blocking;

const MAX_PIECE_BYTES: u64 = 4 << 20;

pub(crate) async fn read(services: &Services, requester: &Requester, request: ReadFile) -> Result<FilePiece, Error> {
    requester.require_user("read a run's files")?;
    let run = services.runs.find_and_load(request.run).await?.summary();
    let path = request.file.path(&services.home, &run)?;
    let read = move || match read_piece(&path, request.offset) {
        Ok(piece) => Ok(piece),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(Error::new(ErrorCode::NotFound, format!("there is no file {}", path.display())))
        }
        Err(error) => Err(Error::new(ErrorCode::Storage, format!("cannot read {}: {error}", path.display()))),
    };
    blocking(read).await?
}

fn read_piece(path: &Path, offset: u64) -> std::io::Result<FilePiece> {
    let mut file = std::fs::File::open(path)?;
    let size = file.metadata()?.len();
    file.seek(SeekFrom::Start(offset.min(size)))?;
    let mut bytes = Vec::new();
    file.take(MAX_PIECE_BYTES).read_to_end(&mut bytes)?;
    Ok(FilePiece { data: STANDARD.encode(bytes), size })
}
