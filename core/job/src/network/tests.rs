//! The choice of provider and NIC, on a made-up machine with two sockets.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;

use symheap_base::Layout;
use symheap_proxy::libfabric::{Catalog, Port, core_name};
use tempfile::TempDir;

use super::choice::{Reach, Requirements, Summary, agree};
use super::topology::{Locality, has_rdma_device, link_speed};
use crate::interfaces::{Allowed, Interface};

const VERBS: &str = "verbs;ofi_rxm";
const FAR: Reach = Reach::OtherMachines(None);

/// Cores 0, 1 and 2 are on the NUMA nodes 0, 1 and 3. The last has no NIC, and is nearer to 1.
/// Each GPU shares a switch with one fast NIC, and `mlx5_4` is a slow one.
fn sysfs() -> TempDir {
    let root = TempDir::new().unwrap();
    let write = |path: String, text: &str| {
        let file = root.path().join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    };
    let distances = [(0, "10 32 32"), (1, "32 10 12"), (3, "32 12 10")];
    for (core, (node, row)) in distances.into_iter().enumerate() {
        write(format!("devices/system/node/node{node}/distance"), row);
        write(format!("devices/system/node/node{node}/cpu{core}"), "");
    }
    for (link, place, node) in [
        ("class/infiniband/mlx5_0/device", "pci0/switch0/nic", "0"),
        ("class/infiniband/mlx5_1/device", "pci0/switch1/nic", "0"),
        ("class/infiniband/mlx5_2/device", "pci1/switch0/nic", "1"),
        ("class/infiniband/mlx5_3/device", "pci1/switch1/nic", "1"),
        ("class/infiniband/mlx5_4/device", "pci2/slow", "3"),
        ("class/net/eth0/device", "pci0/ethernet", "0"),
        ("class/net/eth1/device", "pci1/ethernet", "1"),
        ("bus/pci/devices/0000:1b:00.0", "pci0/switch1/gpu", "0"),
        ("bus/pci/devices/0000:9b:00.0", "pci1/switch0/gpu", "1"),
    ] {
        write(format!("devices/{place}/numa_node"), node);
        let link = root.path().join(link);
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink(root.path().join("devices").join(place), link).unwrap();
    }
    for (nic, rate) in ["200", "200", "200", "200", "2.5"].iter().enumerate() {
        write(format!("class/infiniband/mlx5_{nic}/ports/1/rate"), &format!("{rate} Gb/sec (4X)"));
    }
    root
}

fn port(provider: &str, device: &str, address: &str) -> Port {
    let network = address.rsplit_once('.').map_or("", |(network, _)| network).into();
    Port {
        provider: provider.into(),
        device: device.into(),
        network,
        address: address.parse().ok(),
    }
}

fn ports() -> Vec<Port> {
    let rdma = (0..5).map(|nic| port(VERBS, &format!("mlx5_{nic}"), &format!("10.9.0.{nic}")));
    let rest = [
        port("tcp", "docker0", "172.17.0.1"),
        port("tcp", "eth0", "fe80::1"),
        port("tcp", "eth0", "10.1.0.1"),
        port("tcp", "eth1", "10.1.0.2"),
        port("tcp", "lo", "127.0.0.1"),
        port("verbs;ofi_rxd", "mlx5_0", ""),
        port("shm", "shm", ""),
    ];
    rdma.chain(rest).collect()
}

fn with_requirements<T>(
    settings: [&str; 2],
    reach: Reach,
    test: impl FnOnce(&Requirements) -> T,
) -> T {
    let provider = Some(settings[0]).filter(|name| !name.is_empty());
    let allowed = &Allowed::parse(settings[1]).unwrap_or_default();
    test(&Requirements {
        provider,
        allowed,
        slingshot_devices: "cxi1,cxi2",
        interfaces: &[Interface::new("ib2", "10.9.0.2/24")],
        reach,
    })
}

