"""A plan, for people."""

from rich.console import RenderableType
from rich.pretty import Pretty

from evalrun.planning.plan import Plan


def render_plan(plan: Plan) -> RenderableType:
    return Pretty(plan.to_json())
