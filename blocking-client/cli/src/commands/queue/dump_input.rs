//! The input of `queue restore`. A thread reads it, so that a signal or a failure is noticed even while it is idle.

use std::io::{self, BufRead, Cursor, Read};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use encoding_rs_io::DecodeReaderBytesBuilder;

const CHUNK: usize = 64 << 10;
/// How long a read waits for stdin before the restore gets a turn.
const IDLE: Duration = Duration::from_millis(100);

/// Stdin as UTF-8. Its reads fail with `Interrupted` while it is idle.
pub(super) struct Stdin {
    chunks: Receiver<io::Result<Vec<u8>>>,
    chunk: Cursor<Vec<u8>>,
}

impl Stdin {
    pub(super) fn open() -> Stdin {
        let (sender, chunks) = bounded(4);
        thread::spawn(move || read_chunks(&sender));
        Stdin { chunks, chunk: Cursor::default() }
    }
}

impl Read for Stdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 {
            self.chunk = match self.chunks.recv_timeout(IDLE) {
                Ok(chunk) => Cursor::new(chunk?),
                Err(RecvTimeoutError::Timeout) => return Err(io::ErrorKind::Interrupted.into()),
                Err(RecvTimeoutError::Disconnected) => return Ok(0),
            };
        }
        self.chunk.read(buffer)
    }
}

fn read_chunks(chunks: &Sender<io::Result<Vec<u8>>>) {
    let mut stdin = io::stdin().lock();
    let mut is_suspect = stdin.fill_buf().is_ok_and(|start| start.starts_with(b"\xFF\xFE"));
    let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(stdin);
    let mut buffer = vec![0; CHUNK];
    loop {
        let chunk = text.read(&mut buffer).map(|length| buffer[..length].to_vec());
        if is_suspect && chunk.as_ref().is_ok_and(|chunk| !chunk.is_ascii()) {
            is_suspect = false;
            log::warn!("the input is UTF-16: if PowerShell's `>` wrote it, that may have changed text outside ASCII");
        }
        if chunk.as_ref().is_ok_and(Vec::is_empty) || chunks.send(chunk).is_err() {
            return;
        }
    }
}

/// The length of the progress bar. It is set a little later, and only if the bar is seen and stdin is a file.
pub(super) fn count_lines() -> Arc<OnceLock<u64>> {
    let total = Arc::new(OnceLock::new());
    #[cfg(unix)]
    if io::IsTerminal::is_terminal(&io::stderr())
        && let Ok(mut file) = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned().map(std::fs::File::from)
        && file.metadata().is_ok_and(|metadata| metadata.is_file())
        && let Ok(mut offset) = io::Seek::stream_position(&mut file)
    {
        let total = Arc::clone(&total);
        thread::spawn(move || {
            let mut chunk = vec![0; CHUNK];
            let mut lines = 0;
            while let Ok(length @ 1..) = std::os::unix::fs::FileExt::read_at(&file, &mut chunk, offset) {
                lines += chunk[..length].iter().filter(|byte| **byte == b'\n').count() as u64;
                offset += length as u64;
            }
            let _ = total.set(lines);
        });
    }
    total
}
