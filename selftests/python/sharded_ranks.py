# SPDX-License-Identifier: MIT
"""Six ranks: four publish a model that FSDP has sharded over tensor parallelism, and two receive it
with another split. The same shards also go through a safetensors file and a checkpoint.
"""

import os
import signal
import traceback

import pytest
import safetensors.torch
import torch
import torch.distributed as dist
from support import LIMIT
from torch.distributed import fsdp, tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import parallel
from torch.distributed.tensor.placement_types import _StridedShard

import netpath
import netpath.vllm

RANKS = 6


def make_model(seed):
    torch.manual_seed(seed)
    layers = torch.nn.Linear(7, 12), torch.nn.Linear(12, 5), torch.nn.LayerNorm(5)
    return torch.nn.Sequential(*layers, torch.nn.Linear(5, 1))


def as_trainer(model, mesh):
    plan = {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()}
    parallel.parallelize_module(model, mesh["tp"], plan)
    return fsdp.fully_shard(model, mesh=mesh["dp"]).state_dict()


def as_worker(model, mesh):
    splits = {"0.weight": _StridedShard(0, split_factor=3), "2.bias": tensor.Replicate()}
    return {
        name: tensor.distribute_tensor(each, mesh, [splits.get(name, tensor.Shard(each.dim() - 1))])
        for name, each in model.state_dict().items()
    }


def assert_same(tensors, expected):
    for name, each in tensors.items():
        assert torch.equal(each.to_local(), expected[name].to_local()), name


def with_gathered_state(folder):
    model = fsdp.FullyShardedDataParallel(make_model(4), device_id=torch.device("cpu"))
    netpath.load(f"{folder}/model.safetensors", model)
    assert torch.equal(model(torch.ones(7)), make_model(3)(torch.ones(7)))


def with_a_failing_rank(rank, context):
    """It fails before a server is asked."""
    trainer = netpath.vllm.Trainer(context, "127.0.0.1:1", group=dist.group.WORLD)
    with pytest.raises(netpath.Error, match="sparse" if rank == 2 else "rank 2 has failed.*sparse"):
        trainer.update({"a": torch.ones(2).to_sparse() if rank == 2 else torch.ones(2)})
    # A state_dict() that was gathered on the first rank is empty on the others.
    with pytest.raises(netpath.Error, match="no tensors" if rank else "rank 1 has.*no tensors"):
        trainer.update({} if rank else {"a": torch.ones(2)})


def run(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/ranks", rank=rank, world_size=RANKS)
    trainers = DeviceMesh("cpu", [[0, 1], [2, 3]], mesh_dim_names=("dp", "tp"))
    workers = DeviceMesh("cpu", [4, 5])
    context = netpath.Context(timeout=LIMIT)

    def sharded(seed):
        model = make_model(seed)
        return as_trainer(model, trainers) if rank < 4 else as_worker(model, workers)

    expected = sharded(1)
    if rank < 4:
        ours = sharded(1)
        publisher = netpath.Publisher(context, dist.group.WORLD)
        assert len(publisher.publish(ours, 5).received) == 2
        # With a list, the meshes tell how many publish.
        netpath.Publisher(context, publisher.members).publish(ours, 6)
    else:
        subscriber = netpath.Subscriber(context, "127.0.0.1:0", group=dist.group.WORLD)
        for version in 5, 6:
            ours = sharded(2)
            got = subscriber.receive(ours, timeout=LIMIT)
            assert got.version == version
            assert got.bytes == sum(each.to_local().nbytes for each in ours.values())
            assert_same(ours, expected)

    with netpath.Checkpointer(context) as log:
        log.add(ours)
        log.commit(1)
        assert_same(netpath.load(f"{folder}/model.safetensors", ours), sharded(3))
        log.restore()
    assert_same(ours, expected)
    with_gathered_state(folder)
    with_a_failing_rank(rank, context)
    dist.barrier()
    context.close()
    print("agreed", flush=True)


def main(folder):
    """Forked, since importing PyTorch takes longer than the rest."""
    torch.set_num_threads(1)
    safetensors.torch.save_file(make_model(3).state_dict(), f"{folder}/model.safetensors")
    children = set()
    for rank in range(RANKS):
        if not (child := os.fork()):
            signal.alarm(LIMIT)
            try:
                run(rank, folder)
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        children.add(child)
    while children:
        child, status = os.wait()
        children.remove(child)
        for other in children if status else ():
            os.kill(other, signal.SIGKILL)
