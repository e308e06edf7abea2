# SPDX-License-Identifier: MIT
"""Named tensors, broadcasts and deltas."""

import contextlib
import gzip
import itertools
import math
import pathlib
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
import torch
from support import LIMIT, noise, run_script

import netpath
from netpath import _shards

MIB = 1 << 20


class Fleet(contextlib.ExitStack):
    """A publisher and ``count`` subscribers, each with a context of its own."""

    def __init__(self, count, others=(), **options):
        super().__init__()
        # Closing the contexts ends the threads' calls.
        self.threads = self.enter_context(ThreadPoolExecutor(16))
        self.subscribers = [self.subscriber() for _ in range(count)]
        self.members = [*others, *(each.address for each in self.subscribers)]
        self.publisher = netpath.Publisher(self.context(), self.members, **options)

    def context(self):
        return self.enter_context(netpath.Context(timeout=LIMIT))

    def subscriber(self, address="127.0.0.1:0"):
        return netpath.Subscriber(self.context(), address)

    def start(self, *targets, **options):
        pairs = zip(self.subscribers, targets, strict=False)
        return [self.threads.submit(each.receive, tensors, **options) for each, tensors in pairs]

    def update(self, source, *targets, **options):
        receiving = self.start(*targets, **options)
        published = self.publisher.publish(source)
        return published, *(each.result(LIMIT) for each in receiving)

    def update_first(self, source, target):
        """The second refuses the version, so that no time has to pass."""
        first, second = self.start(target, {"something else": noise(1)})
        assert self.publisher.publish(source).received == self.members[:1]
        assert first.result(LIMIT) and isinstance(second.exception(LIMIT), netpath.MismatchError)


def model(seed, size=MIB):
    return {f"layers.{number}": noise(size, seed=seed * 8 + number) for number in range(8)}


def blank(tensors):
    return {name: np.zeros_like(each) for name, each in tensors.items()}


def same(a, b):
    return a.keys() == b.keys() and all((a[name] == b[name]).all() for name in a)


def free_address():
    with netpath.Context() as context:
        return f"127.0.0.1:{context.listen('127.0.0.1:0')}"


def awkward(seed):
    torch.manual_seed(seed)
    tied = torch.nn.Parameter(torch.rand(50, 8, dtype=torch.bfloat16))
    return {
        "embedding": tied,
        "head": tied,
        "transposed": torch.rand(30, 20).t(),
        "every other": torch.rand(40)[::2],
        "channels last": torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "empty": torch.empty(0, 4),
        "empty too": torch.empty(0, 4),
        "scalar": torch.randint(1000, ()),
        "mask": torch.rand(7) > 0.5,
        "long.ñame." * 40: torch.rand(3, dtype=torch.complex64).conj(),
        "array": noise(6, 9, seed=seed).T,
    }


def test_awkward_tensors_arrive_in_place():
    source, like, plain = awkward(1), awkward(2), awkward(3)
    plain = {name: torch.as_tensor(each).detach().clone() for name, each in plain.items()}
    plain = {name: each.resolve_conj().contiguous() for name, each in plain.items()}
    places = dict(like)
    with Fleet(2) as fleet:
        published, first, second = fleet.update(source, like, plain)
        assert (published.version, published.received, published.missed) == (1, fleet.members, {})
        assert first.version == second.version == fleet.subscribers[0].version == 1
    assert same(places, source)
    assert same(plain, {name: torch.as_tensor(each) for name, each in source.items()})
    assert second.bytes - first.bytes == source["head"].nbytes, "tied tensors travel once"


