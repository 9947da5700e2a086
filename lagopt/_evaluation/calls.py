"""Sees each Python call that a block makes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import FrameType
from typing import Any

import torch


@contextmanager
def on_each_call(note: Callable[[FrameType], None]) -> Iterator[None]:
    def on_event(frame: FrameType, event: str, _: object) -> None:
        if event == "call":
            note(frame)

    # A running profiler could not be put back, so it stays.
    previous: Any
    previous, install = (sys.gettrace(), sys.settrace) if sys.getprofile() else (None, sys.setprofile)
    # Compiled code makes no calls. Asking for the stance would import the compiler, which is slow.
    with torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext():
        install(on_event)
        try:
            yield
        finally:
            install(previous)
