//! Message passing: sends, receives and collectives on memory that is not symmetric, among any list
//! of PEs, with any number under way at once. PyTorch's process group is built on it.
//!
//! A team's collectives will not do for that. They need symmetric arrays, they block, and a team
//! needs every PE of its parent to make it. Here a [`Communicator`] is only a list and a number that
//! its members work out alike, and each call is a list of transfers that any thread can advance.
//!
//! | File | Holds |
//! |---|---|
//! | `messenger` | The calls: start, wait and finish, and the thread that waits in the background |
//! | `schedule` | Which transfers make up each call |
//! | `ballot` | What members compare first in a collective, so that a mismatch is reported |
//! | `matching` | How a send meets its receive, and how its data moves |
//! | `mail` | Ordered messages between two PEs, near or far |

mod ballot;
mod mail;
mod matching;
mod messenger;
mod schedule;

pub use matching::RequestId;
pub use messenger::Messenger;
pub use schedule::{Communicator, Label, Pattern};
