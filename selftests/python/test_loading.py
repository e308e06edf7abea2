# SPDX-License-Identifier: MIT
"""Models and records from files, on a local disk and from a peer."""

import contextlib
import json
import os
import pathlib
import pickle
import random
import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch
from support import LIMIT, noise

import netpath
from netpath._plan import pick_rows
from netpath.data import Records


@pytest.fixture(params=["local", "served"])
def place(request):
    """Makes a location of a path."""
    with contextlib.ExitStack() as stack:

        def serve(path):
            context = stack.enter_context(netpath.Context(timeout=LIMIT))
            return f"netpath://127.0.0.1:{netpath.Directory(context, path).serve('127.0.0.1:0')}"

        yield serve if request.param == "served" else lambda path: path


def tensors(seed):
    torch.manual_seed(seed)
    kinds = "bfloat16 float16 float64 int8 uint16 int64 float8_e4m3fn float8_e5m2 complex64"
    made = {
        kind: torch.randint(255, (3, 5, 16), dtype=torch.uint8).view(getattr(torch, kind))
        for kind in [*kinds.split(), "float4_e2m1fn_x2"]
    }
    odd = {"empty": torch.empty(0, 3), "scalar": torch.rand(()), "mask": torch.rand(7) > 0.5}
    return made | odd | {"large": torch.rand(700, 1001)}


def same(a, b):
    def content(tensor):
        bits = tensor.contiguous().reshape(-1).view(torch.uint8)
        return tensor.dtype, tensor.shape, bits.numpy().tobytes()

    return a.keys() == b.keys() and all(content(a[name]) == content(b[name]) for name in a)


def write_snapshot(folder, saved):
    """Sharded, and with links to its files as in Hugging Face's cache."""
    snapshot = folder / "snapshot"
    snapshot.mkdir()
    places = {name: f"model-{at % 3}.safetensors" for at, name in enumerate(saved)}
    for file in set(places.values()):
        shard = {name: saved[name] for name in saved if places[name] == file}
        safetensors.torch.save_file(shard, folder / f"blob of {file}")
        (snapshot / file).symlink_to(f"../blob of {file}")
    index = json.dumps({"weight_map": places})
    (snapshot / "model.safetensors.index.json").write_text(index, encoding="utf-8-sig")
    safetensors.torch.save_file({"large": torch.zeros(1)}, snapshot / "consolidated.safetensors")
    return snapshot


def test_a_sharded_model_loads_into_new_tensors_and_in_place(tmp_path, place):
    saved, target = tensors(1), tensors(2) | {"large": torch.rand(1001, 700).t()}
    location = place(write_snapshot(tmp_path, saved))
    assert same(netpath.load(location), saved)
    netpath.load(location, target)
    assert same(target, saved)
    assert list(netpath.load(location, name="consolidated.safetensors")) == ["large"]


def test_a_location_may_be_an_index_or_lie_below_a_peer_s_directory(tmp_path, place):
    saved = tensors(1)
    write_snapshot(tmp_path, saved)
    top = place(tmp_path)
    for path in "snapshot/", "snapshot/model.safetensors.index.json":
        assert same(netpath.load(f"{top}/{path}"), saved)
    assert list(netpath.load(f"{top}/snapshot/consolidated.safetensors")) == ["large"]
    with pytest.raises(netpath.NotFoundError, match="snap"):
        netpath.load(f"{top}/snap")


def test_a_missing_shard_is_noticed_without_an_index(tmp_path):
    def save(number):
        path = tmp_path / f"model-0000{number}-of-00003.safetensors"
        safetensors.torch.save_file({str(number): torch.ones(1)}, path)

    save(1), save(3)
    with pytest.raises(netpath.NotFoundError, match="shards beside .* are missing"):
        netpath.load(tmp_path)
    save(2)
    assert list(netpath.load(tmp_path)) == ["1", "2", "3"]


def test_one_file_and_a_tied_name_that_it_lacks(tmp_path):
    saved, tied = torch.rand(9), torch.zeros(9)
    safetensors.torch.save_file({"head": saved}, tmp_path / "weights.bin")
    netpath.load(tmp_path / "weights.bin", {"embedding": tied, "head": tied})
    assert torch.equal(tied, saved)


