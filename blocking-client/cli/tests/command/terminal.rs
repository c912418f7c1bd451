//! A pseudo-terminal for the command, and what must not reach one.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Command;

use harebell::{Message, Result};
use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::rig::{Running, command, in_memory};

pub(crate) struct Terminal {
    /// The user's side.
    screen: File,
    device: File,
}

impl Terminal {
    pub(crate) fn open() -> Terminal {
        let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = rustix::fs::open(ptsname(&screen, []).unwrap(), flags, Mode::empty()).unwrap();
        Terminal { screen: screen.into(), device: device.into() }
    }

    pub(crate) fn into_screen_and_device(self) -> (File, File) {
        (self.screen, self.device)
    }

    fn device(&self) -> File {
        self.device.try_clone().unwrap()
    }

    /// Runs the command to its end with `typed` as its input, and gives its exit code and all that the terminal showed.
    /// That must be little enough for the terminal to hold.
    pub(crate) fn run(mut self, mut command: Command, typed: &str) -> (Option<i32>, String) {
        const END: &str = "<end>";
        self.screen.write_all(typed.as_bytes()).unwrap();
        let child = command.stdin(self.device()).stdout(self.device()).stderr(self.device()).spawn().unwrap();
        let code = Running::without_pipes(child).end().code;
        self.device.write_all(END.as_bytes()).unwrap();
        let mut shown = Vec::new();
        while !shown.ends_with(END.as_bytes()) {
            let mut byte = [0];
            self.screen.read_exact(&mut byte).unwrap();
            shown.extend(byte);
        }
        (code, String::from_utf8(shown).unwrap().replace(END, "").replace("\r\n", "\n"))
    }
}

#[test]
fn consume_escapes_for_a_terminal_and_not_for_a_pipe() -> Result<()> {
    let (_broker, scene) = in_memory();
    let text = "\u{1b}[2J\u{9b}0m\u{202e}\r\u{7f}é\n\tend";
    let send = |body: &[u8]| scene.channel.publish(Message::new(body).header(text, text).to(&scene.queue))?.wait();
    let on_terminal = |options| {
        let line = format!("consume --count 1 --queue {} {options}", scene.queue);
        Terminal::open().run(command(&scene.url, &line), "")
    };
    let binary = [text.as_bytes(), b"\x9b"].concat();

    send(&binary)?;
    assert_eq!(on_terminal(""), (Some(0), "\\u{1b}[2J\\u{9b}0m\\u{202e}\\r\\u{7f}é\n\tend\\x9b\n".into()));
    send(&binary)?;
    assert_eq!(scene.run("consume --count 1", "").stdout, [&binary[..], b"\n"].concat());

    send(text.as_bytes())?;
    let (_, shown) = on_terminal("--json");
    assert!(!shown.trim_end().contains(|c: char| c.is_control() || c == '\u{202e}'), "{shown:?}");
    send(text.as_bytes())?;
    let piped = scene.run("consume --count 1 --json", "").quietly();
    assert!(piped.contains('\u{9b}'));
    let parse = |line| serde_json::from_str::<serde_json::Value>(line).unwrap();
    assert_eq!(parse(&shown), parse(&piped));
    Ok(())
}

#[test]
fn an_error_starts_a_new_line_after_a_question_that_was_left_with_ctrl_d() {
    let (_broker, scene) = in_memory();
    let (code, shown) = Terminal::open().run(command(&scene.url, &format!("queue purge {}", scene.queue)), "\u{4}");
    assert_eq!((code, shown.lines().last()), (Some(1), Some("error: nothing was deleted")));
}
