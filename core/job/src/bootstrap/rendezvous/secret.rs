//! The secret that one user's machines share: `SYMHEAP_SECRET`, or else a private file in the home
//! directory, which the first job to need it makes.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::unistd::geteuid;

use crate::settings::Settings;
use crate::socket::nonce;

const FILE: &str = ".symheap-secret";
/// The shortest secret allowed. A shorter one could be guessed from the proof that a false server
/// is sent.
const SHORTEST: usize = 16;
pub const REMEDY: &str = "give every PE the same SYMHEAP_SECRET, of 16 or more random characters, \
    or every machine the same ~/.symheap-secret, with mode 600";

pub struct Secret {
    pub text: String,
    /// Where the secret came from, for messages.
    pub source: String,
}

/// Makes a new secret. The `v1` only records how it was made: nothing parses it.
pub fn generate() -> io::Result<String> {
    Ok(format!("v1-{:032x}", u128::from_ne_bytes(nonce()?)))
}

/// Finds the user's secret. The error says why there is none.
pub fn find(settings: &Settings) -> Result<Secret, String> {
    let (text, source) = match &settings.secret.0 {
        Some(text) => (text.clone(), "SYMHEAP_SECRET".into()),
        None => {
            let home = std::env::home_dir().filter(|home| home.is_absolute());
            let path = home.ok_or("there is no home directory")?.join(FILE);
            let source = path.display().to_string();
            (read_or_make(&path).map_err(|error| format!("{source}: {error}"))?, source)
        }
    };
    match text.trim_start_matches('\u{feff}').trim() {
        text if text.len() < SHORTEST => Err(format!("{source} is too short")),
        text => Ok(Secret { text: text.into(), source }),
    }
}

fn read_or_make(path: &Path) -> io::Result<String> {
    // Opening must not block, even if the path is a named pipe.
    let open = || File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let mut file = match open() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => make(path).and_then(|()| open()),
        other => other,
    }?;
    let about = file.metadata()?;
    if about.uid() != geteuid().as_raw() {
        return Err(io::Error::other("it belongs to another user"));
    }
    if about.mode() & 0o077 != 0 {
        return Err(io::Error::other("other users have access to it"));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Makes the file. Many machines may do this at once, so each writes a draft and links it: a link
/// appears whole and replaces nothing, even over NFS.
fn make(path: &Path) -> io::Result<()> {
    let draft = path.with_extension(format!("{:x}", u128::from_ne_bytes(nonce()?)));
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let linked = writeln!(file, "{}", generate()?)
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::hard_link(&draft, path));
    let _ = fs::remove_file(&draft);
    linked
        .or_else(|error| (error.kind() == io::ErrorKind::AlreadyExists).then_some(()).ok_or(error))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::thread;

    use super::*;

    #[test]
    fn all_that_make_the_file_at_once_get_the_same_secret() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join(FILE);
        let secrets: HashSet<_> = thread::scope(|scope| {
            let makers = [(); 8].map(|()| scope.spawn(|| read_or_make(&path).unwrap()));
            makers.map(|maker| maker.join().unwrap()).into()
        });
        assert_eq!(secrets, [fs::read_to_string(&path).unwrap()].into());
        assert_eq!(fs::read_dir(&home).unwrap().count(), 1);
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);
    }
}
