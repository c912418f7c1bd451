use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::thread;

use crate::rig::{command, in_memory, wait_until};
use crate::terminal::Terminal;

/// What clears the line that the cursor is on.
const ERASE: &str = "\r\x1b[2K";

/// Ends the process even if the test fails.
struct Guard(Child);

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn a_terminal_gets_a_bar_that_garbles_no_message_and_leaves_no_trace() {
    let (_broker, scene) = in_memory();
    let (mut screen, terminal) = Terminal::open().into_screen_and_device();
    let line = format!("queue restore {}", scene.queue);
    let mut restore = Guard(command(&scene.url, &line).env("TERM", "xterm").stderr(terminal).spawn().unwrap());
    let written = Arc::new(Mutex::new(String::new()));
    let shown = || written.lock().unwrap().clone();
    thread::spawn({
        let written = Arc::clone(&written);
        let mut chunk = [0; 4096];
        move || {
            while let Ok(length @ 1..) = screen.read(&mut chunk) {
                *written.lock().unwrap() += &String::from_utf8_lossy(&chunk[..length]);
            }
        }
    });

    let mut stdin = restore.0.stdin.take().unwrap();
    wait_until("the bar is drawn", || shown().contains("Restoring"));
    stdin.write_all(b"{\"body\":\"\",\"properties\":{\"expiration\":\"soon\"}}\n{\"body\":\"\"}\n").unwrap();
    wait_until("the bar counts the message", || shown().contains(" 1 in "));
    drop(stdin);
    wait_until("it fails", || shown().contains("error: ") && shown().ends_with('\n'));

    let shown = shown();
    let left: Vec<_> = shown.lines().map(|line| line.rsplit(ERASE).next().unwrap()).collect();
    assert!(
        matches!(left[..], [first, last] if first.starts_with("warning: line 1") && last.starts_with("error: ")),
        "{shown:?}"
    );
}
