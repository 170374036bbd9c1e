"""Tab completion for the magics."""

from typing import Any

from IPython.core import completer

_HOOK = "complete_command"
_LINE_MAGICS, _PASTE = ("%gpu", "%devexplorer"), "%%gpu_paste"
_MAGICS = (*_LINE_MAGICS, "%%gpu", "%%devexplorer", _PASTE)
# From IPython 8.6. Unlike the older hook, a matcher can keep Python's own names out of the list.
_HAS_MATCHERS = hasattr(completer, "context_matcher")


def register(shell: Any) -> None:
    if _HAS_MATCHERS:
        shell.Completer.custom_matchers.append(completer.context_matcher(priority=100)(_matcher))
    else:
        for magic in _MAGICS:
            shell.set_hook(_HOOK, _hook, str_key=magic)


def unregister(shell: Any) -> None:
    if _HAS_MATCHERS:
        shell.Completer.custom_matchers.remove(_matcher)
    else:
        for magic in _MAGICS:
            shell.strdispatchers[_HOOK].strs.pop(magic, None)


def _matcher(context: Any) -> Any:
    endings, are_all = _offer(context.text_until_cursor, context.token)
    found = [completer.SimpleCompletion(ending, type="keyword") for ending in endings]
    return {"completions": found, "suppress": are_all and bool(found)}


def _hook(_shell: Any, event: Any) -> list[str] | None:
    return _offer(event.text_until_cursor, event.symbol)[0] or None


def _offer(line: str, token: str) -> tuple[list[str], bool]:
    """The completions of `token`, and whether to hide IPython's own files and variables."""
    magic, *words = line.lstrip().split(" ")
    if magic not in _MAGICS or not words:
        return [], False
    from devexplorer.magics.commands import COMMANDS
    from devexplorer.magics.machine_commands import PASTE
    from devexplorer.magics.options import VERBATIM

    *before, typed = [word for word in words[:-1] if word] + words[-1:]
    if magic in _LINE_MAGICS and not before:
        choices, are_all = list(filter(None, COMMANDS)), True
    else:
        name = before[0] if magic in _LINE_MAGICS else "record"
        command = PASTE if magic == _PASTE else COMMANDS.get(name)
        options = command.options if command else ()
        choices = [option.name for option in options if option.is_flag]
        choices += [word for option in options for word in (*option.choices, *option.offers())]
        takes_any_word = any(option.nargs in ("*", "+", VERBATIM) for option in options)
        are_all = typed.startswith("-") or not takes_any_word
    # IPython replaces only what follows the last of its delimiters.
    cut = len(typed) - len(token)
    return [choice[cut:] for choice in choices if choice.startswith(typed)], are_all