/// The devices of each PE of one machine, given its GPU and cores.
fn devices(settings: [&str; 2], reach: Reach, pes: &[(Option<&str>, &[usize])]) -> String {
    let (root, ports) = (sysfs(), ports());
    let lists = Vec::from_iter(pes.iter().map(|(gpu, cores)| {
        let locality = Locality::new(root.path(), *gpu, cores);
        with_requirements(settings, reach, |requirements| {
            requirements.candidates(&ports, &locality)
        })
    }));
    let summaries =
        Vec::from_iter(lists.iter().map(|own| own.iter().map(|list| list.summary()).collect()));
    let layout = Layout::new(&vec![(); pes.len()], None);
    let chosen = lists.iter().zip(0..).map(|(own, pe)| {
        let ports = own[0].share(&summaries, (&layout, pe), None);
        Vec::from_iter(ports.iter().map(|port| &*port.device)).join("+")
    });
    Vec::from_iter(chosen).join(" ")
}

const UNBOUND: (Option<&str>, &[usize]) = (None, &[0, 1, 2]);

#[test]
fn a_pe_takes_the_fast_nics_that_are_nearest_its_gpu_or_else_its_cores() {
    let default = |pes| devices(["", ""], FAR, pes);
    let gpus = [(Some("0000:9b:00.0"), &[0][..]), (Some("0000:1b:00.0"), &[1])];
    assert_eq!(default(&gpus), "mlx5_2 mlx5_1");
    let bound = [(None, &[1][..]), (None, &[0]), (None, &[2]), (None, &[0])];
    assert_eq!(default(&bound), "mlx5_2 mlx5_0 mlx5_3 mlx5_1");
    assert_eq!(default(&[UNBOUND; 6]), "mlx5_0 mlx5_0 mlx5_1 mlx5_2 mlx5_2 mlx5_3");
    assert_eq!(default(&bound[..2]), "mlx5_2+mlx5_3 mlx5_0+mlx5_1");
    assert_eq!(default(&[UNBOUND, gpus[0]]), "mlx5_0+mlx5_1+mlx5_3 mlx5_2");
}

#[test]
fn a_links_speed_is_read_for_each_kind_of_nic() {
    let sysfs = symheap_simulator::file_tree(&[
        ("class/infiniband/mlx5_0/ports/1/rate", "400 Gb/sec (4X NDR)"),
        ("class/cxi/cxi0/device/net/hsn0/speed", "200000"),
        ("class/net/eth0/speed", "2500"),
        ("class/net/eth1/speed", "-1"),
    ]);
    let speeds = ["mlx5_0", "cxi0", "eth0", "eth1"].map(|nic| link_speed(sysfs.path(), nic));
    assert_eq!(speeds, [Some(400.0), Some(200.0), Some(2.5), None]);
}

#[test]
fn only_providers_that_could_be_used_are_asked() {
    let asked = |provider, has_rdma_device| {
        with_requirements([provider, ""], FAR, |requirements| {
            let all = ["cxi", "verbs", "tcp", "net", "shm"].into_iter();
            Vec::from_iter(all.filter(|name| requirements.could_use(name, has_rdma_device)))
                .join(" ")
        })
    };
    assert_eq!(asked("", true), "cxi verbs tcp net shm");
    assert_eq!(asked("", false), "cxi tcp net shm");
    assert_eq!(asked("tcp", true), "tcp net");
    assert_eq!(asked(VERBS, false), "verbs");
}

#[test]
fn an_rdma_device_shows_in_sysfs_or_by_its_file() {
    let has = |file| has_rdma_device(symheap_simulator::file_tree(&[(file, "")]).path());
    assert!(has("sys/class/infiniband/mlx5_0/node_type") && has("dev/infiniband/uverbs0"));
    assert!(!has("sys/class/net/eth0/mtu"));
}

