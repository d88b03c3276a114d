//! Message passing, for PyTorch's process group. Only the Python package calls these, always in a
//! bound call, and `python/src/messaging.rs` declares them.

use std::ffi::{CStr, c_char, c_int};
use std::slice;
use std::sync::OnceLock;
use std::time::Duration;

use symheap_base::{Error, Result, Site, binding};
use symheap_job::Bootstrap;
use symheap_process::{self as process, Options};
use symheap_proxy::{Dest, Side};
use symheap_runtime::Call;
use symheap_runtime::collective::Reduction;
use symheap_runtime::messaging::{Communicator, Label, Messenger, Pattern, RequestId};

use crate::collectives::Element;
use crate::current::{current, with_pe};
use crate::messaging_start::{Kind, Part, Start};

const ROUTINE: &CStr = c"message passing";

static MESSENGER: OnceLock<Messenger> = OnceLock::new();
static OWED: OnceLock<Vec<RequestId>> = OnceLock::new();

fn with_messenger<T>(action: impl FnOnce(&Messenger, Call) -> Result<T>) -> T {
    with_pe(ROUTINE, |pe| action(MESSENGER.get().ok_or(Error::NotInitialized)?, pe.call(ROUTINE)))
}

/// Collective over the world, once, after an init.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_binding_messaging_open() {
    with_pe(ROUTINE, |pe| {
        // No finalize matches this init, so the PE and its heap last as long as the messenger.
        let options = Options { statics: false, multithreaded: true, implicit_finalize: false };
        process::init(ROUTINE.into(), options, Bootstrap::Launcher)?;
        let (transport, call) = (&pe.transport, (pe.call(ROUTINE), Site::of_caller(0)));
        let bytes = Messenger::block_bytes(transport.layout());
        let block = pe.heaps.allocate(call, Side::Host, bytes as u128, 4096, true)?;
        let block = transport.spaces().find(block.addr().get(), bytes)?;
        MESSENGER.get_or_init(|| Messenger::new(transport, block));
        Ok(())
    });
}

/// # Safety
/// `pes` has `count` numbers, and `name` is a string.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn symheap_binding_messaging_new_communicator(
    pes: *const u32,
    count: usize,
    name: *const c_char,
) -> Box<Communicator> {
    // SAFETY: by the contract.
    let (pes, name) = unsafe { (slice::from_raw_parts(pes, count), CStr::from_ptr(name)) };
    with_pe(ROUTINE, |pe| {
        let (me, npes) = (pe.transport.me(), pe.transport.npes());
        Ok(Box::new(Communicator::new(me, npes, pes, name.to_bytes())?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn symheap_binding_messaging_drop_communicator(_: Box<Communicator>) {}

/// # Safety
/// The strings and the parts are valid, and the parts' memory is until the request is over.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn symheap_binding_messaging_start(
    members: &Communicator,
    start: &Start<Reduction>,
) -> RequestId {
    let &Start { name, detail, bytes, root, parts, counts, tag, class, width, reduction, .. } =
        start;
    // SAFETY: by the contract.
    let ([name, detail], parts) = unsafe {
        let strings = [name, detail].map(|text| CStr::from_ptr(text).to_bytes());
        (strings, slice::from_raw_parts(parts, counts[0] + counts[1]))
    };
    // SAFETY: by the contract.
    let memory = |part: &Part| unsafe { Dest::new(part.address, part.len, Side::Host) };
    let known = |number: i64| Some(number).filter(|number| *number >= 0);
    let bytes = known(bytes).map(|bytes| bytes as usize);
    let label = Label { name, detail, bytes, root: known(root) };
    with_messenger(|messenger, call| {
        if parts.iter().any(|part| part.address.is_null() && part.len != 0) {
            return Err(Error::Null { what: "a tensor's memory" });
        }
        let operation = || Element { combine: None, class, width, reduction }.operation();
        let (sends, receives);
        let pattern = match start.kind {
            Kind::Spread if class == 0 => Pattern::Broadcast(memory(&parts[0])),
            Kind::Spread => Pattern::Reduce(memory(&parts[0]), operation()?),
            Kind::Exchange => {
                let (sent, received) = parts.split_at(counts[0]);
                sends = Vec::from_iter(sent.iter().map(|part| (part.rank, memory(part).source())));
                receives = Vec::from_iter(received.iter().map(|part| (part.rank, memory(part))));
                let operation = (class != 0).then(operation).transpose()?;
                Pattern::Exchange { sends: &sends, receives: &receives, operation }
            }
            Kind::Send => {
                Pattern::Send { to: parts[0].rank, tag, data: memory(&parts[0]).source() }
            }
            Kind::Receive => {
                Pattern::Receive { from: known(parts[0].rank), tag, room: memory(&parts[0]) }
            }
        };
        messenger.start(call, members, label, pattern)
    })
}

/// A number of seconds that is no duration, such as infinity, means no limit.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_binding_messaging_detach(id: RequestId, seconds: f64) {
    with_messenger(|messenger, _| {
        messenger.detach(id, Duration::try_from_secs_f64(seconds).ok());
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_binding_messaging_test(id: RequestId) -> bool {
    with_messenger(|messenger, call| Ok(messenger.test(call, id)))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_binding_messaging_wait(id: RequestId, seconds: f64) {
    with_messenger(|messenger, call| {
        messenger.wait(call, id, Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_binding_messaging_finish(id: RequestId) -> u32 {
    with_messenger(|messenger, call| messenger.finish(call, id))
}

/// Returns 0 once it has been stopped.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_binding_messaging_next() -> RequestId {
    with_messenger(|messenger, call| Ok(messenger.next(call).unwrap_or(0)))
}

/// Stops the background thread as the program ends. If it then exits with 0, it first waits for the
/// `owed` requests, which other PEs may need. Python's own exit handlers cannot tell the status.
///
/// It needs no bound call, so that it works when the job cannot go on.
///
/// # Safety
/// `owed` has `count` numbers, and every request's memory stays valid for good.
#[unsafe(no_mangle)]
unsafe extern "C" fn symheap_binding_messaging_stop(owed: *const RequestId, count: usize) {
    unsafe extern "C" {
        safe fn on_exit(handler: extern "C" fn(c_int, usize), argument: usize) -> c_int;
    }
    MESSENGER.get().map(Messenger::stop);
    // SAFETY: by the contract.
    OWED.get_or_init(|| unsafe { slice::from_raw_parts(owed, count) }.to_vec());
    on_exit(settle, 0);
}

/// The exit handler that waits for the owed requests.
pub extern "C" fn settle(status: c_int, _: usize) {
    let pe = current().filter(|_| status == 0 && binding::breakage().is_none());
    let (Some(pe), Some(messenger), Some(owed)) = (pe, MESSENGER.get(), OWED.get()) else {
        return;
    };
    let call = pe.call(c"exit");
    for &id in owed {
        messenger.wait(call, id, Duration::MAX);
        messenger.finish(call, id).unwrap_or_else(|error| process::fail(call.routine, error));
    }
}
