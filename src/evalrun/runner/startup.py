"""Starting an engine."""

from collections.abc import Callable

from evalrun.engines.protocol import Engine
from evalrun.planning.plan import Plan


def start_engine(plan: Plan, start: Callable[[Plan], Engine], notify: Callable[[str], None]) -> tuple[Engine, Plan]:
    return start(plan), plan