#[test]
fn a_provider_that_is_asked_alone_offers_what_it_does_among_all() {
    let names = |ports: &[Port]| BTreeSet::from_iter(ports.iter().map(|port| format!("{port:?}")));
    let mut whole = Catalog::load().unwrap().ports();
    whole.retain(|port| core_name(&port.provider) == "tcp");
    assert!(whole.iter().any(|port| port.provider == "tcp;ofi_rxm"));
    assert_eq!(names(&Catalog::load_only(|name| name == "tcp").unwrap().ports()), names(&whole));
}

#[test]
fn tcp_stays_on_the_subnet_that_is_known_to_work() {
    let via = |address: &str| {
        let reach = Reach::OtherMachines(address.parse().ok());
        devices(["tcp", ""], reach, &[(None, &[1]), (None, &[0])])
    };
    assert_eq!([via("10.1.0.1"), via("172.17.0.1")], ["eth1 eth0", "docker0 docker0"]);
}

#[test]
fn the_settings_overrule_the_default() {
    for (settings, reach, device) in [
        (["", "mlx5_4"], FAR, "mlx5_4"),
        (["", "ib2"], FAR, "mlx5_2"),
        (["", "eth1,10.9.0.3"], FAR, "mlx5_3"),
        (["", "172.16.0.0/12"], FAR, "docker0"),
        (["", ""], Reach::ThisMachine, "lo"),
        (["tcp", ""], Reach::ThisMachine, "lo"),
        (["", "eth1"], Reach::ThisMachine, "eth1"),
        (["verbs", ""], Reach::ThisMachine, "mlx5_0+mlx5_1+mlx5_2+mlx5_3"),
        (["shm", ""], Reach::ThisMachine, "shm"),
    ] {
        assert_eq!(devices(settings, reach, &[UNBOUND]), device, "{settings:?}");
    }
}

#[test]
fn slingshots_nics_are_those_that_the_launcher_names() {
    let ports = ["cxi0", "cxi1", "cxi2"].map(|device| port("cxi", device, ""));
    let locality = Locality::new(sysfs().path(), None, &[]);
    let lists = with_requirements(["", ""], FAR, |needs| needs.candidates(&ports, &locality));
    assert_eq!(lists[0].summary().devices, ["cxi1", "cxi2"]);
}

#[test]
fn a_refusal_says_what_each_provider_lacks() {
    let (ports, locality) = (&ports()[9..], Locality::new(sysfs().path(), None, &[]));
    let text = with_requirements(["", ""], FAR, |requirements| {
        assert!(requirements.candidates(ports, &locality).is_empty());
        requirements.refusal(ports, [("efa".into(), "has found no device".into())].into())
    });
    let lines = [
        "tcp reaches no other machine (it is on lo)",
        "verbs;ofi_rxd is used only if SYMHEAP_PROVIDER names it",
        "shm reaches no other machine (it is on shm)",
        "efa has found no device",
    ];
    assert_eq!(Vec::from_iter(text.lines().skip(1).map(str::trim)), lines);
}

#[test]
fn the_job_takes_the_best_provider_that_every_pe_has() {
    let (ports, locality) = (ports(), Locality::new(sysfs().path(), None, &[]));
    let summary = |ports: &[Port]| -> Vec<Summary> {
        let lists = with_requirements(["", ""], FAR, |requirements| {
            requirements.candidates(ports, &locality)
        });
        lists.iter().map(|list| list.summary()).collect()
    };
    let (both, verbs, tcp) = (summary(&ports), summary(&ports[..5]), summary(&ports[5..]));
    assert_eq!(agree(&[both.clone(), verbs.clone()]).unwrap(), (VERBS, None));
    for (summaries, pe) in [([both.clone(), tcp.clone()], 1), ([tcp.clone(), both], 0)] {
        let (provider, warning) = agree(&summaries).unwrap();
        assert_eq!(provider, "tcp");
        assert!(warning.unwrap().contains(&format!("PE {pe} lacks the provider {VERBS}")));
    }
    let error = agree(&[verbs, tcp]).unwrap_err().to_string();
    assert!(error.contains("PE 0 has verbs;ofi_rxm, and PE 1 has tcp"), "{error}");
}
