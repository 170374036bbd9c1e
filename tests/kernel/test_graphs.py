"""Graphs, roles and release in a real kernel, on host tensors."""

import importlib.util

import pytest

import devexplorer as dx
from tests.support.notebook import has_line, next_step

pytestmark = pytest.mark.usefixtures("needs_torch")
MIB = 2**20


@pytest.fixture
def kernel(torch_kernel):
    kernel = torch_kernel
    kernel.run("%load_ext devexplorer\nimport numpy, torch\nfrom torch import nn")
    return kernel


def test_what_a_graph_saved_belongs_to_the_variable_that_keeps_it(kernel):
    @kernel.run
    def _():
        import torch
        from torch.utils.checkpoint import checkpoint

        calls, weight = [], torch.ones(2**18, requires_grad=True)

        def three_saved(x):
            calls.append(None)
            return x.exp().exp().exp()

        class Custom(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(x * 2)
                context.more = x * 3
                return x.sum()

            @staticmethod
            def backward(context, gradient):
                return gradient.expand(2**18)

        def mib_of(name):
            shares = dx.holders("cpu", by="variable").set_index("variable")
            return shares.alone_bytes[name] // 2**20, shares.activation_bytes[name] // 2**20

        plain = three_saved(weight).sum()
        compiled = torch.compile(lambda x: x.exp().exp().exp(), backend="aot_eager")(weight).sum()
        new, old = (
            checkpoint(three_saved, weight + 1, use_reentrant=b).sum() for b in (False, True)
        )
        custom, used = Custom.apply(weight), Custom.apply(weight) + three_saved(weight).sum()
        used.backward()
        before = len(calls)
        found = {name: mib_of(name) for name in ("plain", "new", "old", "custom", "used")}
        assert found == {
            "plain": (3, 3),
            "new": (1, 1),
            "old": (1, 1),
            "custom": (2, 2),
            "used": (1, 1),
        }
        assert mib_of("compiled")[0] in (1, 2, 3)  # it chooses what to compute again
        assert len(calls) == before
        (row,) = dx.holders("cpu").query("variable == 'plain' and bytes > 4").itertuples()
        assert (row.path, row.bytes, row.role) == ("plain.grad_fn.<…>", 3 * 2**20, "activation")
        sum([plain, compiled, custom]).backward()
        assert new.requires_grad and old.requires_grad  # noqa: PT018


def test_roles_and_the_names_of_weights(kernel):
    kernel.run(
        "model = nn.Module(); model.layers = nn.Sequential(nn.Linear(512, 512, False), nn.Tanh())\n"
        "model.register_buffer('table', torch.zeros(2**19)); data = torch.ones(2048, 512)\n"
        "opt = torch.optim.Adam(model.parameters(), amsgrad=True)\n"
        "model.layers(data).sum().backward(); opt.step(); loss = model.layers(data[:512]).sum()"
    )
    roles = kernel.value(
        "(dx.holders('cpu', by='role').set_index('role').bytes // 2**20).to_dict()"
    )
    assert roles == {
        "parameter": 1,
        "gradient": 1,
        "buffer": 2,
        "optimizer state": 3,
        "activation": 1,
        "other": 4,
    }
    weights = "dx.holders('cpu').query('role == \"parameter\"').path.tolist()"
    assert kernel.value(weights) == ["model.layers[0].weight"]
    who = kernel.run("%gpu who cpu")
    assert "parameters 1 MiB, gradients 1 MiB, buffers 2 MiB" in who.shown("text/plain")[0]
    assert 'title="optimizer state: 3.0 MiB"' in who.shown("text/html")[0]


def test_jax_s_roles_and_no_rows_of_its_own(kernel):
    if importlib.util.find_spec("flax") is None:
        pytest.skip("needs Flax")
    kernel.run(
        "import jax, optax\nfrom flax import nnx\n"
        "from flax.training.train_state import TrainState\n"
        "weights = {'w': jax.numpy.ones(2**18)}\n"
        "state = TrainState.create(apply_fn=None, params=weights, tx=optax.adam(0.1))\n"
        "layer = nnx.Linear(1024, 512, rngs=nnx.Rngs(0))"
    )
    roles = kernel.value(
        "(dx.holders('cpu', by='role').set_index('role').bytes // 2**20).to_dict()"
    )
    assert (roles["parameter"], roles["optimizer state"]) == (3, 2)
    assert kernel.value("dx.holders('cpu').query('root == \"other\"').path.tolist()") == []


def test_free_names_the_graph_that_stays_and_its_next_step_works(kernel):
    kernel.run(
        "w = torch.ones(2**20, requires_grad=True); losses = [w.exp().sum() for _ in 'abcd']"
    )
    report = kernel.run("%gpu free cpu").stdout
    assert has_line(report, "`losses`", "16.0 MiB", "activations")
    report = kernel.run(next_step(report)).stdout
    assert has_line(report, "4.0 MiB", "`w`")
    assert "`losses`" not in report
    assert kernel.value("[loss.requires_grad for loss in losses]") == [False] * 4


@pytest.mark.parametrize(
    "holder",
    [
        "{nn.Tanh(): loss()[None]}",
        "[type('Row', (dict,), {})(loss=loss()) for _ in 'abc']",
        "dataclasses.make_dataclass('Result', ['loss'], frozen=True)(loss()[None])",
    ],
)
def test_free_offers_no_code_for_what_code_cannot_detach(kernel, holder):
    kernel.run("import dataclasses; w = torch.ones(2**20, requires_grad=True)")
    kernel.run(f"loss = lambda: w.exp().sum(); kept = {holder}")
    report = kernel.run("%gpu free cpu").stdout
    assert "autograd" in report
    assert "detach" not in report
    kernel.run(next_step(report))
    assert "autograd" in kernel.run("%gpu free cpu").stdout


def test_looking_does_not_keep_a_failed_calls_locals(kernel):
    kernel.run(
        "import traceback, weakref\n"
        "def fail(keep):\n"
        "    global alive, kept\n"
        "    alive = weakref.ref(x := torch.ones(2**20)); kept = keep and locals(); 1 / 0"
    )
    caught = "try: fail({})\nexcept ZeroDivisionError as e: error = e\ndx.holders('cpu');"
    kernel.run(caught.format(False))
    kernel.run("traceback.clear_frames(error.__traceback__)")
    assert kernel.value("alive() is None")
    kernel.run(caught.format(True))
    assert kernel.value("sorted(kept)") == ["keep", "x"]


def test_a_column_of_plain_objects_costs_no_memory_to_search(kernel):
    kernel.run(
        "import datetime, tracemalloc\n"
        "def peak():\n"
        "    tracemalloc.start(); dx.holders('cpu'); found = tracemalloc.get_traced_memory()[1]\n"
        "    tracemalloc.stop(); return found\n"
        "dx.holders('cpu'); usual = peak()\n"
        "column = numpy.array([True, None, datetime.date.today(), 0.5] * 250_000, object)\n"
        "column[7], column[9] = numpy.ones(2**20), {'x': numpy.ones(2**21)}"
    )
    assert kernel.value("peak() - usual") < 4 * MIB
    assert {"column.flat[7]", "column.flat[9]['x']"} <= set(
        kernel.value("list(dx.holders('cpu').path)")
    )


def test_a_thread_that_trains_is_seen_without_the_name_torch(kernel):
    kernel.run(
        "import threading; loss = nn.Linear(4, 4)(torch.ones(4)).sum(); del torch\n"
        "stop = threading.Event()\n"
        "threading.Thread(target=lambda: stop.wait() or loss.backward()).start()"
    )
    assert "thread" in kernel.value("dx.holders('cpu').query('bytes.isna()').path.item()")
    kernel.run("stop.set()")


def test_frozen_weights_are_not_waiting_for_optimizer_state(kernel):
    @kernel.run
    def _():
        import sys

        import torch

        from devexplorer.frameworks.torch.progress import progress

        def note(*_):
            shares.append(progress(torch, [sys._getframe(1)]).step.share_done)

        shares, model = [], torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(20)))
        model[:-1].requires_grad_(False)
        optimizer = torch.optim.AdamW(model.parameters())
        optimizer.register_step_post_hook(note)
        model(torch.ones(4)).sum().backward()
        optimizer.step()
        assert shares == [1]