def test_a_module_at_each_end_and_new_tensors():
    def make():
        module = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 9))
        module[1].weight = module[0].weight
        return module

    source, target = make(), make()
    with Fleet(2) as fleet:
        _, _, made = fleet.update(source.named_parameters(), target, None)
        assert same(target.state_dict(), source.state_dict())
        assert same(made.tensors, dict(source.named_parameters()))
        _, _, made = fleet.update(source, dict(target.named_parameters()), None)
        assert made.tensors["0.weight"] is made.tensors["1.weight"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": torch.zeros(4, 6)}, r"'a' is 'bfloat16\[4,6\]' there and 'float32\[4,6\]' here"),
        ({"a": torch.zeros(4, 6, dtype=torch.float16)}, "float16"),
        ({"a": torch.zeros(6, 4, dtype=torch.bfloat16)}, r"bfloat16\[6,4\]"),
        ({"c": torch.zeros(1)}, "it lacks 'c'.*strict=False"),
        ({"a": None}, "nothing here is named 'a'"),
    ],
)
def test_a_mismatch_is_refused_before_a_byte_moves(change, message):
    source = {"a": torch.ones(4, 6, dtype=torch.bfloat16), "b": torch.ones(3)}
    right = {name: torch.zeros_like(each) for name, each in source.items()}
    wrong = {name: each for name, each in (right | change).items() if each is not None}
    with Fleet(1) as fleet:
        [receiving] = fleet.start(wrong)
        with pytest.raises(netpath.weights.RefusedError, match=message):
            fleet.publisher.publish(source)
        with pytest.raises(netpath.MismatchError, match=message):
            receiving.result(LIMIT)
        assert fleet.subscribers[0]._context.stats().rx_bytes == 0
        with pytest.raises(netpath.WaitTimeoutError):
            fleet.subscribers[0].receive(wrong, timeout=0)
        assert fleet.update(source, right)[1].version == 2


def test_without_strict_the_common_names_are_taken():
    source, target = {"a": noise(5), "b": noise(6)}, blank({"b": noise(6), "c": noise(7)})
    with Fleet(1) as fleet:
        _, got = fleet.update(source, target, strict=False)
    assert (got.missing, got.unexpected, got.bytes) == (["c"], ["a"], 6)
    assert same({"b": target["b"]}, {"b": source["b"]}) and not target["c"].any()


def test_tensors_that_are_tied_only_here_must_have_one_value():
    tied = torch.zeros(100)
    with Fleet(1) as fleet:
        fleet.update({"a": torch.ones(100), "b": torch.ones(100)}, {"a": tied, "b": tied})
        assert tied.all()
        [receiving] = fleet.start({"a": tied, "b": tied})
        with pytest.raises(netpath.weights.RefusedError, match="'a' and 'b' are one tensor"):
            fleet.publisher.publish({"a": torch.ones(100), "b": torch.rand(100)})
        assert isinstance(receiving.exception(LIMIT), netpath.MismatchError)
        assert fleet.subscribers[0].version is None


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({}, "no tensors"),
        (torch.zeros(2), "mapping of names"),
        ([torch.zeros(2)], "names are str"),
        ({"step": 3}, "'step': type int"),
        ({"state": {"a": torch.zeros(1)}}, "flatten"),
        ({"a": torch.zeros(3, device="meta")}, "'a': the tensor is on meta"),
        ({"a": torch.zeros(3).to_sparse()}, "sparse"),
    ],
)
def test_what_is_no_mapping_of_tensors_is_named(tensors, message):
    with Fleet(1) as fleet, pytest.raises(netpath.Error, match=message):
        fleet.publisher.publish(tensors)


@pytest.mark.parametrize("kind", [torch.tensor, np.array])
def test_tensors_that_overlap_must_agree(kind):
    def views(matrix):
        return {"a": matrix, "b": matrix.T, "c": matrix[1:], "d": matrix[:, 2]}

    matrix, target = kind(noise(3, 3)), kind(np.zeros((3, 3), np.uint8))
    with Fleet(1) as fleet:
        fleet.update(views(matrix), views(target))
        assert (target == matrix).all()
        for name, other in views(kind(noise(3, 3, seed=1))).items():
            [receiving] = fleet.start(views(target))
            with pytest.raises(netpath.weights.RefusedError, match="shares its memory"):
                fleet.publisher.publish(views(matrix) | {name: other})
            assert isinstance(receiving.exception(LIMIT), netpath.MismatchError)


