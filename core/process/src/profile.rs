//! Starts the recording that the settings ask for, and on PE 0 writes the profile and the trace.
//!
//! PE 0's settings decide for the whole job, since a launcher may not pass them to other machines.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{self, Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use symheap_base::clock::{self, Conversion};
use symheap_base::{Error, Level, Result, log, log_always};
use symheap_job::settings::Output;
use symheap_job::{Control, Reporter, Settings};
use symheap_profile::report::{self, Report, Trace};
use symheap_profile::{Objects, Profile, record};
use symheap_runtime::Pe;

/// By default a job's PEs share this many events of each kind, within `DEFAULT_EVENTS`.
const JOB_EVENTS: u32 = 500_000;
const DEFAULT_EVENTS: [u32; 2] = [200, 100_000];

/// Whether this init records. Relaxed: only the thread in init uses it.
static IS_WANTED: AtomicBool = AtomicBool::new(false);

/// What PE 0 asks of every PE.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Request {
    profile: bool,
    /// The most events of each kind to keep, or 0 for no trace.
    events: u32,
}

/// Where PE 0 writes. The other PEs have no files.
#[derive(Default)]
pub struct Files {
    pub request: Request,
    /// The JSON and the page.
    profile: Option<[PathBuf; 2]>,
    /// With the time at which its timeline starts.
    trace: Option<(PathBuf, u64)>,
}

/// The file with this extension that a setting names. It is absolute, since the program may change
/// its working folder.
fn file_for(output: &Output, default: &str, extension: &str) -> Option<PathBuf> {
    let stem = match output {
        Output::Off => return None,
        Output::On => default.into(),
        Output::Named(path) if path.is_dir() || path.to_string_lossy().ends_with('/') => {
            path.join(default)
        }
        Output::Named(path) => match path.extension() {
            Some(ending) if ending == "json" || ending == "html" => path.with_extension(""),
            _ => path.clone(),
        },
    };
    let mut file = path::absolute(&stem).unwrap_or(stem).into_os_string();
    file.extend([".", extension].map(std::ffi::OsStr::new));
    Some(file.into())
}

impl Files {
    /// Creates the files empty, so that a bad path ends the job now and not after its work.
    pub fn create(settings: &Settings, me: u32, npes: u32) -> Result<Self> {
        if me != 0 {
            return Ok(Self::default());
        }
        let [json, page] =
            ["json", "html"].map(|ending| file_for(&settings.profile, "symheap-profile", ending));
        let trace = file_for(&settings.trace, "symheap-trace", "json");
        if let Some(file) = trace.as_ref().filter(|_| trace == json) {
            return Err(Error::Launch(format!(
                "the profile and the trace would both be {file:?}; give them different names"
            )));
        }
        for (file, what) in [(&json, "profile"), (&page, "profile"), (&trace, "trace")] {
            let Some(file) = file else { continue };
            File::create(file).map_err(|error| {
                let setting = format!("SYMHEAP_{}", what.to_uppercase());
                Error::Launch(format!(
                    "cannot write the {what} to {file:?}: {error}; name a file in a folder that \
                     PE 0 can write to, with {setting} or oshrun --{what}=NAME"
                ))
            })?;
        }
        let default = (JOB_EVENTS / npes).clamp(DEFAULT_EVENTS[0], DEFAULT_EVENTS[1]);
        let events = trace.as_ref().map_or(0, |_| settings.trace_events.unwrap_or(default));
        Ok(Self {
            request: Request { profile: json.is_some(), events },
            profile: json.zip(page).map(Into::into),
            trace: trace.map(|file| (file, clock::now())),
        })
    }
}

