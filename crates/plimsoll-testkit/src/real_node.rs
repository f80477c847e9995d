//! A real worker node: kubelet, containerd and runc on Linux with cgroup v2, in a QEMU guest.

mod disk;

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::control_plane::GUEST_GATEWAY;
use crate::{ControlPlane, Process, free_port, program, wait_within};

/// A boot takes about a minute at most, but now and then an emulated one never ends. Nothing of Plimsoll runs by then.
const LONGEST_BOOT: Duration = Duration::from_secs(180);

/// How a [`RealNode`] differs from the default.
pub struct RealNodeOptions {
    /// The Node's name. The default is `real`.
    pub name: String,
    /// Programs to copy into the guest's `/usr/local/bin`.
    pub programs: Vec<PathBuf>,
    /// Debian packages to unpack in the guest, without their dependencies.
    pub packages: Vec<&'static str>,
    /// Fields to merge into the KubeletConfiguration.
    pub kubelet: Value,
}

impl Default for RealNodeOptions {
    fn default() -> Self {
        Self { name: "real".to_owned(), programs: Vec::new(), packages: Vec::new(), kubelet: json!({}) }
    }
}

/// A node with 4 emulated CPUs and 4 GiB in two NUMA zones, and pressure stall information.
///
/// It reaches the API server and nothing else, and has one image, [`IMAGE`](crate::IMAGE). Emulated CPUs are slow, so
/// judge behaviour here and not speed. A test process runs one at a time: a second waits for the first to be dropped.
pub struct RealNode {
    name: String,
    shell_port: u16,
    kubelet_port: u16,
    _guest: Process,
    _turn: MutexGuard<'static, ()>,
}

impl RealNode {
    /// Boots a node and returns once it is Ready.
    pub fn start(plane: &ControlPlane, options: RealNodeOptions) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let mut qemu = Command::new(program("qemu-system-x86_64"));
        let packages = disk::packages();
        let disk = disk::build(plane, &packages, &options);
        let (shell_port, kubelet_port) = (free_port(), free_port());
        let network = format!(
            "user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{shell_port}-:23,hostfwd=tcp:127.0.0.1:{kubelet_port}-:10255,\
             guestfwd=tcp:{GUEST_GATEWAY}:443-cmd:{}/bin/busybox nc 127.0.0.1 {}",
            packages.display(),
            plane.port,
        );
        qemu.args(["-accel", "tcg,thread=multi", "-cpu", "max", "-smp", "4,sockets=2,cores=2", "-m", "4G"])
            .args(["-object", "memory-backend-ram,id=m0,size=2G", "-numa", "node,nodeid=0,cpus=0-1,memdev=m0"])
            .args(["-object", "memory-backend-ram,id=m1,size=2G", "-numa", "node,nodeid=1,cpus=2-3,memdev=m1"])
            .args(["-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio", "-kernel"])
            .arg(disk::kernel(&packages))
            .args(["-append", "root=/dev/nvme0n1 rootwait rw init=/init console=ttyS0 quiet mitigations=off"])
            .args(["-drive", &format!("file={},format=raw,if=none,id=disk,cache=unsafe", disk.display())])
            .args(["-device", "nvme,drive=disk,serial=test", "-device", "virtio-net-pci,netdev=net,romfile="])
            .args(["-netdev", &network]);
        let (mut guest, mut retry_at) = (Process::spawn(&mut qemu), Some(Instant::now() + LONGEST_BOOT));
        wait_within(Duration::from_secs(600), "the real node to be Ready", || {
            if retry_at.take_if(|at| *at <= Instant::now()).is_some() {
                eprintln!("---- the guest is stuck, and boots once more; its log ----\n{}", guest.log());
                guest.kill();
                disk::build(plane, &packages, &options);
                guest = Process::spawn(&mut qemu);
            }
            guest.assert_running();
            let node = plane.find(&format!("/api/v1/nodes/{}", options.name)).unwrap_or_default();
            let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
        });
        Self { name: options.name, shell_port, kubelet_port, _guest: guest.terse(), _turn: turn }
    }

    /// The Node's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The URL of the kubelet's `/metrics/<page>`, where the page is `resource` or `cadvisor`.
    pub fn metrics_url(&self, page: &str) -> String {
        format!("http://127.0.0.1:{}/metrics/{page}", self.kubelet_port)
    }

    /// Runs a shell script in the guest as root, with `$KUBECONFIG` set, and returns what it printed.
    pub fn run(&self, script: &str) -> String {
        self.try_run(script).expect("a shell in the guest")
    }

    /// Starts a command in the guest, with its output in `/var/log/<name>.out`, and returns its process id there.
    /// The end of that file is printed if the test fails.
    pub fn spawn(&self, name: &str, command: &str) -> u32 {
        let id = self.run(&format!("{command} </dev/null >>/var/log/{name}.out 2>&1 &\necho $!"));
        id.parse().unwrap_or_else(|_| panic!("cannot start {name}: {id}"))
    }

    /// The contents of a file of a pod's cgroup. `pod` is an object read from the API server.
    pub fn read_cgroup(&self, pod: &Value, file: &str) -> String {
        let uid = pod["metadata"]["uid"].as_str().expect("a stored pod");
        self.run(&format!(
            "cat /sys/fs/cgroup/kubepods/pod{uid}/{file} /sys/fs/cgroup/kubepods/*/pod{uid}/{file} 2>/dev/null"
        ))
    }

    fn try_run(&self, script: &str) -> std::io::Result<String> {
        const END: &str = "__END__";
        let mut shell = TcpStream::connect((Ipv4Addr::LOCALHOST, self.shell_port))?;
        shell.set_read_timeout(Some(Duration::from_secs(180)))?;
        shell.write_all(format!("exec 2>&1\n{script}\necho; echo {END}; exit\n").as_bytes())?;
        let lines = BufReader::new(shell).lines().take_while(|line| !line.as_ref().is_ok_and(|line| line == END));
        Ok(lines.collect::<Result<Vec<_>, _>>()?.join("\n").trim().to_owned())
    }
}

impl Drop for RealNode {
    fn drop(&mut self) {
        if thread::panicking() {
            let logs = self.try_run("tail -v -n 100 /var/log/*.out 2>/dev/null").unwrap_or_default();
            eprintln!("---- logs in the guest ----\n{logs}");
        }
    }
}