def test_a_publisher_that_is_dropped_is_closed():
    source = model(1, 100)
    with Fleet(1) as fleet:
        context = fleet.context()
        for _ in range(3):
            [receiving] = fleet.start(blank(source))
            netpath.Publisher(context, fleet.members).publish(source)
            receiving.result(LIMIT)
        deadline = time.monotonic() + LIMIT
        while context.stats().peers:
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_an_offer_may_be_larger_than_the_window_for_messages():
    source = {"a" * 5 * MIB: noise(10)}
    target = blank(source)
    with Fleet(2) as fleet:
        assert len(fleet.update(source, target, blank(source))[0].received) == 2
    assert same(target, source)


def test_versions_rise_and_a_subscriber_can_ask_for_one():
    source, target = model(1, 10), blank(model(1, 10))
    with Fleet(1) as fleet:
        [receiving] = fleet.start(target, version=7)
        with pytest.raises(TimeoutError, match="did not begin"):
            fleet.publisher.publish(source, 6, wait=0.05)
        assert fleet.publisher.publish(source, 7).version == receiving.result(LIMIT).version == 7
        with pytest.raises(netpath.ArgumentError, match="does not follow 7"):
            fleet.publisher.publish(source, 7)
        with pytest.raises(TimeoutError):
            fleet.publisher.publish(source, 8, wait=0.05)
        [receiving] = fleet.start(target)
        assert fleet.publisher.publish(source, 8).version == receiving.result(LIMIT).version == 8


def test_the_source_sends_one_copy_for_each_kind_of_subscriber():
    source = model(1)
    targets = [blank(source) for _ in range(4)] + [blank({"layers.0": noise(MIB)}) for _ in "ab"]
    with Fleet(6) as fleet:
        published, *got = fleet.update(source, *targets, strict=False)
    assert all(same(each, {name: source[name] for name in each}) for each in targets)
    assert published.sent_bytes == 9 * MIB
    assert sum(each.relayed_bytes for each in got) == 25 * MIB


def test_a_late_member_gets_the_version_from_another():
    source = model(1)
    early, late, expected = blank(source), blank(source), model(1)
    with Fleet(2) as fleet:
        address = fleet.members[1]
        fleet.update(model(2), early, late)
        fleet.subscribers.pop()._context.close()
        published, _ = fleet.update(source, early)
        assert isinstance(published.missed[address], netpath.PeerLostError)
        source["layers.3"][:] = 0
        got = fleet.subscriber(address).receive(late, timeout=LIMIT)
        assert (got.version, got.relayed_bytes) == (2, 8 * MIB) and same(late, expected)


def test_the_first_version_waits_for_a_member_to_start():
    source, address = model(1, 100), free_address()
    with Fleet(1, [address]) as fleet:
        publishing = fleet.threads.submit(fleet.publisher.publish, source)
        assert fleet.subscribers[0].receive(blank(source), timeout=LIMIT).version == 1
        assert fleet.subscriber(address).receive(blank(source), timeout=LIMIT).version == 1
        assert publishing.result(LIMIT).received == fleet.members


def test_what_a_relay_has_changed_never_passes_for_the_version():
    source = model(1)
    early, late = blank(source), blank(source)
    with Fleet(2) as fleet:
        fleet.update_first(source, early)
        early["layers.5"][77] ^= 1
        with pytest.raises(netpath.WaitTimeoutError):
            fleet.subscribers[1].receive(late, timeout=0.3)
        assert not any(each.any() for each in late.values())
        fleet.update(source, early, late)
        assert same(early, source) and same(late, source)


def test_a_version_that_nobody_has_any_more_is_passed_over():
    source = model(1)
    late = blank(source)
    with Fleet(2) as fleet:
        fleet.update_first(source, blank(source))
        fleet.subscribers[0].release()
        with pytest.raises(netpath.WaitTimeoutError):
            fleet.subscribers[1].receive(late, timeout=0.3)
        assert not any(each.any() for each in late.values())


