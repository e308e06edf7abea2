# SPDX-License-Identifier: MIT
"""Runs the example's pods, in place of a kubelet, a container runtime and the cluster's DNS.

Each pod has a node of its own, which is a network namespace on one bridge. Its command is process
1 in bubblewrap, with the manifest's user, environment and volumes. The name of a Service gives the
addresses of its pods. The agent does not run here, since it needs real privileges and a NIC;
selftests/install/guest/installed.sh has that.

The files are those of this machine, or of the trees in $IMAGES. Logs are in build/kubernetes.
"""

import contextlib
import http.client
import ipaddress
import json
import os
import pathlib
import re
import signal
import socket
import subprocess
import sys
import time

from manifests import LIMIT, TOP, of_kind, workloads
from prometheus_client.parser import text_string_to_metric_families

LOGS = TOP / "build" / "kubernetes"
SECRET = {"secret": "only for this test", "api-key": "the-key-of-this-test"}
PROBES = ("startupProbe", "readinessProbe", "livenessProbe")


def ip(words, node=()):
    subprocess.run([*node, "ip", *words.split()], check=True, timeout=LIMIT)


def eventually(condition, what):
    deadline = time.monotonic() + LIMIT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {LIMIT} s for {what}"
        time.sleep(0.1)
    return result


def image(name):
    """The options of bubblewrap that stand for it."""
    trees = os.environ.get("IMAGES")
    root = pathlib.Path(trees, re.sub(r".*/|:[^/]*$", "", name)) if trees else pathlib.Path("/")
    options = []
    for entry in ("usr", "etc", "bin", "sbin", "lib", "lib64"):
        options += ["--ro-bind-try", root / entry, f"/{entry}"]
    if trees:
        return [*options, "--setenv", "PATH", "/usr/local/bin:/usr/bin:/bin"]
    options += ["--tmpfs", "/usr/local/share"]
    options += ["--ro-bind", TOP / "examples" / "vllm", "/usr/local/share/netpath"]
    for folder in (TOP, pathlib.Path(sys.prefix).parent):
        options += ["--ro-bind", folder, folder]
    for variable in ("PATH", "PYTHONPATH"):
        options += ["--setenv", variable, os.environ[variable]]
    return options


class Pod:
    def __init__(self, cluster, workload, number, address, node):
        self.cluster = cluster
        self.workload = workload
        self.name = f"{workload.name}-{number}"
        self.address = address
        self.node = node
        self.folder = cluster.folder / self.name
        self.folder.mkdir()
        self.log = LOGS / f"{self.name}.log"
        self.log.write_text("")

    def environment(self):
        def value(entry):
            match entry:
                case {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}:
                    return self.address
                case {"valueFrom": {"secretKeyRef": {"name": "netpath", "key": key}}}:
                    return self.cluster.secret[key]
            return entry["value"]

        return {entry["name"]: value(entry) for entry in self.workload.container.get("env", [])}

    def sandbox(self):
        workload, security = self.workload, self.workload.security
        # The default profile of containerd refuses io_uring.
        assert security["seccompProfile"] == {"type": "RuntimeDefault"}
        words = [*self.node, os.environ["NO_IO_URING"], "bwrap", "--die-with-parent", "--clearenv"]
        words += ["--unshare-user", "--uid", security["runAsUser"], "--gid", security["runAsGroup"]]
        words += ["--unshare-pid", "--as-pid-1", "--proc", "/proc", "--dev", "/dev"]
        words += ["--ro-bind", "/sys", "/sys", "--dir", "/tmp", "--chdir", "/"]
        words += [*image(workload.container["image"]), *self.cluster.additions]
        for name, text in self.cluster.resolver_files(workload).items():
            (self.folder / name).write_text(text)
            words += ["--ro-bind", self.folder / name, f"/etc/{name}"]
        for mount, _ in workload.mounts():
            (volume := self.folder / mount["name"]).mkdir(exist_ok=True)
            words += [
                "--ro-bind" if mount.get("readOnly") else "--bind",
                volume,
                mount["mountPath"],
            ]
        if security.get("readOnlyRootFilesystem"):
            words += ["--remount-ro", "/"]
        for name, value in self.environment().items():
            words += ["--setenv", name, value]
        return [str(word) for word in words]

    def start(self, program=None):
        """``program`` has the words that replace the command's first."""
        known = self.environment()
        words = [re.sub(r"\$\((\w+)\)", lambda m: known[m[1]], w) for w in self.workload.words]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.sandbox() + (program or words[:1]) + words[1:],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.cluster.callback(self.process.wait, LIMIT)
        self.cluster.callback(self.process.kill)
        return self

    def run(self, *command):
        """Another command, with all that the pod's own has."""
        words = self.sandbox() + list(command)
        return subprocess.run(words, capture_output=True, text=True, timeout=LIMIT)

    def stop(self, number=signal.SIGTERM):
        pid = self.process.pid
        os.kill(int(pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text()), number)
        return self.process.wait(self.workload.pod.get("terminationGracePeriodSeconds", 30))

    def request(self, port, path, body=None, key=None):
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {key}"} if key else {}
        connection = http.client.HTTPConnection(self.address, port, timeout=LIMIT)
        with contextlib.closing(connection):
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            answer = connection.getresponse()
            return answer.status, answer.read().decode()

    def passes(self, probe):
        ports = self.workload.ports
        with contextlib.suppress(OSError):
            match self.workload.container[probe]:
                case {"httpGet": {"port": port, "path": path}}:
                    return 200 <= self.request(ports[port], path)[0] < 400
                case {"tcpSocket": {"port": port}}:
                    socket.create_connection((self.address, ports[port]), LIMIT).close()
                    return True
        return False

    def wait(self):
        def ready():
            assert self.process.poll() is None, f"it has ended:\n{self.log.read_text()[-6000:]}"
            return all(self.passes(probe) for probe in PROBES if probe in self.workload.container)

        eventually(ready, f"the probes of {self.name}")
        return self

    def metric(self, name, **labels):
        """From where the pod's annotations send Prometheus."""
        notes = self.workload.metadata["annotations"]
        assert notes["prometheus.io/scrape"] == "true"
        status, text = self.request(int(notes["prometheus.io/port"]), notes["prometheus.io/path"])
        assert status == 200
        return sum(
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )


