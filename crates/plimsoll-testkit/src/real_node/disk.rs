//! The guest's root file system, put together from Debian's packages.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::RealNodeOptions;
use crate::control_plane::{GUEST_GATEWAY, kubeconfig};
use crate::process::output;
use crate::{ControlPlane, IMAGE, merged, program};

const PACKAGES: [&str; 7] =
    ["containerd", "runc", "busybox-static", "containernetworking-plugins", "libc6", "libseccomp2", "libgcc-s1"];

/// The guest's kernel and packages.
pub(super) fn packages() -> PathBuf {
    unpacked("root", || {
        let depends = output(Command::new(program("apt-cache")).args(["depends", "linux-image-cloud-amd64"]));
        let kernel = depends.lines().find_map(|line| line.trim().strip_prefix("Depends: ")).expect("a kernel package");
        PACKAGES.into_iter().chain([kernel]).map(String::from).collect()
    })
}

/// Unpacks Debian's packages once, into a folder of the user's cache. Nothing is installed on the host.
fn unpacked(folder: &str, packages: impl FnOnce() -> Vec<String>) -> PathBuf {
    let cache = env::home_dir().expect("a home folder").join(".cache/plimsoll-testkit");
    let root = cache.join(folder);
    if root.exists() {
        return root;
    }
    fs::create_dir_all(&cache).expect("a cache folder");
    let work = TempDir::new_in(&cache).expect("a download folder");
    output(Command::new(program("apt-get")).current_dir(&work).arg("download").args(packages()));
    for package in files_in(work.path()) {
        output(Command::new(program("dpkg")).arg("-x").arg(package).arg(work.path().join("root")));
    }
    // Losing the race against another test process leaves its equal copy in place.
    let renamed = fs::rename(work.path().join("root"), &root);
    assert!(root.exists(), "cannot fill {}: {renamed:?}", root.display());
    root
}

pub(super) fn kernel(packages: &Path) -> PathBuf {
    let is_kernel =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"vmlinuz"));
    files_in(&packages.join("boot")).into_iter().find(is_kernel).expect("a kernel")
}

pub(super) fn build(plane: &ControlPlane, packages: &Path, options: &RealNodeOptions) -> PathBuf {
    let staging = TempDir::new_in(plane.dir()).expect("a staging folder");
    let root = staging.path().join("root");
    output(Command::new("cp").arg("-a").arg(packages).arg(&root));
    for package in &options.packages {
        output(Command::new("cp").arg("-aT").arg(unpacked(package, || vec![package.to_string()])).arg(&root));
    }
    for folder in ["proc", "sys", "dev", "run", "tmp", "var/log", "usr/local/bin", "etc/cni/net.d", "etc/containerd"] {
        fs::create_dir_all(root.join(folder)).expect("a folder in the guest");
    }
    symlink("/run", root.join("var/run")).expect("a link in the guest");
    output(Command::new("cp").arg(program("kubelet")).args(&options.programs).arg(root.join("usr/local/bin")));
    fs::copy(plane.dir().join("ca.crt"), root.join("etc/ca.crt")).expect("the certificate authority");
    for (path, contents) in settings(plane, options) {
        fs::write(root.join(path), contents).expect("a file in the guest");
    }
    fs::set_permissions(root.join("init"), Permissions::from_mode(0o755)).expect("an executable init");
    write_image(&packages.join("bin/busybox"), &staging.path().join("image"), &root.join("image.tar"));
    let disk = plane.dir().join(format!("{}.img", options.name));
    output(Command::new(program("mke2fs")).args(["-q", "-F", "-t", "ext4", "-d"]).arg(&root).arg(&disk).arg("4G"));
    disk
}

fn settings(plane: &ControlPlane, options: &RealNodeOptions) -> [(&'static str, String); 10] {
    let containerd = format!(
        "version = 2\n[plugins.\"io.containerd.grpc.v1.cri\"]\n\
         sandbox_image = \"{IMAGE}\"\ndisable_apparmor = true\ncni.bin_dir = \"/usr/lib/cni\"\n"
    );
    let network = json!({"cniVersion": "0.4.0", "name": "test", "plugins": [
        {"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}},
    ]});
    let access = kubeconfig(&format!("https://{GUEST_GATEWAY}"), Path::new("/etc/ca.crt"), &plane.token);
    [
        ("init", include_str!("init.sh").to_owned()),
        ("etc/hostname", options.name.clone()),
        ("etc/containerd/config.toml", containerd),
        ("etc/cni/net.d/test.conflist", network.to_string()),
        ("etc/kubelet.json", merged(kubelet_defaults(), options.kubelet.clone()).to_string()),
        ("etc/kubeconfig", access.to_string()),
        ("etc/hosts", "127.0.0.1 localhost\n".to_owned()),
        ("etc/resolv.conf", String::new()),
        ("etc/passwd", "root:x:0:0::/:/bin/sh\n".to_owned()),
        ("etc/machine-id", format!("{:032x}", plane.port)),
    ]
}

fn kubelet_defaults() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock", "cgroupDriver": "cgroupfs",
        "makeIPTablesUtilChains": false, "resolvConf": "", "readOnlyPort": 10255, "imageGCHighThresholdPercent": 100,
    })
}

/// Writes a container image of busybox alone, in the format of `docker save`.
fn write_image(busybox: &Path, work: &Path, archive: &Path) {
    let bin = work.join("bin");
    fs::create_dir_all(&bin).expect("a folder for the image");
    fs::copy(busybox, bin.join("busybox")).expect("busybox");
    for applet in output(Command::new(busybox).arg("--list")).lines().filter(|applet| *applet != "busybox") {
        symlink("busybox", bin.join(applet)).expect("a link to busybox");
    }
    output(Command::new("tar").current_dir(work).args(["--owner=0", "--group=0", "-cf", "layer.tar", "bin"]));
    let digest = output(Command::new("sha256sum").current_dir(work).arg("layer.tar"));
    let config = json!({
        "architecture": "amd64", "os": "linux", "config": {"Cmd": ["sleep", "86400"], "Env": ["PATH=/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", &digest[..64])]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]);
    for (name, contents) in [("config.json", config), ("manifest.json", manifest)] {
        fs::write(work.join(name), contents.to_string()).expect("a file in the image");
    }
    output(Command::new("tar").current_dir(work).arg("-cf").arg(archive).args([
        "layer.tar",
        "config.json",
        "manifest.json",
    ]));
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).expect("a readable folder").map(|entry| entry.expect("an entry").path()).collect()
}