def test_a_member_that_has_gone_is_not_waited_for_and_can_come_back():
    source = model(1, 100)
    with Fleet(2) as fleet:
        fleet.update(source, blank(source), blank(source))
        fleet.subscribers.pop()._context.close()
        published, _ = fleet.update(source, blank(source))
        assert list(published.missed) == fleet.members[1:] and published.seconds < LIMIT / 4
        fleet.subscribers.append(fleet.subscriber(fleet.members[1]))
        receiving = fleet.start(blank(source), blank(source), version=3)
        assert fleet.publisher.publish(source).received == fleet.members
        assert [each.result(LIMIT).version for each in receiving] == [3, 3]


MEMBER = """
import netpath, numpy, os, sys, threading, time
context = netpath.Context(timeout=240)
tensors = {f"layers.{n}": numpy.zeros(16 << 20, numpy.uint8) for n in range(8)}

def stop_midway():
    while context.stats().tx_bytes < 4 << 20:
        time.sleep(0.0005)
    os.kill(os.getpid(), int(sys.argv[1]))

threading.Thread(target=stop_midway, daemon=True).start()
if sys.argv[2:]:
    netpath.Publisher(context, sys.argv[2]).publish(tensors)
else:
    subscriber = netpath.Subscriber(context, "127.0.0.1:0")
    print(subscriber.address, flush=True)
    subscriber.receive(tensors)
time.sleep(240)
"""


