//! oshrun's own variables, and whether they show that another launcher has started it.

use std::fs::File;

use symheap_job::Launcher;

/// Slurm numbers the steps that no srun starts, such as salloc's shell, from here up.
const SPECIAL_STEPS: u32 = 0xffff_fff0;
/// oshrun sets this for the launcher to which it hands a job.
pub const HANDED_OFF: &str = "OSHRUN_HANDED_OFF";

pub fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn is_in_slurm_step() -> bool {
    let step = variable("SLURM_STEP_ID").and_then(|step| step.parse::<u32>().ok());
    step.is_some_and(|step| step < SPECIAL_STEPS)
}

/// Whether a launcher has started oshrun as one of its processes. The allocation is then that
/// launcher's, and each process that used it would start the job again.
pub fn is_launched() -> bool {
    // The shell of `srun --pty` is a step too, but its user means the whole allocation. The tasks
    // that it starts inherit the variable, but not the terminal.
    let is_shell = variable("SLURM_PTY_PORT").is_some() && File::open("/dev/tty").is_ok();
    variable(HANDED_OFF).is_some()
        || !is_shell && (is_in_slurm_step() || Launcher::find() != Launcher::None)
}
