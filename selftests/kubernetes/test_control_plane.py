# SPDX-License-Identifier: MIT
"""The example in Kubernetes' own API server, controllers and scheduler, on loopback.

The nodes and volumes are only objects, so pods are made and placed, but none starts.
"""

import collections
import contextlib
import json
import os
import pathlib
import subprocess

import pytest
from cluster import LOGS, eventually
from manifests import EXAMPLE, LIMIT, workloads

PROGRAMS = pathlib.Path(os.environ["CONTROL_PLANE"])
SERVER = "https://127.0.0.1:6443"
ETCD = "http://127.0.0.1:2379"
LABELLED = ("node-0", "node-1", "node-2")


class Kubectl:
    def __init__(self, folder):
        self.config = folder / "kubeconfig"
        self.cache = folder / "cache"
        authority = str(folder / "apiserver.crt")
        entries = {
            "cluster": {"server": SERVER, "certificate-authority": authority},
            "user": {"token": "for-this-test"},
            "context": {"cluster": "test", "user": "test"},
        }
        config = {f"{kind}s": [{"name": "test", kind: entry}] for kind, entry in entries.items()}
        self.config.write_text(json.dumps(config | {"current-context": "test"}))

    def run(self, *words, given=None):
        command = [PROGRAMS / "kubectl", "--kubeconfig", self.config, "--cache-dir", self.cache]
        return subprocess.run(
            [*command, *words], input=given, capture_output=True, text=True, timeout=LIMIT
        )

    def __call__(self, *words, given=None):
        """A warning fails too."""
        done = self.run(*words, given=given)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def create(self, kind, name, **fields):
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}
        self("create", "-f", "-", given=json.dumps(manifest))

    def items(self, kind):
        return json.loads(self("get", kind, "-n", "netpath", "-o", "json"))["items"]


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("control-plane")
    kubectl = Kubectl(folder)
    subprocess.run(["openssl", "genrsa", "-out", folder / "key", "2048"], check=True)
    (folder / "tokens").write_text("for-this-test,test,test,system:masters\n")
    LOGS.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:

        def start(name, options):
            log = stack.enter_context((LOGS / f"{name}.log").open("w"))
            command = [PROGRAMS / name, *options.split()]
            process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
            stack.callback(stack.enter_context(process).kill)

        start("etcd", f"--listen-client-urls={ETCD} --advertise-client-urls={ETCD}")
        start(
            "kube-apiserver",
            f"""--etcd-servers={ETCD} --bind-address=127.0.0.1 --cert-dir=. --token-auth-file=tokens
            --advertise-address=192.0.2.1 --endpoint-reconciler-type=none
            --service-cluster-ip-range=198.51.100.0/24 --service-account-issuer={SERVER}
            --service-account-key-file=key --service-account-signing-key-file=key
            --disable-admission-plugins=TaintNodesByCondition""",
        )
        eventually(lambda: kubectl.run("get", "--raw=/readyz").returncode == 0, "the API server")
        shared = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0"
        # That controller would find that no node has a kubelet.
        start("kube-controller-manager", f"{shared} --controllers=*,-node-lifecycle-controller")
        start("kube-scheduler", shared)

        room = {"cpu": "8", "memory": "32Gi", "pods": "16", "nvidia.com/gpu": "1"}
        taint = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
        volume = {"capacity": {"storage": "100Gi"}, "accessModes": ["ReadWriteOnce"]}
        for name in (*LABELLED, "unlabelled"):
            kubectl.create("Node", name, spec={"taints": [taint]}, status={"capacity": room})
            kubectl.create("PersistentVolume", name, spec=volume | {"hostPath": {"path": "/kv"}})

        kubectl("label", "node", *LABELLED, "netpath=true")
        kubectl("apply", "--validate=strict", "-k", EXAMPLE)
        yield kubectl


@pytest.fixture(scope="module")
def placed(kubectl):
    """The nodes of each workload's pods."""

    def find():
        nodes = collections.defaultdict(list)
        for pod in kubectl.items("pods"):
            if node := pod["spec"].get("nodeName"):
                nodes[pod["metadata"]["name"].partition("-")[0]].append(node)
        wanted = {name: each.spec.get("replicas", 3) for name, each in workloads().items()}
        return nodes if wanted == {name: len(each) for name, each in nodes.items()} else None

    return eventually(find, "all pods to be placed")


def test_each_labelled_node_gets_an_agent_and_a_store(kubectl, placed):
    assert sorted(placed["agent"]) == sorted(placed["store"]) == list(LABELLED)
    assert [claim["status"]["phase"] for claim in kubectl.items("pvc")] == ["Bound"] * 3


def test_each_server_gets_a_gpu_beside_an_agent(placed):
    assert placed["prefiller"] != placed["decoder"]
    assert set(placed["prefiller"] + placed["decoder"]) <= set(placed["agent"])


def test_a_second_apply_changes_nothing(kubectl, placed):
    assert kubectl("diff", "-k", EXAMPLE) == ""


def test_no_pod_has_more_than_the_host_s_network_and_the_agent(kubectl, placed):
    """By Kubernetes' own judgement, at its strictest level."""
    label = "pod-security.kubernetes.io/enforce=restricted"
    done = kubectl.run("label", "--dry-run=server", "--overwrite", "namespace", "netpath", label)
    assert done.returncode == 0, done.stderr
    found = {}
    for line in done.stderr.splitlines()[1:]:
        _, pod, faults = line.split(": ")
        found[pod.partition("-")[0]] = set(faults.split(", "))
    network = {"host namespaces", "hostPort"}
    root = {"unrestricted capabilities", "runAsUser=0", "runAsNonRoot != true"}
    assert found == {
        "agent": {"host namespaces", "restricted volume types"} | root,
        "decoder": network | {"restricted volume types"},
        "store": network,
    }
    # It lists pods with the same faults as one.
    assert done.stderr.count("(and 1 other pod)") == 1


def test_a_fourth_store_waits_for_a_node_of_its_own(kubectl, placed):
    def refusals():
        pods = [pod for pod in kubectl.items("pods") if pod["metadata"]["name"] == "store-3"]
        states = [state for pod in pods for state in pod["status"].get("conditions", [])]
        return [state for state in states if "free ports" in state.get("message", "")]

    kubectl("scale", "-n", "netpath", "statefulset/store", "--replicas=4")
    eventually(refusals, "the scheduler to refuse it")
