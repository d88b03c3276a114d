//! The job that is simulated, and what is counted of it.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traffic {
    pub messages: usize,
    pub bytes: usize,
}

impl Traffic {
    pub fn add(&mut self, bytes: usize) {
        self.messages += 1;
        self.bytes += bytes;
    }
}

#[derive(Debug)]
pub struct Counts {
    pub launcher: Traffic,
    pub sockets: Traffic,
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub npes: u32,
    pub per_machine: u32,
    /// Whether ranks are dealt to the machines in turn, and not in blocks.
    pub is_cyclic: bool,
    /// Whether fences must name their ranks, as under PMIx after `MPI_Finalize`.
    pub names_ranks: bool,
}

/// One of init's gathers, with a PE's value.
pub enum Step {
    All(Vec<u8>),
    OnMachine(Vec<u8>),
    Least(u64),
}

impl Shape {
    pub fn variants(npes: u32, per_machine: u32) -> [Self; 2] {
        [false, true].map(|is_odd| Self {
            npes,
            per_machine,
            is_cyclic: is_odd,
            names_ranks: is_odd,
        })
    }

    pub fn machines(self) -> u32 {
        self.npes.div_ceil(self.per_machine)
    }

    /// A PE's machine, and its position there.
    pub fn place(self, pe: u32) -> (u32, u32) {
        match self.is_cyclic {
            true => (pe % self.machines(), pe / self.machines()),
            false => (pe / self.per_machine, pe % self.per_machine),
        }
    }

    /// As long as a real one.
    pub fn machine_name(self, pe: u32) -> String {
        format!("{:047}", self.place(pe).0)
    }

    /// Init's gathers, with values that have the real ones' sizes and differ as they do.
    pub fn steps(self, pe: u32) -> [Step; 5] {
        let (machine, index) = self.place(pe);
        let routable_address = machine.to_le_bytes().to_vec();
        let providers_near_its_socket = vec![(2 * index / self.per_machine) as u8; 40];
        let (program_and_settings, cores_and_cgroups) = (vec![1; 70], pe.to_le_bytes().repeat(10));
        [
            Step::OnMachine(routable_address),
            Step::All(providers_near_its_socket),
            Step::All(program_and_settings),
            Step::OnMachine(cores_and_cgroups),
            Step::Least((1 << 36) - u64::from(machine)),
        ]
    }
}
