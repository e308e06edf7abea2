# SPDX-License-Identifier: MIT
"""Drives the connector's Planner and Workers as vLLM does, with real caches and no model."""

import collections
import contextlib
import itertools
import os
import random
import threading
import time
import types
import unittest.mock
import zlib
from concurrent.futures import ThreadPoolExecutor

import torch
from support import LIMIT

import netpath
from netpath.vllm import _events, _holds, _planner, _prefix_lookup, _shards
from netpath.vllm._cache import Cache, LayerSpec, Place
from netpath.vllm._engine import NO_BLOCK, Group
from netpath.vllm._layout import Part
from netpath.vllm._plan import ModelEvent, Report
from netpath.vllm._planner import Planner
from netpath.vllm._settings import Settings
from netpath.vllm._stores import shard_keys
from netpath.vllm._worker import Worker

BLOCK = 8
BLOCKS = 40
CONTENT = 16
WINDOW = 2 * BLOCK + 1
CHUNK = 4 * BLOCK
_SKIPPED = {
    "full": lambda tokens: 0,
    "sliding": lambda tokens: max(tokens - WINDOW + 1, 0),
    "chunked": lambda tokens: tokens - tokens % CHUNK,
    "state": lambda tokens: tokens - 1,
}
_names = itertools.count()


class Clock:
    """Holds, lookups and events see only the time that a test sets."""

    def __init__(self, monkeypatch):
        self.now = 0
        for module in (_prefix_lookup, _holds, _events):
            monkeypatch.setattr(module, "time", self)

    def monotonic(self):
        return self.now


class StoreServer(contextlib.ExitStack):
    def __init__(self, path, address="127.0.0.1:0", **options):
        super().__init__()
        context = self.enter_context(netpath.Context(timeout=LIMIT))
        options = options or {"capacity": 16 << 20}
        self.store = self.enter_context(netpath.Store(context, path, **options))
        self.address = f"{address.rpartition(':')[0]}:{self.store.serve(address)}"


def make_request(tokens, params=None, **fields):
    """The fields of vLLM's Request that the connector reads."""
    tokens = list(tokens)
    defaults = {
        "request_id": f"request-{next(_names)}",
        "prompt_token_ids": tokens,
        "all_token_ids": list(tokens),
        "num_prompt_tokens": len(tokens),
        "num_tokens": len(tokens),
        "num_computed_tokens": 0,
        "num_in_flight_tokens": 0,
        "num_preemptions": 0,
        "kv_transfer_params": params,
        "prompt_embeds": None,
        "mm_features": [],
        "lora_request": None,
        "cache_salt": None,
    }
    return types.SimpleNamespace(**defaults | fields)


def make_adapter(folder, content, number=1, **fields):
    """Write an adapter, and return the fields of a LoRARequest for it."""
    folder.mkdir(exist_ok=True)
    (folder / "adapter_config.json").write_text("{}")
    (folder / "new").write_text(content)
    (folder / "new").replace(folder / "adapter_model.safetensors")
    defaults = {"lora_name": "a", "load_inplace": False, "is_3d_lora_weight": False}
    return types.SimpleNamespace(**defaults | fields, lora_path=str(folder), lora_int_id=number)


def make_image(identifier, pixels=None):
    data = None
    if pixels is not None:
        data = collections.UserDict(pixels=torch.tensor(pixels * 2)[::2])  # with gaps
        data.get_data = lambda: data.data
    position = types.SimpleNamespace(offset=0, length=4)
    return types.SimpleNamespace(identifier=identifier, data=data, mm_position=position)


def hashes(request):
    """For each token, a number that depends on all up to it."""
    step = lambda seed, token: zlib.crc32(str(token).encode(), seed)  # noqa: E731
    return list(itertools.accumulate(request.all_token_ids, step, initial=0))[1:]