def test_free_keeps_an_output_and_an_error_whose_loss_would_gain_nothing(kernel):
    kernel.run("x = torch.ones(2**20); x")
    kernel.attempt("(lambda batch: 1 / 0)(x)")
    assert kernel.value("[dx.release('cpu').dropped, len(Out)]") == [[], 1]
    assert kernel.value("type(__import__('sys').last_value).__name__") == "ZeroDivisionError"


def test_free_reports_only_the_fall_in_resident_memory(kernel):
    kernel.run(
        "import psutil, threading\nstop = threading.Event()\n"
        "def resident(): return psutil.Process().memory_info().rss\n"
        "def hold(array): stop.wait()\n"
        "def shared():\n    box = [x := numpy.ones(2**23)]\n"
        "    threading.Thread(target=lambda: hold(box.pop())).start(); return x"
    )
    for cell in ("shared()", "numpy.memmap('m', 'u1', 'w+', shape=2**30)"):
        kernel.run(cell)
        assert kernel.value("dx.release('cpu').reference_bytes") < 4 * MIB
    kernel.run(
        "class Quiet: ...\nq = Quiet(); q.parts = [torch.ones(16_000) for _ in range(8000)]; q"
    )
    kernel.run("del q; before = resident(); freed = dx.release('cpu').reference_bytes; stop.set()")
    assert kernel.value("freed") == pytest.approx(8000 * 64_000, rel=0.02)
    assert kernel.value("before - resident() >= freed")


