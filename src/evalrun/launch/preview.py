"""The plan alone: of a run on this node, or of an array where `slurm.shards` asks for one."""

from dataclasses import replace

from evalrun.config.settings import Settings
from evalrun.launch.slurm import sizing
from evalrun.planning.plan import Plan
from evalrun.runner.preparing.history import kept_samples
from evalrun.runner.preparing.identity import find_earlier
from evalrun.runner.preparing.preflight import plan_only


def preview(settings: Settings) -> Plan:
    shards = settings.slurm.shards
    if shards == "auto" or shards == 1 or settings.engine.name == "server":
        return plan_only(settings)
    earlier = find_earlier(settings)
    kept = kept_samples(earlier.latest_start() if earlier else None, settings)
    plan = sizing.fit_samples(plan_only(sizing.one_shard(settings)), settings, kept)
    whole, note = sizing.whole_array(plan, settings, shards), f"This is for `evalrun submit` with {shards} shards"
    if (waves := sizing.waves_of(settings, shards)) > 1:
        note += f". The time is that of one, and under slurm.throttle they take {waves} turns"
    return replace(whole, warnings=(f"{note}.", *whole.warnings))
