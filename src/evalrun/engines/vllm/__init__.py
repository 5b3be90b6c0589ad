"""vLLM, in its normal multi-process mode, under a host process of ours.

The host keeps vLLM's imports, environment, log and crashes out of the process that holds the answers. A restart is
then a new process, and stopping the engine is ending one process group.
"""
