"""The predefined teams, and splitting one."""

from dataclasses import dataclass
from typing import Final

from . import _native
from ._native import Team


class Teams:
    TEAM_WORLD: Final = _native.WORLD
    #: The PEs of this node, whose copies of an array get_peer_array gives.
    TEAM_SHARED: Final = _native.SHARED
    TEAM_NODE: Final = _native.SHARED


@dataclass
class TeamConfig:
    """nvshmem4py's splits take one. A team has no contexts in Python, so it changes nothing."""

    version: int = 0
    num_contexts: int = 0


def team_split_strided(
    parent_team: Team,
    start: int,
    stride: int,
    size: int,
    config: TeamConfig | None = None,
    config_mask: int = 0,
    new_team_name: str | None = None,
) -> Team | None:
    """The team of `size` members of the parent, from `start` on. The others get None."""
    return _native.split_strided(parent_team, start, stride, size)


def team_split_2d(
    parent_team: Team,
    xrange: int,
    xaxis_config: TeamConfig | None = None,
    xaxis_mask: int = 0,
    yaxis_config: TeamConfig | None = None,
    yaxis_mask: int = 0,
    new_team_name: str | None = None,
) -> tuple[Team, Team]:
    """This PE's row and its column, with the parent's members in rows of `xrange`."""
    return _native.split_2d(parent_team, xrange)
