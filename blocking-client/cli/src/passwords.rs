//! Hiding the passwords in an argument, so that an error can quote it.

use std::ffi::OsString;
use std::ops::Range;

/// Hides the login's password and the client key's.
pub(crate) fn mask_password(argument: OsString) -> OsString {
    let text = argument.to_string_lossy();
    // Either may hold any character, so all that follows `password=` is hidden, and the two may overlap.
    let key_password = text.to_ascii_lowercase().find("password=").map(|at| at + "password=".len());
    let masked = match (login_password(&text), key_password) {
        (None, None) => return argument,
        (Some(login), None) => format!("{}***{}", &text[..login.start], &text[login.end..]),
        (Some(login), Some(key)) if login.end < key => {
            format!("{}***{}***", &text[..login.start], &text[login.end..key])
        }
        (Some(login), Some(key)) => format!("{}***", &text[..key.min(login.start)]),
        (None, Some(key)) => format!("{}***", &text[..key]),
    };
    masked.into()
}

/// Hides the passwords of URLs on the command line. One that is put in the wrong place is quoted as a name.
pub(crate) fn mask_arguments_in(mut text: String) -> String {
    for argument in std::env::args_os() {
        let argument = argument.to_string_lossy();
        let Some(url) = argument.find("://").map(|at| &argument[at..]) else { continue };
        let masked = mask_password(url.into()).to_string_lossy().into_owned();
        let quoted = |text: &str| format!("{text:?}").trim_matches('"').to_owned();
        text = text.replace(url, &masked).replace(&quoted(url), &quoted(&masked));
    }
    text
}

/// What lies between the colon after the user name and the last `@`.
fn login_password(text: &str) -> Option<Range<usize>> {
    let (login, _) = text.rsplit_once('@')?;
    let after_scheme = login.find(':').filter(|&colon| login[colon..].starts_with("://")).map_or(0, |at| at + 3);
    let colon = after_scheme + login[after_scheme..].find(':')?;
    Some(colon + 1..login.len())
}
