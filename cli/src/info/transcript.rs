//! The file that a check leaves, to attach to a bug report.
//!
//! It is written as the check goes, and gets the library's messages too. So it is there, with the
//! reason, even if a transfer ends the job.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use log::{Log, Metadata, Record};

use crate::error::Error;

pub const USUAL_NAME: &str = "symheap-check.txt";

pub struct Transcript(File);

impl Transcript {
    pub fn create(path: &Path) -> Result<Arc<Self>, Error> {
        let file = File::create(path).map_err(|error| {
            let path = path.display();
            Error::new(format!(
                "info: cannot write {path}: {error}; name another file with --report"
            ))
        })?;
        let transcript = Arc::new(Self(file));
        symheap_base::set_logger(Some(transcript.clone()));
        Ok(transcript)
    }

    pub fn add(&self, text: &str) {
        // The same text goes to stdout, so a full disk is no reason to stop.
        let _ = (&self.0).write_all(text.as_bytes());
    }
}

impl Log for Transcript {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        let line = format!("{}\n", record.args());
        self.add(&line);
        // The library prints only errors itself once it has a logger.
        if record.level() != log::Level::Error {
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    }

    fn flush(&self) {}
}
