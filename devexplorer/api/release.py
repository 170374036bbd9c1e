"""Giving memory back."""

from dataclasses import dataclass

from devexplorer.analysis.memory.letting_go import free_magic
from devexplorer.analysis.memory.remains import what_remains, with_steps
from devexplorer.analysis.steps import Edit, as_cell
from devexplorer.api.devices import place_of
from devexplorer.api.last_error import forget_failure, last_error_is_of_memory
from devexplorer.model.identity import HOST
from devexplorer.model.secrets import without_secrets
from devexplorer.model.text import printable
from devexplorer.model.units import size, some
from devexplorer.query.kernel.memory.models import KeptModel
from devexplorer.query.kernel.memory.release import release as drop_hidden
from devexplorer.render.formatting import unreadable

_MAX_NAMED = 9
_EXPECTED_ERROR, _LEAST_BYTES = 0.02, 2**20


@dataclass(frozen=True, slots=True, repr=False)
class Released:
    """What `release` freed or, in a dry run, expects to free. `kept` names the models it kept.

    >>> dx.release(dry_run=True)
    Would free 0 B of hidden references and 0 B of cache.
    """

    reference_bytes: int
    cache_bytes: int
    dropped: tuple[str, ...]
    dry_run: bool
    notes: tuple[str, ...]
    kept: tuple[str, ...] = ()

    def __repr__(self) -> str:
        names = some(self.dropped, _MAX_NAMED)
        lines = [
            (
                f"{'Would free' if self.dry_run else 'Freed'} {size(self.reference_bytes)} of "
                f"hidden references and {size(self.cache_bytes)} of cache."
            ),
            f"{'Would drop' if self.dry_run else 'Dropped'}: {names}." if names else "",
            *self.notes,
        ]
        return "\n".join(printable(row) for line in lines if line for row in line.split("\n"))


def release(device: object = None, *, dry_run: bool = False, keep_models: bool = True) -> Released:
    """Drop the outputs and tracebacks that hold GPU memory, collect, and empty the caches.

    `device` narrows it to one GPU, or with "cpu" turns it to host arrays. Your own variables are
    never touched: the result says what they keep. A model that only an output or a traceback holds
    gets a new variable and stays, unless `keep_models` is false. A dry run only predicts.

    >>> dx.release(dry_run=True).reference_bytes
    0
    """
    place = place_of(device)
    ran_out = place != HOST and last_error_is_of_memory()
    freed = drop_hidden(place, dry_run=dry_run, keep_models=keep_models, ran_out=ran_out)
    if ran_out and not dry_run:
        forget_failure()
    notes = _kept_models(freed.kept, place, dry_run=dry_run)
    if freed.ends_debugging:
        notes.append(f"%debug for the last error {'would be' if dry_run else 'is'} gone.")
    if dry_run and freed.unnamed_bytes:
        notes.append(
            f"Another {size(freed.unnamed_bytes)} has no name, and is freed too if it is garbage."
        )
    if freed.handled_bytes:
        notes.append(
            f"The error being handled holds {size(freed.handled_bytes)}: call this after the"
            " `except` block."
        )
    kept = freed.predicted_bytes - freed.reference_bytes
    if kept > max(freed.predicted_bytes * _EXPECTED_ERROR, _LEAST_BYTES):
        notes.append(
            f"Another {size(kept)} did not come back: a running thread or C code holds it too"
            + (", or it was never resident." if place == HOST else ".")
        )
    # After an error the user will try again, and still needs the model.
    notes += what_remains(*freed.remains, may_delete=not (freed.ends_debugging or freed.kept))
    notes += dict.fromkeys(map(unreadable, freed.unavailable))  # each device has the same
    if freed.problem:
        notes.append(freed.problem)
    names = tuple(dict.fromkeys(model.variable for model in freed.kept))
    notes = list(map(without_secrets, notes))  # a variable's own name may be a token
    return Released(
        freed.reference_bytes, freed.cache_bytes, freed.dropped, dry_run, tuple(notes), names
    )


def _kept_models(models: tuple[KeptModel, ...], place: str | None, *, dry_run: bool) -> list[str]:
    if not models:
        return []
    notes = [
        f"{'Would keep' if dry_run else 'Kept'} the model from {model.origin} as"
        f" `{model.expression}` ({model.kind}, {size(model.bytes)})."
        for model in models[:_MAX_NAMED]
    ]
    if rest := models[_MAX_NAMED:]:
        held = size(sum(model.bytes for model in rest))
        notes.append(f"`{rest[0].variable}` has {len(rest):,} more ({held}).")
    everything = as_cell([free_magic(is_host=place == HOST, with_models=True)])
    them = "it" if len(models) == 1 else "them"
    if dry_run:
        return [*notes, f"{everything} would drop {them} too."]
    names = ", ".join(dict.fromkeys(model.variable for model in models))
    edit = Edit(f"If you do not need {them}:", f"del {names}\n{everything}")
    return [*notes[:-1], with_steps(notes[-1], [edit])]
