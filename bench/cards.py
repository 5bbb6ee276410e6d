"""The peers' recorded times on each card. A time from one card is never set beside another's."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

CARDS = ("H100", "H200")


def card_of(device: str | None) -> str | None:
    """The card in a device's name, if the peers were timed on one."""
    return next((card for card in CARDS if card in (device or "").split()), None)


def peers_on(device: str | None) -> dict[str, dict[str, Any]]:
    """For each workload its group, each peer's microseconds, the best of those, and perhaps a target."""
    card = card_of(device)
    return dict(json.loads((Path(__file__).parent / f"{card.lower()}.json").read_text())) if card else {}
