"""Holders and release in a real kernel, on host tensors."""

import importlib.util

import pytest

import devexplorer as dx
from tests.support.notebook import has_line

pytestmark = pytest.mark.usefixtures("needs_torch")
MIB = 2**20


@pytest.fixture
def kernel(torch_kernel):
    kernel = torch_kernel
    kernel.run("%load_ext devexplorer")

    @kernel.run
    def _():
        import weakref  # noqa: F401

        import torch

        def mib(count):
            return torch.zeros(count * 2**18)

        def large():
            found = dx.holders("cpu").query("bytes >= 2**20")
            return {row.path: (row.bytes // 2**20, row.root) for row in found.itertuples()}

    return kernel


def test_a_leak_is_named_predicted_and_released(kernel):
    kernel.run(
        "model = torch.nn.Module(); model.layers = torch.nn.Sequential(torch.nn.Linear(2048, 2048))"
    )
    kernel.run("shown = mib(8); alive = weakref.ref(shown); shown")  # Out[5]
    kernel.run("del shown; view = mib(4)[:1]")
    kernel.run("'a result that holds no array'")  # Out[7]
    assert kernel.attempt("def train():\n    batch = mib(24)\n    1 / 0\ntrain()").error
    expected = {
        "local `batch` of `train()` in the last error": [24, "traceback"],
        "model.layers[0].weight": [16, "variable"],
        "Out[5]": [8, "output"],
        "view": [4, "variable"],
    }
    found = kernel.value("large()")
    assert (found, list(found)) == (expected, list(expected))
    assert kernel.value("dx.holders('cpu').query('small_view').path.tolist()") == ["view"]
    who = kernel.run("%gpu who cpu")
    assert "model.layers[0].weight" in who.shown("text/plain")[0]
    assert has_line(who.shown("text/plain")[0].splitlines()[0], "last error", "24 MiB", "52.0 MiB")
    assert has_line(who.shown("text/html")[0], "32 MiB", "%gpu free cpu")

    assert kernel.value("dx.release('cpu', dry_run=True).reference_bytes") == 32 * MIB
    assert "%debug" in kernel.run("%gpu free cpu --dry-run").stdout
    assert kernel.value("dx.release().dropped") == []  # none of it is on a GPU
    assert kernel.value("large()") == expected

    report = kernel.run("%gpu free cpu").stdout
    assert "32 MiB" in report.splitlines()[0]
    assert "%debug" in report
    assert kernel.value("[alive() is None, list(Out), len(view)]") == [True, [7], 1]
    assert list(kernel.value("large()")) == ["model.layers[0].weight", "view"]
    kernel.run("41 + 1")
    assert kernel.value("_") == 42


def test_release_spares_whatever_else_holds_the_same(kernel):
    kernel.run("kept = mib(2); kept")
    kernel.run("import json; json.stash = {'x': mib(3)}; json.stash['x']")
    kernel.run("mib(5)")
    kernel.run("_ = mib(7)")
    assert kernel.value("dx.release('cpu', dry_run=True).reference_bytes") == 5 * MIB
    assert kernel.value("dx.release('cpu').reference_bytes") == 5 * MIB
    expected = {"_": [7, "variable"], "Out[5]": [3, "output"], "kept": [2, "variable"]}
    assert kernel.value("large()") == expected
    assert kernel.value("[list(Out), len(json.stash)]") == [[4, 5], 1]


def test_an_error_without_arrays_keeps_its_debugger(kernel):
    kernel.run("mib(2)")
    kernel.attempt("(lambda: 1 / 0)()")
    assert "%debug" not in kernel.run("%gpu free cpu").stdout
    assert kernel.value("type(__import__('sys').last_value).__name__") == "ZeroDivisionError"


def test_chained_and_earlier_errors(kernel):
    @kernel.run
    def _():
        import gc

        gc.disable()

        def load(count):
            data = mib(count)  # noqa: F821
            raise KeyError(len(data))

        def retry():
            try:
                load(3)
            except KeyError as error:
                raise ValueError from error

    kernel.attempt("load(2)")
    kernel.attempt("retry()")
    assert kernel.value("large()") == {
        "local `data` of `load()` in the last error": [3, "traceback"],
        "local `data` of `load()` in an earlier error": [2, "traceback"],
    }
    assert kernel.value("dx.release('cpu', dry_run=True).reference_bytes") == 5 * MIB
    assert kernel.value("dx.release('cpu').reference_bytes") == 5 * MIB


def test_paths_can_be_typed_and_each_storage_counts_once(kernel):
    @kernel.run
    def _():
        import collections
        import functools

        import numpy
        import torch

        class Config:
            table = torch.zeros(2**18)

        def closing_over(tensor):
            return lambda: tensor

        def new():
            return torch.zeros(2**18)

        net = torch.nn.Sequential(collections.OrderedDict(head=torch.nn.Linear(512, 512)))
        net(torch.ones(512)).sum().backward()
        optimizer = torch.optim.SGD(net.parameters())
        mixed = {("a", 1): collections.deque([new()]), object(): new(), "set": {new()}}
        calls = [closing_over(new()), functools.partial(print, new())]
        whole = new()
        aliases = [whole[5:], whole.numpy(), whole.view(4, -1).untyped_storage()]
        boxed = numpy.empty(1, object)
        boxed[0] = new()

        found = dx.holders("cpu").query("bytes == 2**20")
        assert set(found.path) == {
            "Config.table",
            "net.head.weight",
            "net.head.weight.grad",
            "mixed[('a', 1)][0]",
            "list(mixed.values())[1]",
            "list(mixed['set'])[0]",
            "calls[0].__closure__[0].cell_contents",
            "calls[1].args[0]",
            "whole",
            "boxed.flat[0]",
        }
        assert len({eval(path).data_ptr() for path in found.path}) == len(found)
        row = found.set_index("path").loc["net.head.weight"]
        assert (row["shape"], row["dtype"], row["device"]) == ((512, 512), "float32", "cpu")
        shares = dx.holders("cpu", by="variable").set_index("variable")
        megabytes = shares[["alone_bytes", "shared_bytes"]] // 2**20
        assert megabytes.loc[["mixed", "net", "optimizer", "aliases"]].to_numpy().tolist() == [
            [3, 0],
            [0, 2],
            [0, 2],
            [0, 1],
        ]
        assert all((mixed, calls, aliases, optimizer))


def test_graphs_views_and_odd_tensors(kernel):
    @kernel.run
    def _():
        import numpy
        import torch

        weight = torch.ones(4, requires_grad=True)
        losses = [(weight * 2).sum(), (weight * 3).sum().detach()]
        corner = numpy.zeros((1024, 1024))[::-1][:2, :2]
        chunks = torch.zeros(2**21).chunk(8)
        odd = [torch.empty(0), torch.empty(9, device="meta"), torch.eye(600).to_sparse()]
        odd += [numpy.broadcast_to(numpy.zeros(1), (2**20, 2**10)), torch.nn.LazyLinear(3)]
        found = dx.holders("cpu").query("root == 'variable'").set_index("path")
        assert list(found.index[found.keeps_graph]) == ["losses[0]"]
        assert list(found.index[found.small_view]) == ["corner"]
        assert found.bytes["corner"] == found.bytes["chunks[0]"] == 2**23
        assert (sorted(found.bytes["odd[2]"]), found.bytes["odd[3]"]) == ([2400, 9600], 8)
        assert all(map(len, (losses, corner, chunks)))


def test_jax_arrays(kernel):
    if importlib.util.find_spec("jax") is None:
        pytest.skip("needs JAX")
    kernel.run(
        "import jax; params = {'w': jax.numpy.zeros(2**19)}\n"
        "gone = jax.numpy.ones(2**20); gone.delete()"
    )
    assert kernel.value("large()") == {"params['w']": [2, "variable"]}


def test_the_scan_runs_no_user_code_survives_anything_and_keeps_nothing_alive(kernel):
    @kernel.run
    def _():
        import gc
        import warnings
        import weakref

        import torch

        touched = []

        def spy(*_, **__):
            touched.append(True)
            raise AssertionError

        meta = type("Meta", (type,), dict.fromkeys(["__hash__", "__eq__", "__getattr__"], spy))
        hooks = dict.fromkeys(
            ["__getattribute__", "__repr__", "__iter__", "__len__", "__bool__"], spy
        )
        hostile = meta("Hostile", (list,), {**hooks, "__class__": property(spy)})
        overrides = dict.fromkeys(["shape", "device", "grad", "is_leaf"], property(spy))
        overrides |= {"__torch_function__": classmethod(spy), "untyped_storage": spy}
        sly = torch.Tensor._make_subclass(
            type("Sly", (torch.Tensor,), overrides), torch.zeros(2**18)
        )
        maze = [hostile([sly]), weakref.proxy(torch.zeros(1))]
        maze.append(maze)
        deep = [torch.zeros(2**19)]
        for _ in range(100_000):
            deep = [deep]
        alive = weakref.ref(sly)
        del sly
        gc.disable()
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            found = dx.holders("cpu")
            dry_run = dx.release("cpu", dry_run=True)
        deepest, inner = found.path[:2]
        assert (deepest[:10], len(deepest) < 250, inner) == ("deep[0][0]", True, "maze[0][0]")
        assert (touched, dry_run.dropped, gc.isenabled()) == ([], (), False)
        maze.clear()
        assert alive() is None


def test_a_running_functions_tensor_is_counted_and_not_kept_alive(kernel):
    @kernel.run
    def _():
        import weakref

        import torch

        def step():
            local = torch.zeros(2**20)
            alive = weakref.ref(local)
            try:
                raise KeyError
            except KeyError:
                row = dx.holders("cpu").iloc[0]
            del local
            return row["bytes"], row["root"], alive()

        assert step() == (2**22, "other", None)


def test_bad_arguments_name_the_cause(kernel):
    mistakes = {
        "%gpu who cuda:0": "'cuda:0'",
        "%gpu free --force": "%gpu free [DEVICE] [--dry-run] [--all]",
        "%gpu where absent": "NameError",
        "%gpu where 'text'": " str ",
        "%gpu notes maybe": "%gpu notes on",
    }
    for line, message in mistakes.items():
        assert message in kernel.attempt(line).stderr
    assert "%gpu who cpu" in kernel.run("%gpu who").shown("text/plain")[0]
    with pytest.raises(dx.DevExplorerError, match="'variable'"):
        dx.holders(by="variables")


def test_names_that_the_user_gave_to_history_are_variables(kernel):
    kernel.run("a = mib(2); a")
    kernel.run("_ = a; del a")
    assert kernel.value("[dx.release('cpu').reference_bytes, len(_)]") == [0, 2**19]
    kernel.run("keep = Out; mib(3)")
    assert kernel.value("[dx.release('cpu').reference_bytes, len(keep)]") == [0, 2]


def test_looking_changes_neither_tensors_nor_the_next_answer(kernel):
    kernel.run("x = mib(4); y = x._lazy_clone(); h = mib(8).requires_grad_().exp(); loss = h.sum()")
    kernel.run("large(); del h")
    assert kernel.value("torch._C._is_cow_tensor(y)")
    assert [row[0] for row in kernel.value("large()").values()] == [16, 4]  # the graph, and x


def test_the_error_being_handled_is_not_promised(kernel):
    kernel.run("def fail():\n    batch = mib(4)\n    1 / 0")
    kernel.run("try: fail()\nexcept Exception: freed = dx.release('cpu', dry_run=True)")
    assert kernel.value("[freed.reference_bytes, freed.cache_bytes]") == [0, 0]
    assert has_line(kernel.value("repr(freed)"), "4 MiB", "`except`")


def test_arrays_are_found_anywhere_in_a_long_container(kernel):
    kernel.run(
        "rows = [{'n': n} for n in range(5000)]; rows[17]['x'] = mib(3); rows[4999] = mib(2)"
    )
    kernel.run("same = [[0] * 10**5] * 10**5 + [[mib(1)]]")
    assert list(kernel.value("large()")) == ["rows[17]['x']", "rows[4999]", "same[100000][0]"]