def test_another_thread_that_builds_tuples_is_left_alone(kernel):
    @kernel.run
    def _():
        import sys
        import threading

        errors, stop = [], threading.Event()

        def build():
            while not stop.is_set():
                try:
                    tuple(str(n) for n in range(20_000))
                except SystemError as error:
                    errors.append(error)

        sys.setswitchinterval(0.0005)
        (thread := threading.Thread(target=build)).start()
        for _ in range(8):
            dx.holders("cpu")
        stop.set()
        thread.join()
        assert errors == []


def test_variables_that_lead_to_one_another_share_what_they_hold(kernel):
    kernel.run("v0 = [numpy.ones(128)]")
    kernel.run(
        "for n in range(1, 800): globals()[f'v{n}'] = [numpy.ones(128), globals()[f'v{n - 1}']]"
    )
    shares = "dx.holders('cpu', by='variable').set_index('variable')"
    rows = kernel.value(
        f"{shares}.loc[['v799', 'v9'], ['alone_bytes', 'shared_bytes']].values.tolist()"
    )
    assert rows == [[1024, 799 * 1024], [0, 10 * 1024]]


def test_where_names_what_moving_a_model_missed(kernel):
    kernel.run(
        "model = nn.Module(); model.linear = nn.Linear(10, 10); model.scale = torch.ones(10)\n"
        "model.heads = [nn.Linear(10, 10)]; model.to('meta');"
    )
    odd = ["model.heads[0].bias", "model.heads[0].weight", "model.scale"]
    assert kernel.value("sorted(part.path for part in dx.locate(model).odd)") == odd
    report = kernel.run("%gpu where model").stdout
    assert "register_buffer" in report
    assert "nn.ModuleList" in report
    kernel.run(
        "scale = model.scale; del model.scale; model.register_buffer('scale', scale)\n"
        "model.heads = nn.ModuleList(model.heads); model.to('meta');"
    )
    assert kernel.value("dx.locate(model).odd") == []
