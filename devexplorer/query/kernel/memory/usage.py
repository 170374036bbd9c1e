"""What the failed code does with each name, read from its source and never by running it."""

import ast
import inspect
import math
import re
from collections.abc import Iterable
from types import FrameType, FunctionType

from devexplorer.model.failure import Use
from devexplorer.query.kernel.memory import syntax
from devexplorer.query.kernel.memory.reads import NAMESPACE_ATTRIBUTES, Reads
from devexplorer.query.kernel.namespace import namespaces

_COMPREHENSIONS = (ast.ListComp, ast.DictComp, ast.GeneratorExp)
_MAGICS = ("run_cell_magic", "run_line_magic")


class Usage:
    """Made from an error's frames, each with its failing line, and its model's hooks."""

    def __init__(self, calls: list[tuple[FrameType, int]], hooks: Iterable[object]) -> None:
        variables, _ = namespaces()
        self._first_uses: dict[tuple[str | None, str], Use] = {}  # by function and name
        self._repeated: dict[str, Use] = {}
        self._stored_below: set[str] = set()  # first used by an assignment below the failing line
        self._reads = Reads(variables)
        # Any of the notebook's functions may have been called: as a hook, say, or by a library.
        self._read = set(self._reads.in_any_function)
        ours = [(frame.f_code, line) for frame, line in calls if frame.f_globals is variables]
        plain_hooks = [hook for hook in hooks if type(hook) is FunctionType]
        has_source = self.is_in_comprehension = False
        for code, line in ours:
            if tree := syntax.tree_of(code):
                has_source = True
                self.is_in_comprehension |= bool(code.co_flags & inspect.CO_GENERATOR)
                self._note(tree, line)
        for code in {hook.__code__ for hook in plain_hooks}:
            if tree := syntax.tree_of(code):
                self._note(tree, None)
        self._reads.by_text |= not has_source
        # However these were called, the cell has not got past them.
        running = [code for code, _ in ours if code.co_flags & inspect.CO_OPTIMIZED]
        running += (hook.__code__ for hook in plain_hooks if hook.__globals__ is variables)
        self._needed = self._reads.of_code(running)

    def _note(self, tree: ast.AST, failing_line: int | None) -> None:
        function = getattr(tree, "name", "<lambda>") if isinstance(tree, syntax.FUNCTIONS) else None
        defined, tested = syntax.only_defined(tree, failing_line), syntax.only_tested(tree)
        uncertain = syntax.uncertain_stores(tree, failing_line)
        for node, is_repeated in syntax.in_order(
            tree, failing_line, is_repeated=function is not None
        ):
            if is_repeated:
                self._repeated.update(syntax.changed_by(node))
            if function is None and node not in tested:
                self._follow(node, is_in_function=node in defined)
            if isinstance(node, ast.Name):
                if function is None and node in uncertain:
                    self._read.add(node.id)
                elif (function, node.id) not in self._first_uses:
                    self._note_first_use(function, node, failing_line or math.inf)
            elif isinstance(node, _COMPREHENSIONS) and failing_line and function != "forward":
                self.is_in_comprehension |= syntax.spans(node, failing_line)
            elif isinstance(node, ast.Call) and syntax.last_name(node.func) in _MAGICS:
                self._note_magic(node)

    def _note_first_use(self, function: str | None, name: ast.Name, failing_line: float) -> None:
        use: Use = "assigned" if name.lineno < failing_line else "stale"
        self._first_uses[function, name.id] = use if isinstance(name.ctx, ast.Store) else "read"
        if function is None and name.lineno > failing_line:
            self._stored_below.add(name.id)

    def _follow(self, node: ast.AST, *, is_in_function: bool) -> None:
        """Note what this part of a cell reads without naming it."""
        match node:
            case ast.Subscript(value=ast.Attribute(value=ast.Name(id="sys"), attr="modules")):
                self._reads.by_text = True
            case ast.Attribute(attr=name):
                self._reads.by_text |= name in NAMESPACE_ATTRIBUTES
            case ast.Name(id=name):
                self._reads.by_text |= self._reads.opens_the_namespace(name)
            case _ if is_in_function:
                pass
            case ast.Call(func=ast.Name(id="vars" | "locals"), args=[]):
                self._reads.by_text = True
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name) as called):
                for read in self._reads.of_call(name, is_method=isinstance(called, ast.Attribute)):
                    self._first_uses.setdefault((None, read), "read")

    def _note_magic(self, call: ast.Call) -> None:
        """The code under `%%time` and the like is only a string in the cell."""
        for text in (str(each.value) for each in call.args[1:] if isinstance(each, ast.Constant)):
            self._read.update(re.findall(r"\w+", text))
            if tree := syntax.parsed(text):
                self._note(tree, None)

    def of(self, variable: str, path: str = "", function: str | None = None) -> Use:
        """The use of a variable, or of what lies at a path from it."""
        last_name = re.sub(r"(\[[^]]*\])+$", "", path or variable).rpartition(".")[2]
        by_text = self._reads.by_text
        is_read = variable in self._read or by_text
        use = self._first_uses.get((function, variable), "read" if is_read else "unused")
        is_needed = variable in self._needed or (by_text and variable in self._stored_below)
        if use == "stale" and function is None and is_needed:
            use = "read"
        return self._repeated.get(last_name, use)
