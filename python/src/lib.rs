//! `symheap._native`: the calls of the Python package, over the shared library.
//!
//! | Modules | Job |
//! |---|---|
//! | `memory`, `transfer`, `atomics`, `waits`, `barriers`, `collectives`, `team`, `setup` | The functions that Python calls |
//! | `messaging` | Those that PyTorch's process group calls |
//! | `array`, `index`, `elements` | The class `Array` |
//! | `heap`, `block`, `lent`, `staging` | How long memory lasts |
//! | `arguments`, `operand`, `dlpack`, `view`, `dtype` | Any library's array as an address, a type and strides |
//! | `call`, `copy`, `gpu`, `language`, `sys`, and `typed.cpp` | The way into the library, and back |

mod arguments;
mod array;
mod atomics;
mod barriers;
mod block;
mod call;
mod collectives;
mod copy;
mod dlpack;
mod dtype;
mod elements;
mod gpu;
mod heap;
mod index;
mod language;
mod lent;
mod memory;
mod messaging;
mod operand;
mod setup;
mod staging;
mod sys;
mod team;
mod transfer;
mod view;
mod waits;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::array::Array;
    #[pymodule_export]
    use crate::atomics::{
        atomic_add, atomic_and, atomic_compare_swap, atomic_fetch, atomic_fetch_add,
        atomic_fetch_and, atomic_fetch_inc, atomic_fetch_or, atomic_fetch_xor, atomic_inc,
        atomic_or, atomic_set, atomic_swap, atomic_xor,
    };
    #[pymodule_export]
    use crate::barriers::{barrier, barrier_all, sync, sync_all};
    #[pymodule_export]
    use crate::call::finalizes;
    #[pymodule_export]
    use crate::collectives::{alltoall, broadcast, fcollect, reduce, reducescatter};
    #[pymodule_export]
    use crate::memory::{adopt, empty, free, full, peer, zeros};
    #[pymodule_export]
    use crate::messaging::{
        Communicator, Form, detach_request, finish_request, next_request, open_messaging,
        stop_requests, test_request, wait_for_request,
    };
    #[pymodule_export]
    use crate::setup::{
        attach_gpu, counts, end_job, end_job_at_exit, exit_without_handlers, finalize, init,
        init_module, is_initialized, my_pe, n_pes, send_messages_to, unique_id,
    };
    #[pymodule_export]
    use crate::team::{
        Team, split_2d, split_strided, team_destroy, team_my_pe, team_n_pes, team_translate_pe,
    };
    #[pymodule_export]
    use crate::transfer::{
        fence, get, get_nbi, put, put_nbi, put_signal, put_signal_nbi, quiet, update_signal,
    };
    #[pymodule_export]
    use crate::waits::{signal_fetch, signal_wait, test, wait_until, wait_until_any};

    #[pymodule_init]
    fn load(module: &Bound<PyModule>) -> PyResult<()> {
        crate::language::install();
        module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
        module.add("WORLD", Team(crate::team::WORLD.clone()))?;
        module.add("SHARED", Team(crate::team::SHARED.clone()))
    }
}