class Cluster(contextlib.ExitStack):
    """``pods`` has a list for each workload. ``additions`` are options of bubblewrap for all."""

    def __init__(self, folder, network="192.0.2.0/24", additions=()):
        super().__init__()
        assert socket.if_nameindex() == [(1, "lo")], "this needs a network namespace; use make"
        LOGS.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.additions = additions
        self.secret = dict(SECRET)
        self._network = ipaddress.ip_network(network)
        self._addresses = map(str, self._network.hosts())

    def __enter__(self):
        ip("link add nodes type bridge mcast_snooping 0")
        self.callback(ip, "link delete nodes")
        self._bring_up("nodes")
        self.pods = {
            name: [
                Pod(self, workload, number, *self._add_node(f"{name}{number}"))
                for number in range(workload.spec["replicas"])
            ]
            for name, workload in workloads().items()
            if name != "agent"
        }
        return self

    def _bring_up(self, link, node=()):
        address = next(self._addresses)
        flags = "nodad" if self._network.version == 6 else ""
        ip(f"address add {address}/{self._network.prefixlen} dev {link} {flags}", node)
        ip(f"link set {link} up", node)
        return address

    def _add_node(self, link):
        command = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo && exec cat"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = self.enter_context(subprocess.Popen(command, **pipes))
        assert holder.stdout.readline()
        ip(f"link add {link} up master nodes type veth peer name node0 netns {holder.pid}")
        self.callback(ip, f"link delete {link}")
        node = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        return self._bring_up("node0", node), node

    def resolver_files(self, workload):
        lines = ["127.0.0.1 localhost"]
        # Without that policy, a pod on the host's network asks the host's name server.
        policy = workload.pod.get("dnsPolicy")
        if not workload.pod.get("hostNetwork") or policy == "ClusterFirstWithHostNet":
            lines += [
                f"{pod.address} {name}"
                for name, service in of_kind("Service").items()
                for pods in self.pods.values()
                for pod in pods
                if pod.workload.is_behind(service)
            ]
        return {
            "hosts": "\n".join(lines) + "\n",
            "host.conf": "multi on\n",
            "nsswitch.conf": "hosts: files\n",
        }

    def start(self, *names):
        started = [pod.start() for name in names for pod in self.pods[name]]
        return [pod.wait() for pod in started]
