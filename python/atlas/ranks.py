"""This process as one rank of several. `Session(model, device="ranks")` joins by itself where the defaults will do."""

import os

from atlas import _native

__all__ = ["create_id", "join", "leave", "place"]


def create_id() -> bytes:
    """An NCCL id. Make it in rank 0, and give it to every rank's `join`."""
    return _native.create_nccl_id()


def join(
    device: str = "cuda",
    *,
    place: tuple[int, int] | None = None,
    nccl_id: bytes | None = None,
    id_file: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
) -> None:
    """Waits for the other ranks. `place` is this rank and their number; by default the launcher's variables say."""
    rank, ranks = place or (0, 0)
    path = None if id_file is None else os.fsencode(id_file)
    _native.join_ranks(device, rank, ranks, nccl_id, path, timeout or 0)


def place() -> tuple[int, int]:
    """This process's rank, and the number of ranks: (0, 1) if it has not joined."""
    return _native.place_among_ranks()


def leave() -> None:
    """Ends the connection, once the sessions that use it are gone."""
    _native.leave_ranks()
