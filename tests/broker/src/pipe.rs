//! The client's end of a link in memory. It behaves as a non-blocking socket, and runs the engine on the caller's
//! thread.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;

use crate::engine::LinkId;
use crate::shared::{Port, Shared, State, room};

pub(crate) struct Pipe {
    shared: Arc<Shared>,
    link: LinkId,
}

impl Pipe {
    pub(crate) fn open(shared: &Arc<Shared>) -> io::Result<Pipe> {
        let link = shared.change(|state, now| {
            let link = state.engine.accept(now)?;
            state.ports.insert(link, Port { wake: None, awaits_output: true, awaits_room: false, is_observed: false });
            state.transfers += 1;
            Some(link)
        });
        let link = link.ok_or_else(|| io::Error::new(ErrorKind::ConnectionRefused, "the test broker is stopped"))?;
        Ok(Pipe { shared: shared.clone(), link })
    }

    pub(crate) fn observed(self) -> Pipe {
        self.port(&mut self.shared.lock()).is_observed = true;
        self
    }

    /// Sets what is called when a read or write that would have blocked is worth trying again.
    pub(crate) fn on_ready(&self, wake: impl Fn() + Send + 'static) {
        self.shared.change(|state, _| self.port(state).wake = Some(Box::new(wake)));
    }

    fn port<'a>(&self, state: &'a mut State) -> &'a mut Port {
        state.ports.get_mut(&self.link).expect("a port lasts as long as its pipe")
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.shared.change(|state, now| {
            // The engine dates the read, and the deliveries that it makes room for, by the time it was last told.
            state.engine.handle_timeout(now);
            let mut output = state.engine.output(self.link);
            if output.is_empty() && !state.engine.has_hung_up(self.link) {
                self.port(state).awaits_output = true;
                return Err(ErrorKind::WouldBlock.into());
            }
            let count = output.read(buffer)?;
            state.engine.advance_output(self.link, count);
            state.transfers += 1;
            Ok(count)
        })
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.shared.change(|state, now| {
            if state.engine.has_hung_up(self.link) {
                return Err(io::Error::new(ErrorKind::BrokenPipe, "the test broker has hung up"));
            }
            let room = room(&state.engine, self.link);
            if room == 0 {
                self.port(state).awaits_room = true;
                return Err(ErrorKind::WouldBlock.into());
            }
            let taken = &bytes[..bytes.len().min(room)];
            state.engine.handle_input(self.link, taken, now);
            state.transfers += 1;
            Ok(taken.len())
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.shared.change(|state, now| {
            state.ports.remove(&self.link);
            state.transfers += 1;
            state.engine.handle_disconnect(self.link, now);
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Instant;

    use harebell_core::wire::PROTOCOL_HEADER;

    use super::*;
    use crate::engine::{Engine, Options};

    fn watched_pipe() -> (Arc<Shared>, Pipe, mpsc::Receiver<()>) {
        let shared = Arc::new(Shared::new(Engine::new(Options::new(), Instant::now())));
        let pipe = Pipe::open(&shared).unwrap();
        let (wake, woken) = mpsc::channel();
        pipe.on_ready(move || wake.send(()).unwrap_or_default());
        (shared, pipe, woken)
    }

    #[test]
    fn a_reader_is_woken_for_output_and_for_the_end() {
        let (shared, mut pipe, woken) = watched_pipe();
        let mut buffer = [0; 4096];
        pipe.write_all(&PROTOCOL_HEADER).unwrap();
        assert_eq!(woken.try_iter().count(), 1);
        assert!(pipe.read(&mut buffer).unwrap() > 0);
        assert_eq!(pipe.read(&mut buffer).unwrap_err().kind(), ErrorKind::WouldBlock);

        shared.change(|state, _| state.engine.cut_all());
        assert_eq!(woken.try_iter().count(), 1);
        assert_eq!(pipe.read(&mut buffer).unwrap(), 0);
        assert_eq!(pipe.write(b"x").unwrap_err().kind(), ErrorKind::BrokenPipe);
    }

    #[test]
    fn a_writer_blocks_on_a_link_that_is_not_read_and_is_woken_when_it_is() {
        let (shared, mut pipe, woken) = watched_pipe();
        shared.change(|state, _| state.engine.silence(pipe.link));
        assert_eq!(pipe.write(&vec![0; 1 << 20]).unwrap(), 64 << 10);
        assert_eq!(pipe.write(b"x").unwrap_err().kind(), ErrorKind::WouldBlock);
        assert_eq!(woken.try_iter().count(), 0);

        shared.change(|state, _| state.engine.unsilence(pipe.link));
        assert_eq!(woken.try_iter().count(), 1);
        assert!(!shared.lock().ports[&pipe.link].awaits_room);
    }

    #[test]
    fn a_stopped_broker_refuses_to_connect() {
        let (shared, ..) = watched_pipe();
        shared.change(|state, _| state.engine.stop());
        assert_eq!(Pipe::open(&shared).err().map(|error| error.kind()), Some(ErrorKind::ConnectionRefused));
    }
}