@contextlib.contextmanager
def doomed(number, *arguments):
    """A subscriber, or a publisher, that gets a signal once it has sent 4 MiB."""
    command = [sys.executable, "-c", MEMBER, str(int(number)), *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_relay_that_dies_holds_up_nobody(number):
    source = model(1, 16 * MIB)
    targets = [blank(source), blank(source)]
    with doomed(number) as process, Fleet(2, [process.stdout.readline().strip()]) as fleet:
        publishing = fleet.threads.submit(fleet.publisher.publish, source)
        while not fleet.publisher._context.stats().tx_bytes:
            time.sleep(0.001)
        got = [each.result(LIMIT) for each in fleet.start(*targets)]
        published = publishing.result(LIMIT)
    assert all(same(each, source) for each in targets)
    assert published.received[-2:] == fleet.members[1:] and published.seconds < LIMIT / 4
    assert sum(each.bytes - each.relayed_bytes for each in got) in range(1, 128 * MIB + 1)


def test_a_publisher_that_dies_leaves_no_version():
    target = blank(model(1, 16 * MIB))
    with netpath.Context(timeout=5) as context:
        subscriber = netpath.Subscriber(context, "127.0.0.1:0")
        with doomed(signal.SIGKILL, subscriber.address):
            with pytest.raises(netpath.PeerLostError, match="version 1 is incomplete"):
                subscriber.receive(target, timeout=LIMIT)
        assert subscriber.version is None


def test_a_delta_has_only_the_changed_pages():
    source = model(1) | {"transposed": torch.rand(512, 512).t()}
    targets = [blank(model(1)) | {"transposed": torch.zeros(512, 512).t()} for _ in range(3)]
    with Fleet(3, deltas=True) as fleet:
        assert not fleet.update(source, *targets)[1].delta
        source["layers.2"][[0, 4095, 8192]] ^= 1
        source["transposed"][5, 5] += 1
        published, *got = fleet.update(source, *targets)
        assert published.sent_bytes == 3 * 4096 and all(each.delta for each in got)
        assert all(same(each, source) for each in targets)

        # As after a conversion to another dtype, these are other tensors.
        source = {name: each * 1 for name, each in source.items()}
        published, *got = fleet.update(source, *targets)
        assert published.sent_bytes == 0 and [each.version for each in got] == [3, 3, 3]


@pytest.mark.parametrize("fault", ["missed a version", "changed a byte", "has other tensors"])
def test_the_wrong_base_gets_a_full_copy(fault):
    source = model(1)
    good, bad = blank(source), blank(source)
    with Fleet(2, deltas=True) as fleet:
        fleet.update(source, good, bad)
        if fault == "missed a version":
            source["layers.1"][0] ^= 1
            fleet.update_first(source, good)
        elif fault == "changed a byte":
            bad["layers.7"][-1] ^= 1
        else:
            bad = blank(source)
        source["layers.0"][0] ^= 1
        _, first, second = fleet.update(source, good, bad, version=fleet.publisher._version + 1)
    assert (first.delta, first.bytes, second.delta, second.bytes) == (True, 4096, False, 8 * MIB)
    assert same(good, source) and same(bad, source)


def test_deltas_follow_a_change_of_the_tensors():
    pick = random.Random(1)
    source = {}
    with Fleet(1, deltas=True) as fleet:
        target = {}
        for _ in range(30):
            name = pick.choice("abcd")
            if name in source and len(source) > 1 and pick.random() < 0.3:
                del source[name]
            elif name in source and pick.random() < 0.6:
                source[name][pick.randrange(len(source[name]))] ^= 1
            else:
                source[name] = noise(pick.choice([4096, 9000]), seed=pick.randrange(99))
            kept = {name: each for name, each in target.items() if name in source}
            target = blank(source) | {n: t for n, t in kept.items() if t.shape == source[n].shape}
            fleet.update(source, target)
            assert same(target, source)


def test_ranges_between_any_two_shards():
    pick = random.Random(2)

    def shard(shape):
        def runs(size):
            cuts = sorted(pick.sample(range(size + 1), 2 * pick.randint(1, (size + 1) // 2)))
            return tuple(zip(cuts[::2], cuts[1::2], strict=True))

        axes = (((0, size),) if pick.random() < 0.5 else runs(size) for size in shape)
        return _shards.Shard("int16", 2, shape, tuple(axes))

    def elements(whole, part):
        indices = [[at for run in axis for at in range(*run)] for axis in part.runs]
        return whole[np.ix_(*indices)].reshape(-1) if indices else whole.reshape(-1)

    for _ in range(500):
        shape = tuple(pick.randint(1, 6) for _ in range(pick.randint(0, 4)))
        whole = np.arange(1, math.prod(shape) + 1, dtype=np.int16).reshape(shape)
        source, target = shard(shape), shard(shape)
        have, want = elements(whole, source), elements(whole, target)
        got = np.zeros_like(want)
        rows = _shards.ranges(source, target) if _shards.overlap(source, target) else []
        for start, at, length in rows:
            got.view(np.uint8)[at : at + length] = have.view(np.uint8)[start : start + length]
        assert (got == np.where(np.isin(want, have), want, 0)).all()


def test_stages_that_share_a_name_are_refused():
    with Fleet(1, part=(0, 2)) as fleet:
        second = netpath.Publisher(fleet.context(), fleet.members, part=(1, 2))
        fleet.threads.submit(fleet.publisher.publish, {"embedding": noise(1), "0.weight": noise(4)})
        fleet.threads.submit(second.publish, {"0.weight": noise(4, seed=1)})
        with pytest.raises(netpath.MismatchError, match="parts 0 and 1 both have '0.weight'"):
            fleet.subscribers[0].receive(timeout=LIMIT)


def test_a_version_in_parts_waits_for_all():
    source = model(1, 100)
    target = blank(source)
    with Fleet(1, part=(0, 2)) as fleet:
        second = netpath.Publisher(fleet.context(), fleet.members, part=(1, 2))
        first = fleet.threads.submit(fleet.publisher.publish, itertools.islice(source.items(), 5))
        while not fleet.subscribers[0]._offers:
            with pytest.raises(netpath.WaitTimeoutError) as waited:
                fleet.subscribers[0].receive(target, timeout=0.05)
        assert "only 1 of 2 ranks" in str(waited.value)
        [receiving] = fleet.start(target)
        second.publish(itertools.islice(source.items(), 5, 8))
        assert receiving.result(LIMIT).bytes == 800 and first.result(LIMIT).received
    assert same(target, source)


def test_ranks_of_torch_distributed_with_sharded_tensors(tmp_path):
    script = f"import runpy; runpy.run_module('sharded_ranks')['main']({str(tmp_path)!r})"
    assert run_script(script, GLOO_SOCKET_IFNAME="lo").count("agreed") == 6


def test_a_relayed_tensor_can_move_and_a_published_one_is_let_go():
    source, target = {"a": torch.rand(1000)}, {"a": torch.zeros(1000)}
    with Fleet(1) as fleet:
        fleet.update(source, target)
        source["a"].resize_(2000).resize_(1000).add_(1)
        target["a"].share_memory_()
        fleet.update(source, target)
        assert same(target, source)


def test_mistaken_members_are_named():
    with Fleet(1) as fleet:
        context = fleet.context()
        store = f"127.0.0.1:{netpath.Store(context, None, capacity='4MiB').serve('127.0.0.1:0')}"
        with pytest.raises(netpath.UnsupportedError, match="it is a store"):
            netpath.Publisher(context, [store]).publish({"a": noise(1)})
        for members, message in ([], "1 to 1024"), (["host"], "port"), (7, "list of"):
            with pytest.raises(netpath.ArgumentError, match=message):
                netpath.Publisher(context, members)
        typed = f" {fleet.members[0]}, {store}\n{store}"
        assert netpath.Publisher(context, typed).members == [fleet.members[0], store]


def test_a_signal_and_close_end_the_waits():
    def interrupt(*_):
        raise KeyboardInterrupt

    with Fleet(1) as fleet:
        earlier = signal.signal(signal.SIGUSR1, interrupt)
        fleet.callback(signal.signal, signal.SIGUSR1, earlier)
        main = threading.main_thread().ident
        for call in fleet.subscribers[0].receive, fleet.publisher.publish:
            threading.Timer(0.2, signal.pthread_kill, (main, signal.SIGUSR1)).start()
            with pytest.raises(KeyboardInterrupt):
                call({"a": noise(1)})
        [receiving] = fleet.start({"a": noise(1)})
        fleet.subscribers[0].close()
        assert isinstance(receiving.exception(LIMIT), netpath.ClosedError)


def test_a_subscriber_that_is_interrupted_keeps_no_publisher_waiting(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    source = model(1, 100)
    target = blank(source)
    with Fleet(2) as fleet:
        with monkeypatch.context() as patch:
            patch.setattr(fleet.subscribers[0], "_fetch", interrupt)
            first, second = fleet.start(target, blank(source))
            assert fleet.publisher.publish(source).received == fleet.members[1:]
        assert isinstance(first.exception(LIMIT), KeyboardInterrupt) and second.result(LIMIT)
        assert fleet.subscribers[0].receive(target, timeout=0).version == 1
    assert same(target, source)


def test_a_log_of_version_3_opens(tmp_path):
    """The fixture is never made anew."""
    fixture = pathlib.Path(__file__).parents[1] / "fixtures/version-3-checkpoints.gz"
    (tmp_path / "log").write_bytes(gzip.decompress(fixture.read_bytes()))
    assert (tmp_path / "log").read_bytes()[8] == 3
    tied, turned = torch.zeros(5, dtype=torch.bfloat16), np.zeros((3, 2), np.int32).T
    with netpath.Context() as context, netpath.Checkpointer(context, tmp_path / "log") as log:
        log.add({"layers." * 20 + "ñ": turned, "embedding": tied, "head": tied})
        assert log.restore().epoch == 2
    assert tied.tolist() == [0, 1, 2, 3, 9] and turned.tolist() == [[0, 2, 4], [1, 3, 5]]


def test_a_checkpointer_takes_the_same_mappings(tmp_path):
    def short(tensors):
        return {name[:100]: each for name, each in tensors.items()}

    saved, restored, path = short(awkward(1)), short(awkward(2)), tmp_path / "log"
    with netpath.Context() as context:
        with netpath.Checkpointer(context, path) as log:
            with pytest.raises(netpath.ArgumentError, match="exceeds 255 characters"):
                log.add(awkward(1))
            log.add(saved)
            log.commit(1)
            saved["transposed"][3, 4] += 1
            assert log.commit(2).bytes == saved["transposed"].nbytes
            assert "transposed float32[20,30]" in [each.name for each in log.regions()]
        with netpath.Checkpointer(context, path) as log:
            log.add(restored)
            assert log.restore().epoch == 2 and same(restored, saved)
        with netpath.Checkpointer(context, path) as log:
            log.add({"embedding": torch.zeros(50, 8, dtype=torch.float16)})
            with pytest.raises(netpath.MismatchError, match=r"bfloat16\[50,8\] there and float16"):
                log.restore()


def test_a_checkpointer_notices_a_name_with_another_tensor(tmp_path):
    module = torch.nn.ModuleDict({"wte": torch.nn.Embedding(9, 4), "head": torch.nn.Linear(4, 9)})
    module.head.weight = module.wte.weight
    module.register_buffer("ema", torch.zeros(3))
    saved = module.wte.weight.detach().clone()
    with netpath.Context() as context:
        with netpath.Checkpointer(context, tmp_path / "log") as log:
            log.add(module)
            log.commit(1)
            module.ema = module.ema + 1
            for call in lambda: log.commit(2), log.restore:
                with pytest.raises(netpath.MovedError, match="'ema' is no longer"):
                    call()
        module.wte.weight.data.zero_()
        with netpath.Checkpointer(context, tmp_path / "log") as log:
            log.add(module.named_parameters())
            assert log.restore().epoch == 1 and torch.equal(module.head.weight, saved)


def restore_into(tmp_path, saved, *mappings):
    with netpath.Context() as context:
        with netpath.Checkpointer(context, tmp_path / "log") as log:
            log.add(saved)
            log.commit(1)
        with netpath.Checkpointer(context, tmp_path / "log") as log:
            for each in mappings:
                log.add(each)
            log.restore()


def test_a_checkpoint_of_two_tensors_is_not_restored_into_one(tmp_path):
    tied = torch.zeros(4)
    with pytest.raises(netpath.MismatchError, match="'a' and 'b' are one tensor here"):
        restore_into(tmp_path, {"a": tied + 1, "b": tied + 2}, {"a": tied, "b": tied})
    assert not tied.any()


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[1:], lambda x: x[:, 0]])
@pytest.mark.parametrize("kind", [torch.tensor, np.array])
def test_views_are_restored_only_from_values_that_agree(tmp_path, kind, view, together):
    def restore(folder, other):
        whole = kind([[0, 0], [0, 0]])
        parts = {"a": whole}, {"b": view(whole)}
        (tmp_path / folder).mkdir()
        saved = {"a": kind([[1, 2], [3, 4]]), "b": view(kind(other))}
        restore_into(tmp_path / folder, saved, *([parts[0] | parts[1]] if together else parts))
        return whole.tolist()

    assert restore("agree", [[1, 2], [3, 4]]) == [[1, 2], [3, 4]]
    with pytest.raises(netpath.MismatchError, match="'a' shares its memory"):
        restore("differ", [[1, 2], [9, 4]])


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:3].expand(3, 3),
        lambda x: x.unfold(0, 3, 1),
        lambda x: np.lib.stride_tricks.sliding_window_view(x.numpy(), 3, writeable=True),
    ],
)
def test_a_view_that_repeats_elements_takes_only_values_that_agree(tmp_path, view):
    source, target = {"a": view(torch.arange(5.0))}, {"a": view(torch.zeros(5))}
    restore_into(tmp_path, source, target)
    assert target["a"].tolist() == source["a"].tolist()
    with Fleet(1) as fleet:
        fleet.update({"a": view(torch.ones(5))}, target)
        assert (target["a"] == 1).all()
        [received] = fleet.start(target)
        with pytest.raises(netpath.weights.RefusedError):
            fleet.publisher.publish({"a": torch.arange(9.0).view(3, 3)})
        with pytest.raises(netpath.MismatchError, match="among its elements"):
            received.result(LIMIT)