def test_a_header_of_any_length(tmp_path):
    header = json.dumps({"a": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}).encode()
    header += b" " * (1 - len(header) % 2)
    data = np.array([1, 2], np.float32).tobytes()
    (tmp_path / "m.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)
    assert netpath.load(tmp_path)["a"].tolist() == [1, 2]


def test_a_mismatch_touches_nothing(tmp_path, place):
    safetensors.torch.save_file(
        {"a": torch.ones(2), "b": torch.ones(2)}, tmp_path / "x.safetensors"
    )
    location, a = place(tmp_path), torch.zeros(2)
    for wrong in {"a": a, "b": torch.zeros(2).half()}, {"a": a, "b": torch.zeros(3)}, {"a": a}:
        with pytest.raises(netpath.MismatchError, match="'b'"):
            netpath.load(location, wrong)
    assert not a.any()
    assert list(netpath.load(location, {"a": a, "c": torch.zeros(1)}, strict=False)) == ["a"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-1],
        lambda data: data + b"\0",
        lambda data: data[:20],
        lambda data: b"",
        lambda data: b"version https://git-lfs.github.com/spec/v1\n",
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage):
    data = safetensors.torch.save({"a": torch.ones(100)})
    (tmp_path / "model.safetensors").write_bytes(damage(data))
    with pytest.raises(netpath.ChecksumError, match="'model.safetensors' is no whole"):
        netpath.load(tmp_path)