/// Makes a new PE ready to be recorded, if PE 0's `request` or this PE's settings ask for that.
pub fn prepare(pe: &Pe, control: &Control, settings: &Settings, request: Request, files: Files) {
    let (me, npes) = (pe.transport.me(), pe.transport.npes());
    let no_ranges = |why: &String| {
        let remedy = "run the PEs under a tool, as with nsys profile --trace=nvtx";
        let level = if me == 0 { Level::Warn } else { Level::Info };
        log(level, format_args!("symheap: PE {me}: SYMHEAP_NVTX is set, but {why}; {remedy}"));
    };
    let has_nvtx = settings.nvtx && record::connect_to_nvtx().inspect_err(no_ranges).is_ok();
    let is_gathered = request.profile || request.events != 0;
    IS_WANTED.store(is_gathered || has_nvtx, Relaxed);
    if is_gathered || has_nvtx {
        record::set_event_limit(request.events);
        pe.transport.start_profiling();
    }
    if is_gathered {
        pe.transport.engine().observe(&record::EngineObserver);
        let (profile, objects, trace) = Default::default();
        control.set_reporter(Box::new(Results { me, npes, files, profile, objects, trace }));
    }
}

/// Starts to record, if `prepare` has found that wanted.
pub fn start() {
    if IS_WANTED.load(Relaxed) {
        record::start();
    }
}

/// Whether the running PE is being recorded, or would be but for `shmem_pcontrol`.
pub fn is_profiled() -> bool {
    IS_WANTED.load(Relaxed)
}

struct Results {
    me: u32,
    npes: u32,
    files: Files,
    /// Of this PE, and of those below it that have reported.
    profile: Profile,
    objects: Objects,
    /// On PE 0, from `stop` on: the trace, or the first error in writing it.
    trace: Option<io::Result<Trace>>,
}

fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).unwrap_or_default()
}

/// Returns the file, unless it could not be written.
fn write(file: &Path, text: String) -> Option<&Path> {
    fs::write(file, text).inspect_err(|error| complain(file, error)).ok().map(|()| file)
}

fn complain(file: &Path, error: &io::Error) {
    log(Level::Error, format_args!("symheap: PE 0: cannot write {file:?}: {error}"));
}

impl Reporter for Results {
    fn is_tracing(&self) -> bool {
        record::is_tracing()
    }

    fn stop(&mut self) -> Vec<Vec<u8>> {
        self.objects = Objects::of_this_process();
        let (profile, pieces) = record::stop(self.me, self.npes, &self.objects);
        self.profile = profile;
        self.trace = self.files.trace.as_ref().map(|(file, origin)| {
            Trace::new(Box::new(BufWriter::new(File::create(file)?)), self.npes, *origin)
        });
        pieces.into_iter().map(|piece| to_bytes(&piece)).collect()
    }

    fn merge(&mut self, profile: &[u8]) {
        if let Ok(profile) = postcard::from_bytes(profile) {
            self.profile.merge(profile);
        }
    }

    fn profile(&self) -> Vec<u8> {
        to_bytes(&self.profile)
    }

    fn add_to_trace(&mut self, piece: &[u8], clock: Conversion) {
        if let Some(Ok(trace)) = &mut self.trace
            && let Ok(piece) = postcard::from_bytes(piece)
            && let Err(error) = trace.add(&piece, clock, &self.objects)
        {
            self.trace = Some(Err(error));
        }
    }

    fn finish(&mut self) {
        if let Some([json, page]) = &self.files.profile {
            let program = std::env::args_os().next().unwrap_or_default();
            let profile = std::mem::take(&mut self.profile);
            let report = Report::new(program.to_string_lossy().into(), profile, &self.objects);
            let page = write(page, report::page(&report));
            let json = write(json, report.json());
            let mut summary = report::summary(&report);
            for file in [page, json].iter().flatten() {
                summary += &format!("\nsymheap profile: wrote {file:?}");
            }
            log_always(Level::Info, summary);
        }
        if let Some((trace, (file, _))) = self.trace.take().zip(self.files.trace.as_ref()) {
            match trace.and_then(Trace::finish) {
                Ok(notes) => {
                    log_always(Level::Info, format_args!("symheap trace: wrote {file:?}: {notes}"));
                }
                Err(error) => complain(file, &error),
            }
        }
    }
}