def test_other_memory_that_overlaps_is_refused():
    memory = np.zeros(8, np.uint8)
    with netpath.Context() as context, netpath.Checkpointer(context) as log:
        for other in context.register(memory), memoryview(memory[2:]):
            with pytest.raises(netpath.ArgumentError, match="share memory"):
                log.add({"a": memory[1:], "b": other})


@pytest.mark.parametrize("marked", ["a", "b"])
def test_shared_pages_are_marked_under_either_name(marked):
    memory = torch.zeros(3000)
    with netpath.Context() as context, netpath.Checkpointer(context) as log:
        log.add({"a": memory}, tracking="paged")
        log.add({"b": memory[1500:]}, tracking="paged")
        log.commit(1)
        memory[2999] = 1
        log.mark(marked, [2 if marked == "a" else 1])
        log.commit(2)
        memory.fill_(9)
        log.restore()
    assert memory.nonzero().tolist() == [[2999]]


@pytest.mark.parametrize("name", ["short", "empty", "new"])
def test_a_checkpointer_leaves_out_nothing_that_comes_later(name):
    memory = torch.zeros(8)
    tensors = {"short": memory[:2], "empty": torch.empty(0), "gone": torch.ones(1)}
    with netpath.Context() as context, netpath.Checkpointer(context) as log:
        log.add(tensors)
        del tensors["gone"]
        tensors["added"] = torch.ones(1)
        log.add({"added": tensors["added"]})
        log.commit(1)
        tensors[name] = memory[:6]
        with pytest.raises(netpath.MovedError, match=name):
            log.commit(2)


