"""`harness check --watch`: check on every save, and drop a check that a save has outdated."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn, Protocol

from harness.commands.check import choose_variants
from harness.core.assessment import Assessment
from harness.core.cases import Case, listed_cases
from harness.core.errors import HarnessError
from harness.core.findings import Verdict
from harness.core.jobs import Phase
from harness.core.results import Check
from harness.core.variant import Variant, split_name
from harness.places.by_case import Scope, check_by_case
from harness.places.context import Context
from harness.places.records import assess
from harness.places.workers import WorkerPlace
from harness.workspace.changes import watch_folders
from harness.workspace.folder import Workspace, find_workspace


@dataclass(frozen=True)
class WatchOptions:
    names: Sequence[str]
    newest: bool
    shapes: Sequence[str]
    fail_fast: bool
    fresh: bool


class WatchListener(Protocol):
    def started(self, variant: Variant) -> None: ...

    def previewed(self, case: Case, check: Check) -> None: ...

    def finished(self, assessment: Assessment, is_partial: bool) -> None: ...

    def cancelled(self) -> None: ...

    def refused(self, reason: str) -> None: ...

    def waiting(self) -> None: ...


def watch_variants(
    context: Context,
    open_place: Callable[[Context], WorkerPlace],
    options: WatchOptions,
    listener: WatchListener,
) -> NoReturn:
    """Check on every save, for ever. Bad arguments raise at once; later errors are only shown."""
    workspace = context.workspace
    listed_cases(context.problem, options.shapes)
    paths = [each.path for each in choose_variants(workspace, options.names, options.newest)]
    folders = {workspace.root, *(each.parent for path in paths for each in (path, path.resolve()))}
    open_place(context).warm_up()
    with watch_folders(folders) as changed:
        session = _Session(context, open_place, options, listener, changed)
        while True:
            session.check_what_is_new()
            session.wait_for_a_save()


@dataclass(frozen=True)
class _SavedFile:
    """One state of one variant, with the problem that it is to be checked against."""

    modified_ns: int
    variant: Variant
    workspace: Workspace


class _Outdated(Exception):
    """Cancels the running check, because a file was saved again."""


class _Session:
    """Also acts as the `Progress` of its checks, so that each report can cancel an outdated one."""

    def __init__(
        self,
        context: Context,
        open_place: Callable[[Context], WorkerPlace],
        options: WatchOptions,
        listener: WatchListener,
        changed: threading.Event,
    ) -> None:
        self._context, self._open_place, self._options = context, open_place, options
        self._listener, self._changed = listener, changed
        self._seen = self._read_files()
        self._checked: dict[Path, _SavedFile] = {}
        # The case that last failed, by the name that a variant's versions share.
        self._last_failed: dict[str, Case] = {}

    def step(self, text: str, done: int = 0, total: int = 0, topic: str = "") -> None:
        if self._has_changed():
            raise _Outdated
        self._context.progress.step(text, done, total, topic)

    def note(self, text: str) -> None:
        self._context.progress.note(text)

    def check_what_is_new(self) -> None:
        while not isinstance(self._seen, str):
            due = [save for save in self._seen if self._checked.get(save.variant.path) != save]
            if not due:
                return
            save = max(due, key=lambda save: save.modified_ns)
            try:
                self._check(save)
            except _Outdated:
                self._listener.cancelled()
                continue
            except HarnessError as refusal:
                self._listener.refused(str(refusal))
            self._checked[save.variant.path] = save
        self._listener.refused(self._seen)

    def wait_for_a_save(self) -> None:
        self._listener.waiting()
        while not self._has_changed():
            self._changed.wait()

    def _check(self, save: _SavedFile) -> None:
        variant, options = save.variant, self._options
        context = replace(self._context, workspace=save.workspace, progress=self)
        context.executor.forget_lost_connection()
        place = self._open_place(context)
        family, _ = split_name(variant.name)
        only = listed_cases(context.problem, options.shapes)
        scope = Scope(only, options.fail_fast, preview=True, suspect=self._last_failed.get(family))
        failed: list[Case] = []

        def on_preview(case: Case, check: Check) -> None:
            if check.verdict is Verdict.FAIL:
                failed.append(case)
                self._last_failed[family] = failed[0]
            self._listener.previewed(case, check)

        self._listener.started(variant)
        [check] = check_by_case(place, [variant], scope, options.fresh, on_preview)
        for case in check.cases:
            if case.verdict is Verdict.FAIL:
                failed.append(Case(Phase.BENCHMARK if case.benchmark else Phase.TEST, case.spec))
                self._last_failed[family] = failed[0]
        if check.verdict is Verdict.PASS:
            self._last_failed.pop(family, None)
        self._listener.finished(assess(context, place, [variant], [check]), bool(only))

    def _has_changed(self) -> bool:
        """Whether a variant or the problem has changed, and not just an editor's own files."""
        if not self._changed.is_set():
            return False
        self._changed.clear()
        before, self._seen = self._seen, self._read_files()
        return self._seen != before

    def _read_files(self) -> list[_SavedFile] | str:
        """The variants as they are now, or the reason why they cannot be read."""
        try:
            problem = self._context.problem
            chosen = problem.gpu if problem.gpu_is_chosen else None
            workspace = find_workspace(self._context.workspace.root, chosen)
            variants = choose_variants(workspace, self._options.names, self._options.newest)
            return [_SavedFile(each.path.stat().st_mtime_ns, each, workspace) for each in variants]
        except (HarnessError, OSError) as fault:
            return str(fault)
