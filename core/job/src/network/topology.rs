//! How far each NIC is from this PE's GPU or cores, according to sysfs. Whatever sysfs does not say
//! counts the same for every NIC.
//!
//! hwloc would not replace this file. It does not report a port's rate, which is the first thing
//! compared, and a machine without hwloc would still need the rest. Nor would it replace
//! `placement`, since it reads no CPU quota.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use symheap_base::vendors;

use crate::placement::allowed_cores;

/// Where in the machine a PE works.
pub struct Locality {
    sysfs: PathBuf,
    /// The GPU's folder in the tree of devices.
    gpu: Option<PathBuf>,
    /// The NUMA nodes of the GPU, or else of the cores.
    nodes: Vec<usize>,
}

/// The number that a file starts with.
fn number(file: PathBuf) -> Option<f64> {
    fs::read_to_string(file).ok()?.split_whitespace().next()?.parse().ok()
}

/// A device's NUMA node. The folders above it are tried too, since a virtio device leaves this to
/// its parent.
fn numa_node(device: &Path) -> Option<usize> {
    let node = device.ancestors().find_map(|folder| number(folder.join("numa_node")))?;
    (node >= 0.0).then_some(node as usize)
}

fn entries(folder: PathBuf) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// The machine's NUMA nodes, sorted, which is the order of the columns in a node's `distance` file.
fn numa_nodes(sysfs: &Path) -> Vec<usize> {
    let nodes = entries(sysfs.join("devices/system/node"))
        .filter_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok());
    let mut nodes = Vec::from_iter(nodes);
    nodes.sort_unstable();
    nodes
}

/// Whether verbs could find a device on the file system at `root`. A container may hide sysfs's
/// list, so the devices' own files count too.
pub fn has_rdma_device(root: &Path) -> bool {
    let folders = ["sys/class/infiniband", "dev/infiniband"];
    folders.into_iter().any(|folder| entries(root.join(folder)).next().is_some())
}

/// Whether the file system at `root` shows a Slingshot NIC.
pub fn has_cxi_device(root: &Path) -> bool {
    ["sys/class/cxi", "dev/cxi0"].iter().any(|path| root.join(path).exists())
}

/// The speed of an RDMA device's fastest port, in Gbit/s.
fn rdma_speed(sysfs: &Path, device: &str) -> Option<f64> {
    let ports = entries(sysfs.join(format!("class/infiniband/{device}/ports")));
    ports.filter_map(|port| number(port.path().join("rate"))).reduce(f64::max)
}

/// A NIC's speed in Gbit/s, if Linux knows it. A Slingshot NIC's is that of its IP interface.
pub fn link_speed(sysfs: &Path, device: &str) -> Option<f64> {
    let interfaces = entries(sysfs.join(format!("class/cxi/{device}/device/net")));
    let interfaces = interfaces.map(|interface| interface.path());
    let interfaces = interfaces.chain([sysfs.join("class/net").join(device)]);
    let mut speeds = interfaces.filter_map(|folder| Some(number(folder.join("speed"))? / 1e3));
    rdma_speed(sysfs, device).or_else(|| speeds.next()).filter(|speed| *speed > 0.0)
}

impl Locality {
    /// The locality of the GPU that the calling thread has chosen, and of the cores that it may run
    /// on.
    pub fn of_this_thread() -> Self {
        Self::new("/sys".as_ref(), (vendors::get().current_gpu)().as_deref(), &allowed_cores())
    }

    /// `gpu` is a PCI address.
    pub fn new(sysfs: &Path, gpu: Option<&str>, cores: &[usize]) -> Self {
        let gpu = gpu.and_then(|gpu| sysfs.join("bus/pci/devices").join(gpu).canonicalize().ok());
        let has_core = |node: &usize| {
            let link = |core| sysfs.join(format!("devices/system/node/node{node}/cpu{core}"));
            cores.iter().any(|core| link(core).exists())
        };
        let nodes = match gpu.as_deref().and_then(numa_node) {
            Some(node) => vec![node],
            None => numa_nodes(sysfs).into_iter().filter(has_core).collect(),
        };
        Self { sysfs: sysfs.into(), gpu, nodes }
    }

    /// The NIC's folder in the tree of devices.
    fn locate(&self, device: &str) -> Option<PathBuf> {
        ["infiniband", "cxi", "net"].iter().find_map(|class| {
            self.sysfs.join(format!("class/{class}/{device}/device")).canonicalize().ok()
        })
    }

    fn numa_distance(&self, nic: &Path) -> Option<u32> {
        let node = numa_node(nic)?;
        let row = self.sysfs.join(format!("devices/system/node/node{node}/distance"));
        let row = fs::read_to_string(row).ok()?;
        let columns = numa_nodes(&self.sysfs).into_iter().zip(row.split_whitespace());
        let ours = columns.filter(|(node, _)| self.nodes.contains(node));
        ours.filter_map(|(_, distance)| distance.parse().ok()).min()
    }

    /// Ranks a NIC, with the best lowest. Speed comes first, because a slower NIC is most likely on
    /// another network, such as the one for management. Then come the PCI bridges shared with the
    /// GPU, and then the NUMA distance.
    pub fn cost(&self, device: &str) -> impl Ord + Copy + use<> {
        let nic = self.locate(device);
        let shared = nic.as_ref().zip(self.gpu.as_ref()).map(|(nic, gpu)| {
            nic.components().zip(gpu.components()).take_while(|(nic, gpu)| nic == gpu).count()
        });
        let distance = nic.and_then(|nic| self.numa_distance(&nic)).unwrap_or(u32::MAX);
        let rate = rdma_speed(&self.sysfs, device).unwrap_or(0.0) as u32;
        (Reverse(rate), Reverse(shared), distance)
    }

    /// A NIC's NUMA node, for `symheap info`.
    pub fn numa_node_of(&self, device: &str) -> Option<usize> {
        numa_node(&self.locate(device)?)
    }
}
