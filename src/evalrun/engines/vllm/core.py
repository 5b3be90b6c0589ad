"""All that evalrun assumes of vLLM's Python interface. Runs in the host process.

Requests go straight to LLMEngine's core client. `LLMEngine.step` would build a RequestOutput for every sample and step,
fall behind a large batch, and hide from the scheduler how far the engine has run ahead.
"""

from collections.abc import Sequence
from typing import Any

from vllm import EngineArgs, LLMEngine, SamplingParams
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine import EngineCoreEventType

from evalrun.engines.capacity import usable_kv_tokens
from evalrun.engines.vllm.wire import Ready, Start, Steps, Submit


class Core:
    def __init__(self, start: Start) -> None:
        # Without statistics there is no count of preemptions.
        arguments = EngineArgs(**start.engine_args | {"disable_log_stats": False})
        # The usage context gives the defaults, such as max_num_seqs, that other tools get from vLLM's LLM class.
        self._engine = LLMEngine.from_engine_args(arguments, UsageContext.LLM_CLASS, enable_multiprocessing=True)
        self._client = self._engine.engine_core
        self._tasks = self._engine.get_supported_tasks()
        self._sampling = start.sampling
        self._prefix_caching = self._engine.vllm_config.cache_config.enable_prefix_caching
        self._lengths: dict[int, int] = {}
        self._continued: set[int] = set()

    def ready(self) -> Ready:
        config = self._engine.vllm_config
        cache, length = config.cache_config, config.model_config.max_model_len
        kv_tokens = usable_kv_tokens(cache.num_gpu_blocks, cache.block_size, cache.kv_cache_size_tokens, length)
        drafted_tokens = config.speculative_config.num_speculative_tokens if config.speculative_config else 0
        return Ready(kv_tokens, cache.block_size, config.scheduler_config.max_num_seqs, 1 + drafted_tokens)

    def submit(self, submission: Submit) -> None:
        params = SamplingParams(
            **self._sampling, max_tokens=submission.max_tokens, seed=submission.seed, detokenize=False
        )
        prompt = {"type": "token", "prompt_token_ids": submission.tokens}
        request = self._engine.input_processor.process_inputs(
            str(submission.ticket), prompt, params, supported_tasks=self._tasks
        )
        request.external_req_id = request.request_id
        self._lengths[submission.ticket] = len(submission.tokens)
        if submission.continued:
            self._continued.add(submission.ticket)
        self._client.add_request(request)

    def abort(self, tickets: Sequence[int]) -> None:
        self._client.abort_requests([str(ticket) for ticket in tickets])

    def next_steps(self) -> Steps:
        """Wait for a step, and add those that have queued up behind it."""
        steps = Steps(outputs=[], steps=0, preemptions=0, recomputed_tokens=0, cache_usage=None)
        self._add(self._client.get_output(), steps)
        for _ in range(self._client.outputs_queue.qsize()):
            self._add(self._client.get_output(), steps)
        self._engine.do_log_stats_with_interval()
        return steps

    def _add(self, step: Any, steps: Steps) -> None:
        steps.steps += bool(step.outputs)
        for output in step.outputs:
            ticket = int(output.request_id)
            if output.prefill_stats or output.events:
                steps.recomputed_tokens += self._recomputed_tokens(ticket, output)
            self._lengths[ticket] += len(output.new_token_ids)
            reason = None if output.finish_reason is None else str(output.finish_reason)
            steps.outputs.append((ticket, output.new_token_ids, reason))
        if (stats := step.scheduler_stats) is not None:
            steps.preemptions += stats.num_preempted_reqs
            steps.cache_usage = stats.kv_cache_usage
            lookups = stats.prefix_cache_stats
            # A sample's newest token has no KV yet, so computing it is no repeat.
            steps.recomputed_tokens += lookups.preempted_queries - lookups.preempted_hits - lookups.preempted_requests
            self._engine.logger_manager.record(scheduler_stats=stats, iteration_stats=None)

    def _recomputed_tokens(self, ticket: int, output: Any) -> int:
        once_computed, recomputed = self._lengths[ticket] - 1, 0
        if output.prefill_stats and ticket in self._continued:
            recomputed += max(0, once_computed - output.prefill_stats.num_cached_tokens)
        if not self._prefix_caching:
            # There are no look-ups to count, and a preemption loses everything.
            recomputed += once_computed * sum(e.type == EngineCoreEventType.PREEMPTED for e in output.events or ())
        return recomputed