class Engine:
    """vLLM's block pool. ``forgotten`` has the requests of each call of forget()."""

    name, lora_options, hashes_media = "engine", "", True

    def __init__(self, kinds, block, block_count, events, wipe):
        self.groups = [
            Group(kind if kind in ("full", "state") else "window", block, _SKIPPED[kind])
            for kind in kinds
        ]
        self.block_count, self.publishes_events, self._wipe = block_count, events, wipe
        self.free = random.Random(next(_names)).sample(range(1, block_count), block_count - 1)
        self.references = collections.Counter()
        self.tables = {}
        self.forgotten, self.hidden = [], []
        self.find_adapter = str
        self.forget, self.hide = self.forgotten.append, self.hidden.append

    def shorten(self, request):
        request.prompt_token_ids = request.prompt_token_ids[:-1]
        request.all_token_ids.pop()
        request.num_tokens = request.num_prompt_tokens = len(request.all_token_ids)

    def block_ids(self, request):
        return self.tables[request.request_id]

    def take(self):
        self.references[block := self.free.pop(0)] += 1
        return block

    def pin(self, blocks):
        for block in (block for group in blocks for block in group.values()):
            assert self.references[block], "it may have other KV by now"
            self.references[block] += 1

    def unpin(self, blocks):
        for block in (block for group in blocks for block in group.values() if block):
            assert self.references[block]
            self.references[block] -= 1
            if not self.references[block]:
                self._wipe(block)
                self.free.append(block)

    def block_hashes(self, request, group):
        size = self.groups[group].block_tokens
        return hashes(request)[size - 1 :: size]

    def stored_event(self, request, group, indices):
        return "stored", group, self.block_hashes(request, group)[indices.start : indices.stop]

    def removed_event(self, group, block_hashes):
        return "removed", group, block_hashes


