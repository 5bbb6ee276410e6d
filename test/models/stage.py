"""What a test needs before its device: the artifact and the reference. Another machine can make both."""

import dataclasses
import hashlib
import os
import pickle
from pathlib import Path

import pytest

import atlas


@dataclasses.dataclass
class Stage:
    device: str
    folder: Path
    prepared_target: str | None
    """If there is one, nothing is run."""
    one_plan: bool

    def expect(self, compute, model, *arguments):
        """`compute(model, *arguments)`, which is called once for the folder."""
        path = self._file(model, [compute.__name__, arguments], ".pickle")
        if not path.exists():
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_bytes(pickle.dumps(compute(model, *arguments)))
            partial.replace(path)
        return pickle.loads(path.read_bytes())

    def load(self, model, **options):
        options["size_classes"] = [] if self.one_plan else None
        path = self._file(model, [self.device, options], ".atlas")
        if not path.exists():
            local = "cpu_native" if self.device == "cpu" else "cuda"
            atlas.compile(model, path, target=self.prepared_target or local, **options)
        if self.prepared_target:
            pytest.skip("prepared, and not run")
        return atlas.Session(path, self.device)

    def _file(self, model, key, suffix):
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / f"{Path(model).parent.name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}{suffix}"