class Counting(torch.nn.Linear):
    """Its state_dict() has a copy."""

    count = 0

    def get_extra_state(self):
        return torch.tensor(self.count)

    def set_extra_state(self, state):
        self.count = int(state)


def test_a_module_gets_the_state_that_it_gave_copies_of(tmp_path):
    source, targets = Counting(2, 2), [Counting(2, 2) for _ in range(3)]
    source.count = 7
    safetensors.torch.save_file(source.state_dict(), tmp_path / "model.safetensors")
    netpath.load(tmp_path, targets[0])
    with Fleet(1) as fleet:
        netpath.Directory(fleet.context(), tmp_path).load(targets[1])
        fleet.update(source, targets[2])
        with pytest.raises(netpath.ArgumentError, match="only a copy of '_extra_state'"):
            netpath.Checkpointer(fleet.context()).add(source)
    assert all(each.count == 7 and torch.equal(each.weight, source.weight) for each in targets)


def test_a_standby_does_not_restore_two_tensors_into_one():
    tied = torch.ones(4)
    with netpath.Context() as here, netpath.Context() as there:
        standby = netpath.Checkpointer(there)
        address = f"127.0.0.1:{standby.serve('127.0.0.1:0')}"
        with netpath.Checkpointer.connect(here, address) as primary:
            primary.add({"a": tied + 1, "b": tied + 2})
            primary.commit(1)
        standby.add({"a": tied, "b": tied})
        with pytest.raises(netpath.MismatchError, match="one tensor here"):
            standby.restore()


def test_a_standby_takes_the_most_tensors_with_the_longest_names():
    def tensors(value):
        return {f"{number:246}": np.full(1, value, np.uint8) for number in range(4096)}

    with netpath.Context() as here, netpath.Context() as there:
        standby, copy = netpath.Checkpointer(there), tensors(0)
        standby.add(copy, tracking="immutable")
        primary = netpath.Checkpointer.connect(here, f"127.0.0.1:{standby.serve('127.0.0.1:0')}")
        primary.add(tensors(7), tracking="immutable")
        primary.commit(1)
        standby.restore()
        assert same(copy, tensors(7))