class Server(contextlib.ExitStack):
    """``order`` is that of the axes in memory: layers, blocks, heads, tokens (N) and content.

    The layers take turns in belonging to the groups of ``kinds``. A block is ``pages`` pages.
    With ``gap``, layers lie that many elements apart. ``model`` is the configuration, and
    ``weights`` what the workers would measure. ``secret`` signs tickets.
    """

    def __init__(
        self,
        ranks=1,
        heads=4,
        *,
        stages=1,
        kinds=("full",),
        order="LBHNC",
        inside="tokens",
        layers=3,
        block=BLOCK,
        blocks=BLOCKS,
        pages=1,
        gap=0,
        model="m",
        weights=1,
        secret="s",
        memory="host",
        events=False,
        **settings,
    ):
        super().__init__()
        patient = dict.fromkeys(["timeout", "kv_lease_duration", "lookup_timeout"], LIMIT)
        settings = Settings.parse(patient | settings)
        self.ranks, self.heads, self.layers, self.block = ranks, heads, layers, block
        self.held, self.inside, self.weights = max(heads // ranks, 1), inside, weights
        self.engine = Engine(kinds, block, blocks, events, self._wipe)
        self.after = None  # the CUDA event of each step
        self.received, self.failed = collections.Counter(), set()
        self.transfers, self.failures, self.events = [], [], []
        self.specs, self.workers = [], []
        for stage, rank in itertools.product(range(stages), range(ranks)):
            tensors = self._allocate(order, pages, gap)
            own = range(stage * layers // stages, (stage + 1) * layers // stages)
            self.specs.append({number: self._spec(number, tensors[number]) for number in own})
            cache = Cache(
                self.enter_context(settings.create_context(memory, len(self.workers))),
                {f"layer {number:03}": spec for number, spec in self.specs[-1].items()},
                {"model": model},
                Place(stage, stages, rank, ranks),
                groups=len(kinds),
                block_count=blocks,
            )
            listen = settings.listen_address(len(self.workers), lambda: "127.0.0.1")
            self.workers.append(self.enter_context(Worker(cache, settings, listen, model)))
        with unittest.mock.patch.dict(os.environ, NETPATH_SECRET=secret):
            key = _planner.signing_key(None)
        infos, reports = [worker.info for worker in self.workers], self._reports(ModelEvent.NONE)
        with unittest.mock.patch.object(_planner, "signing_key", return_value=key):
            self.planner = self.enter_context(Planner(settings, self.engine, infos, reports))

    def _reports(self, event):
        return [Report(event, [{("weight", (0,)): self.weights}])] * len(self.workers)

    def update(self, weights):
        self.weights = weights
        self.planner.identity.invalidate(ModelEvent.CALL)

    # Memory

    def _allocate(self, order, pages, gap):
        sizes = {"L": self.layers, "B": self.engine.block_count * pages, "H": self.held}
        shape = [(sizes | {"N": self.block // pages, "C": CONTENT})[axis] for axis in order]
        rows = torch.full((shape[0], torch.Size(shape[1:]).numel() + gap), -1, dtype=torch.int32)
        memory = rows[:, gap:].unflatten(1, shape[1:])
        return list(memory.permute([order.index(axis) for axis in "LBHNC"]))

    def _spec(self, number, tensor):
        """A state has a part that all ranks have, and one that they split. Its page is padded."""
        group = number % len(self.engine.groups)
        if self.engine.groups[group].kind != "state":
            return LayerSpec(tensor, group, "kernel", self.block, self.heads, self.inside)
        tensor = tensor.view(self.engine.block_count, 1, 1, -1)[..., : (1 + self.held) * CONTENT]
        parts = Part(0, 4 * CONTENT, 1), Part(4 * CONTENT, 4 * CONTENT, self.heads)
        return LayerSpec(tensor, group, "kernel", parts=parts)

    def _blocks(self, spec):
        return spec.tensor.unflatten(0, (self.engine.block_count, -1))

    def _wipe(self, block):
        for spec in (spec for specs in self.specs for spec in specs.values()):
            self._blocks(spec)[block] = -1

    def contents(self, request, indices, tokens):
        """Yields memory of these blocks, and what a model puts there for that many tokens.

        ``indices`` gives those for a group.
        """
        seeds, table = torch.tensor(hashes(request)), self.engine.block_ids(request)
        for worker, specs in enumerate(self.specs):
            heads = _shards.heads_of(worker % self.ranks, self.ranks, self.heads)
            for number, spec in specs.items():
                places = torch.tensor([-1, *heads])[:, None, None] * CONTENT + torch.arange(CONTENT)
                values = ((seeds[:, None] + number) * (2 * places + 99) % (1 << 30) + 1).int()
                group = self.engine.groups[spec.group]
                skipped = group.skipped(tokens) if request in self.engine.hidden else 0
                for index in indices(group):
                    block = self._blocks(spec)[table[spec.group][index]]
                    stop = min((index + 1) * self.block, tokens)
                    if spec.parts:
                        yield block.view(-1, CONTENT), values[:, stop - 1]
                    else:
                        expected = values[1:, index * self.block : stop]
                        yield from self._pages(block, expected, skipped - index * self.block)

    def _pages(self, block, values, skipped):
        for page, part in zip(block, values.split(block.shape[2], 1), strict=False):
            halves = page.chunk(2, 2)
            if self.inside == "columns":
                keys, rest = page.flatten(1).chunk(2, 1)
                halves = keys.unflatten(1, (CONTENT // 2, -1)).mT, rest.view(halves[1].shape)
            for memory, half in zip(halves, part.chunk(2, 2), strict=True):
                yield memory[:, max(skipped, 0) : half.shape[1]], half[:, max(skipped, 0) :]
            skipped -= block.shape[2]

    def is_right(self, request, tokens, start=0):
        """Whether it has all that it needs to go on from that many tokens."""
        pairs = self.contents(request, lambda group: group.needed(start, tokens), tokens)
        return all(torch.equal(memory, values) for memory, values in pairs)

    def has(self, request, indices):
        """Whether these blocks of the request are right, and no other block has any KV."""
        tokens = request.num_tokens - 1
        pairs = self.contents(request, lambda group: indices, tokens)
        written = {
            block
            for specs in self.specs
            for spec in specs.values()
            for block in (self._blocks(spec) > 0).flatten(1).any(1).nonzero().flatten().tolist()
        }
        own = {ids[index] for ids in self.engine.block_ids(request) for index in indices}
        return written == own and all(torch.equal(memory, values) for memory, values in pairs)

    # Steps

    def _prepare(self, plan):
        """On a thread for each rank, since they gather."""
        barrier, parts = threading.Barrier(self.ranks, timeout=LIMIT), [None] * self.ranks

        def prepare(worker):
            def all_gather(part):
                parts[worker.cache.layout.rank] = part
                barrier.wait()
                gathered = torch.cat(parts)
                barrier.wait()
                return gathered

            worker.prepare(plan, all_gather)

        with ThreadPoolExecutor(self.ranks) as threads:
            for first in range(0, len(self.workers), self.ranks):
                list(threads.map(prepare, self.workers[first : first + self.ranks]))

    def step(self):
        if plan := self.planner.take_plan():
            self._prepare(plan)
        if plan.event:
            self.planner.apply_reports(self._reports(plan.event))
        for worker in self.workers:
            worker.carry_out(plan, self.after)
            progress = worker.take_progress()
            self.planner.apply_progress(progress)
            self.received.update(progress.received)
            self.failed |= progress.failed
            ended = {name for name in progress.received if self.received[name] == len(self.workers)}
            self.planner.received(ended, ended & self.failed)
        self.events += self.planner.take_events()
        for side in [self.planner, *self.workers]:
            records = side.progress.take_records()
            self.transfers += records["transfers"]
            self.failures += records["failures"]

    def run_until(self, condition):
        deadline = time.monotonic() + LIMIT
        while self.step() or not condition():
            assert time.monotonic() < deadline
            time.sleep(0.002)

    def run_for(self, seconds):
        end = time.monotonic() + seconds
        self.run_until(lambda: time.monotonic() > end)

    def moved(self, operation):
        return sum(each[2] for each in self.transfers if each[0] == operation)

    # Requests

    def allocate(self, request, start, end):
        """Free what a step from ``start`` does not need, and take blocks up to ``end``."""
        groups = self.engine.groups
        table = self.engine.tables.setdefault(request.request_id, [[] for _ in groups])
        for group, ids in zip(groups, table, strict=True):
            first, stop = max(group.needed(0, start).start, 0), group.needed(0, end).stop
            self.engine.unpin([dict(enumerate(ids[:first]))])
            ids[:first] = [NO_BLOCK] * first
            if group.kind == "state":
                ids += [NO_BLOCK] * (stop - 1 - len(ids))
            ids += [self.engine.take() for _ in range(len(ids), stop)]
        return table

    def compute(self, request, end):
        """One step. A state that it leaves at the end of a block is a checkpoint."""
        name, start = request.request_id, request.num_computed_tokens
        table = self.allocate(request, start, end)
        checkpoints = [
            (number, table[number][-1], end)
            for number, group in enumerate(self.engine.groups)
            if group.kind == "state"
        ]
        self.planner.scheduled([], {name: end - start}, {name: checkpoints})
        self.step()

        def written(group):
            stop = group.needed(0, end).stop
            return range(stop - 1 if group.kind == "state" else start // self.block, stop)

        for memory, values in self.contents(request, written, end):
            memory.copy_(values)
        request.num_computed_tokens = end

    def start(self, request, chunk=3 * BLOCK):
        """Compute the prompt, whatever could be loaded."""
        self.planner.add(request)
        while not self.planner._identify(self.planner._states[request.request_id]):
            self.step()
        for start in range(0, request.num_tokens, chunk):
            self.compute(request, min(start + chunk, request.num_tokens))

    def finish(self, request, completed=True):
        """Returns the params for a decoder."""
        request.all_token_ids.append(0)
        request.num_tokens += 1
        settled = request.num_computed_tokens - request.num_in_flight_tokens
        table = self.allocate(request, settled, settled)
        params = self.planner.finish(request, table, completed)
        self.engine.unpin([dict(enumerate(ids)) for ids in table])
        return params

    def generate(self, request, chunk=3 * BLOCK):
        """Compute the prompt and one token."""
        self.start(request, chunk)
        return self.finish(request)

    def save(self, tokens, **fields):
        request = make_request(tokens, **fields)
        assert self.generate(request) is None
        self.run_until(lambda: not self.planner.outgoing.is_busy())
        return request

    def prefill(self, tokens, chunk=3 * BLOCK, **fields):
        """Returns the request here, and the one for a decoder."""
        request = make_request(tokens, {"do_remote_decode": True}, **fields)
        assert (params := self.generate(request, chunk))
        self.step()
        return request, make_request(tokens, params, **fields)

    def match(self, request, local_tokens=0):
        self.run_until(lambda: self.planner.match(request, local_tokens) is not None)
        return self.planner.match(request, local_tokens)

    def admit(self, request, tokens, local_tokens=0):
        end = request.num_computed_tokens = local_tokens + tokens
        self.planner.allocated(request, self.allocate(request, end, end), tokens)

    def schedule(self, request, local_tokens=0):
        """Returns the number of tokens that are being loaded."""
        self.admit(request, tokens := self.match(request, local_tokens), local_tokens)
        self.step()
        return tokens

    def load(self, request, local_tokens=0):
        self.planner.add(request)
        if tokens := self.schedule(request, local_tokens):
            self.wait_received(request)
        return tokens

    def stored_keys(self, request, index, group=0):
        """Those of a block's shards."""
        chain = self.planner._chain(self.planner._states[request.request_id])
        salts = self.planner._stores._salts[group]
        return shard_keys(chain.keys(group, range(index, index + 1)), salts)[0].tolist()

    def is_free(self, request):
        """Whether all the blocks that it had at its end are."""
        table = self.engine.block_ids(request)
        return not any(self.engine.references[block] for ids in table for block in ids)

    def wait_received(self, request):
        self.run_until(lambda: self.received[request.request_id] == len(self.workers))

    def wait_sent(self, request):
        self.run_until(lambda: self.is_free(request))