def test_what_is_no_model_is_named(tmp_path, place):
    with pytest.raises(netpath.NotFoundError, match="no .safetensors file"):
        netpath.load(place(tmp_path))
    with pytest.raises(netpath.NotFoundError, match="cannot list .*absent"):
        netpath.load(tmp_path / "absent")
    snapshot = write_snapshot(tmp_path, tensors(1))
    (snapshot / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../secret"}}')
    (tmp_path / "secret").write_text("secret")
    with pytest.raises(netpath.NotFoundError, match="no file '../secret'"):
        netpath.load(place(snapshot))
    (snapshot / "model.safetensors.index.json").unlink()
    with pytest.raises(netpath.ArgumentError, match="both have 'large'; choose"):
        netpath.load(place(snapshot))


def test_only_plain_files_below_it_are_listed(tmp_path, place):
    served = tmp_path / "served"
    for name in "a", "sub/b\nc", ".git/config", ".env", "../outside/d":
        (served / name).parent.mkdir(parents=True, exist_ok=True)
        (served / name).write_text(name)
    (served / "link").symlink_to("../outside")
    (served / "dangling").symlink_to("nowhere")
    os.mkfifo(served / "pipe")
    with netpath.Context() as context:
        directory = netpath.Directory(context, place(f"{served}/"))
        assert directory.files() == [("a", 1), ("sub/b\nc", 7)]
        assert directory.read("sub/b\nc", 2, 3) == b"b/b"


def test_a_list_may_be_larger_than_the_window_for_messages(tmp_path, place):
    deep = tmp_path.joinpath(*["d" * 250] * 14)
    deep.mkdir(parents=True)
    for number in range(1300):
        (deep / str(number)).write_text("x")
    with netpath.Context() as context:
        directory = netpath.Directory(context, place(tmp_path))
        assert len(directory.files()) == 1300 and directory.read(directory.files()[0][0]) == b"x"


@pytest.mark.parametrize("opened", [False, True])
def test_a_file_that_changes_is_never_read_as_the_listed_one(tmp_path, place, opened):
    (tmp_path / "a").write_bytes(bytes(10000))
    with netpath.Context() as context:
        directory = netpath.Directory(context, place(tmp_path))
        if opened:
            directory.read("a")
        os.truncate(tmp_path / "a", 5)
        with pytest.raises(netpath.Error, match="has changed since it was listed"):
            directory.read("a")


def test_any_ranges_of_many_files(tmp_path, place):
    pick = random.Random(3)
    files = [noise(pick.choice([0, 1, 4096, 9000]), seed=at) for at in range(150)]
    files[7], files[90] = noise(3 << 20), noise((2 << 20) + 5, seed=1)
    for at, data in enumerate(files):
        data.tofile(tmp_path / f"{at:03}")
    with netpath.Context() as context:
        directory = netpath.Directory(context, place(tmp_path))
        region = context.allocate(64 << 20)
        memory = region.as_numpy()
        for count in 1, 2, 30, 30, 30, 6000:
            memory[:], expected, rows, end = 0, np.zeros_like(memory), [], 0
            for _ in range(count):
                source = pick.choice([7, 90, pick.randrange(150)])
                start = pick.randint(0, len(files[source]))
                length = pick.randint(0, min(len(files[source]) - start, (40 << 20) // count))
                # Some can go straight from the disk.
                at = end + pick.choice([0, 3, (start - end) % 4096 * (count < 100)])
                end = at + length
                expected[at:end] = files[source][start : start + length]
                rows.append(pick_rows(source, start, 0, at, length))
            directory._read([region], np.concatenate(rows), None)
            assert np.array_equal(memory, expected)


def test_the_command_serves_a_model(tmp_path):
    saved = tensors(1)
    command = [pathlib.Path(__file__).parents[2] / "build/netpath", "serve", "--json"]
    command += ["--listen", "127.0.0.1:0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    absent = subprocess.run([*command, tmp_path / "absent"], timeout=LIMIT, **pipes)
    assert absent.returncode == 1 and json.loads(absent.stdout)["errno"] == "ENOENT"
    with subprocess.Popen([*command, write_snapshot(tmp_path, saved)], **pipes) as server:
        try:
            assert same(netpath.load(f"netpath://{server.stderr.readline().split()[-1]}"), saved)
        finally:
            server.terminate()
        assert json.loads(server.communicate(timeout=LIMIT)[0])["bytes"] > saved["large"].nbytes
    assert server.returncode == 0


@pytest.fixture
def tokens(tmp_path):
    """1,000 records of 5 tokens, all of which are its number."""
    records = np.arange(1000, dtype=np.uint16).repeat(5)
    for at, part in enumerate(np.split(records, [5, 5, 3000])):
        np.append(part, np.uint16([9999] * at)).tofile(tmp_path / f"train.{at}.bin")
    return tmp_path


def numbers(batches):
    records = torch.cat(list(batches)).long()
    assert (records == records[:, :1]).all()
    return records[:, 0].tolist()


def test_each_record_comes_once_in_an_order_of_the_seed_and_epoch(tokens, place):
    location = place(tokens)
    records = Records(location, 5, "uint16", 32)
    first = numbers(records)
    assert sorted(first) == list(range(1000)) and len(records) == len(list(records)) == 32
    assert abs(np.corrcoef(first, range(1000))[0, 1]) < 0.15
    assert numbers(Records(location, 5, np.uint16, 7)) == first
    assert numbers(Records(location, 5, torch.uint16, 7, seed=1)) != first
    assert numbers(Records(location, 5, "uint16", 7, shuffle=False)) == sorted(first)
    records.set_epoch(1)
    second = numbers(records)
    records.set_epoch(1, start=30)
    assert second != first and numbers(records) == second[960:]


def test_ranks_have_equally_many_batches_of_their_own(tokens):
    ranks = [
        Records(tokens, 5, "uint16", 10, rank=at, world_size=3, drop_last=True) for at in range(3)
    ]
    assert [len(list(each)) for each in ranks] == [33] * 3
    assert len({number for each in ranks for number in numbers(each)}) == 990


@pytest.mark.filterwarnings("ignore")
def test_the_workers_of_a_data_loader_keep_the_order(tokens):
    records = Records(tokens, 5, "uint16", 64)
    loader = torch.utils.data.DataLoader(records, None, num_workers=2, persistent_workers=True)
    for epoch in range(2):
        records.set_epoch(epoch)
        assert numbers(loader) == numbers(pickle.loads(pickle.dumps(records)))


def test_a_loop_that_ends_early_leaves_nothing_open(tmp_path):
    np.arange(30000, dtype=np.int32).tofile(tmp_path / "a")
    before = os.listdir("/proc/self/fd")
    records = Records(tmp_path / "a", 1, "int32", 100)
    assert sorted(numbers(records)) == list(range(30000))
    during = os.listdir("/proc/self/fd")
    next(iter(records))
    assert len(os.listdir("/proc/self/fd")) <= len(during) <= len(before) + 1


def test_headers_are_no_tokens(tmp_path):
    records = np.arange(40, dtype=np.int32).repeat(4).reshape(40, 4)
    np.save(tmp_path / "a.npy", records)
    (tmp_path / "a.bin").write_bytes(b"\xff" * 1024 + records.tobytes())
    assert sorted(numbers(Records(tmp_path, 4, "int32", pattern="*.npy"))) == list(range(40))
    assert sorted(numbers(Records(tmp_path / "a.bin", 4, "int32", header="1k"))) == list(range(40))
    for arguments, options, message in [
        ((4, "int32"), {}, r"end in \['.bin', '.npy'\]"),
        ((4, "uint16"), {"pattern": "*.npy"}, r"has int32\[40, 4\]"),
        ((3, "int32"), {"pattern": "*.npy"}, "whole records of 3"),
        ((4, "int32"), {"pattern": "*.bin", "header": 3}, "whole tokens"),
        ((4000, "int32"), {"pattern": "*.bin"}, "no batch"),
    ]:
        with pytest.raises(netpath.ArgumentError, match=message):
            Records(tmp_path, *arguments, **options)
