# SPDX-License-Identifier: MIT
"""The rendered example fits Kubernetes' schema, and its parts fit each other."""

import json
import re

import kubernetes_validate
import pytest
from manifests import TOP, objects, of_kind, workloads

from netpath.vllm._settings import Settings

SERVERS = ("prefiller", "decoder")


def settings(name):
    config = json.loads(workloads()[name].option("--kv-transfer-config"))
    return Settings.parse(config["kv_connector_extra_config"])


@pytest.mark.parametrize("release", ["1.27", "1.37"])
def test_every_object_fits_the_strict_schema(release):
    assert len(workloads()) == 5
    for each in objects():
        assert kubernetes_validate.validate(each, release, strict=True) == release
    misspelt = json.loads(json.dumps(of_kind("DaemonSet")).replace("hostNetwork", "hostnetwork"))
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt["agent"], release, strict=True)


def test_the_images_are_those_of_the_containerfile():
    stages = re.findall(r"^FROM .* AS (\S+)$", (TOP / "Containerfile").read_text(), re.MULTILINE)
    assert stages[-1] == "netpath" and "vllm" in stages
    assert {each.container["image"] for each in workloads().values()} == {
        "registry.example/netpath:latest",
        "registry.example/netpath-vllm:latest",
    }


def test_each_service_leads_to_the_ports_of_one_workload():
    for name, service in of_kind("Service").items():
        [workload] = [each for each in workloads().values() if each.is_behind(service)]
        assert workload.name == name
        for port in service["spec"]["ports"]:
            assert port["port"] == port.get("targetPort", port["port"])
            assert port["port"] == workload.ports[port["name"]]


def test_the_name_of_the_stores_gives_all_of_them():
    service = of_kind("Service")[workloads()["store"].spec["serviceName"]]["spec"]
    assert service["clusterIP"] == "None" and service["publishNotReadyAddresses"]
    for name in SERVERS:
        assert settings(name).stores == (f"store:{workloads()['store'].ports['netpath']}",)


def test_one_node_can_have_a_pod_of_each_kind():
    ports = [port for each in workloads().values() for port in each.ports.values()]
    assert len(ports) == len(set(ports))
    assert settings("prefiller").port == workloads()["prefiller"].ports["netpath"]


def test_only_the_agent_has_privileges():
    for name, workload in workloads().items():
        security = workload.security
        assert security["capabilities"]["drop"] == ["ALL"]
        assert security["allowPrivilegeEscalation"] is False
        assert workload.pod["automountServiceAccountToken"] is False
        assert (security["runAsUser"] == 0) == (name == "agent") != security["runAsNonRoot"]
        assert ("add" in security["capabilities"]) == (name == "agent")


@pytest.mark.parametrize("name", SERVERS)
def test_a_server_has_what_devmem_through_the_agent_needs(name):
    server, agent = workloads()[name], workloads()["agent"]
    assert all(each.pod["hostNetwork"] for each in (server, agent, workloads()["store"]))
    assert all(server.pod[key] == agent.pod[key] for key in ("nodeSelector", "tolerations"))
    assert str(server.security["runAsGroup"]) == agent.option("--allow-group")
    assert server.container["resources"]["limits"]["nvidia.com/gpu"]
    assert settings(name).path == "auto"
    for workload, folder in ((agent, "/run/netpath"), (server, "/run/netpath/agent")):
        assert [
            (mount["mountPath"], volume["hostPath"]["path"])
            for mount, volume in workload.mounts()
            if "hostPath" in volume
        ] == [(folder, folder)]


def test_the_user_must_make_the_secret():
    assert not of_kind("Secret")
    for name in (*SERVERS, "store"):
        environment = {entry["name"]: entry for entry in workloads()[name].container["env"]}
        source = environment["NETPATH_SECRET"]["valueFrom"]
        assert source == {"secretKeyRef": {"name": "netpath", "key": "secret"}}
