"""The failures that we know, by the words that vLLM, PyTorch, the hub and lighteval use for them."""

from dataclasses import dataclass
from typing import Literal

Recovery = Literal["never", "again", "more_headroom", "more_cache", "free_share"]
"""What a new start needs: nothing helps, the same plan, or a safer one."""


@dataclass(frozen=True)
class Rule:
    kind: str
    pattern: str
    cause: str
    fix: str
    recovery: Recovery = "never"


# These name a root cause wherever they appear. For one line, the first that matches wins.
CAUSES = (
    Rule(
        "cache_too_small",
        r"KV cache is needed, which is larger than the available KV cache memory"
        r"|is larger than the maximum number of tokens that can be stored in KV cache",
        "The KV cache cannot hold one sample of full length.",
        "Set max_model_len to the longest prompt plus the output, not the model's whole context. Then raise "
        "gpu_memory_utilization or add GPUs. A cold compile takes about 1 GiB, so a second start may pass.",
        "more_cache",
    ),
    Rule(
        "no_cache_memory",
        r"No available memory for the cache blocks",
        "The weights and the profiling peak leave no memory for a KV cache.",
        "Raise gpu_memory_utilization: lowering it makes this worse. Or lower max_num_seqs, split the model over more "
        "GPUs with tensor parallelism, or use a quantised model.",
        "more_cache",
    ),
    Rule(
        "gpu_taken",
        r"on startup is less than desired GPU memory utilization",
        "Another process holds part of the GPU, and gpu_memory_utilization is a share of its total memory.",
        "Look for another job or a leftover engine with nvidia-smi. Choose another GPU, or keep "
        "gpu_memory_utilization below free / total.",
        "free_share",
    ),
    Rule(
        "gpu_memory_changed",
        r"Error in memory profiling\. Initial free memory",
        "Another process freed GPU memory while vLLM was measuring it.",
        "Start again, best on a GPU of your own.",
        "again",
    ),
    Rule(
        "out_of_memory",
        r"(?:CUDA|HIP)(?: error:)? out of memory|OutOfMemoryError|CUBLAS_STATUS_ALLOC_FAILED|CUDA_ERROR_OUT_OF_MEMORY"
        r"|not enough GPU memory|Cuda failure.{0,8}out of memory",
        "The GPU ran out of memory beyond vLLM's budget, which CUDA graphs, the sampler and other processes can cause.",
        "Lower max_num_seqs or gpu_memory_utilization.",
        "more_headroom",
    ),
    Rule(
        "host_out_of_memory",
        r"DefaultCPUAllocator: (?:can't allocate|not enough) memory|oom[-_]kill|\bMemoryError\b|Cannot allocate memory",
        "The machine ran out of RAM.",
        "Ask for more (Slurm's --mem, or the container's limit), or stop other processes.",
    ),
    Rule(
        "context_too_long",
        r"is greater than the derived max_model_len",
        "max_model_len is beyond the model's own context.",
        "Lower max_model_len to the limit in config.json. VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 only skips the check: "
        "output past the limit is unreliable.",
    ),
    Rule(
        "parallel_layout",
        r"is not divisible by|must be divisible by tensor parallel size|not aligned with the quantized weight shape",
        "The tensor parallel size does not divide one of the model's dimensions.",
        "Choose a tensor_parallel_size that divides the heads and the vocabulary, and use other GPUs as replicas.",
    ),
    Rule(
        "too_few_gpus",
        r"DP adjusted local rank \d+ is out of bounds|is larger than the number of available GPUs|invalid device ordinal"
        r"|number of required GPUs exceeds",
        "The parallel layout takes more GPUs than are visible.",
        "Keep tensor x pipeline x data parallel size within the GPUs in CUDA_VISIBLE_DEVICES.",
    ),
    Rule(
        "no_gpu",
        r"No (?:CUDA|HIP) GPUs are available|Found no NVIDIA driver|driver on your system is too old"
        r"|driver version is insufficient|Failed to infer device type|no kernel image is available",
        "There is no GPU here that this build of PyTorch and vLLM can use.",
        "Check nvidia-smi and CUDA_VISIBLE_DEVICES, and that the driver is new enough for the wheel's CUDA.",
    ),
    Rule(
        "model_gated",
        r"40[13] Client Error|Client error '40[13] |GatedRepoError|trying to access a gated repo",
        "The hub refuses access to the model: it is gated or private.",
        "Accept its licence on the hub, and set HF_TOKEN to a token that has access.",
    ),
    Rule(
        "model_not_found",
        r"RepositoryNotFoundError|RevisionNotFoundError|Invalid repository ID or local directory|Cannot find any model "
        r"weights",
        "The model or its weights were not found.",
        "Check the id, the revision or the folder, which needs the weights as well as config.json.",
    ),
    Rule(
        "model_too_new",
        r"Transformers does not recognize this architecture|Model architectures .{0,200} are not supported",
        "The installed vLLM or transformers does not know this model's architecture.",
        "Upgrade vLLM and transformers to versions that are newer than the model.",
    ),
    Rule(
        "remote_code",
        r"contains custom code which must be executed",
        "The model needs code from its repository.",
        "Read that code, and if you trust it, set trust_remote_code=true.",
    ),
    Rule(
        "weights_damaged",
        r"SafetensorError|Error while deserializing header",
        "A weight file is damaged, incomplete or only a Git LFS pointer.",
        "Download the model again.",
    ),
    Rule(
        "disk_full",
        r"No space left on device|Disk quota exceeded",
        "A disk or /dev/shm is full.",
        "Free some space, move HF_HOME and VLLM_CACHE_ROOT, or give the container more shared memory.",
    ),
    Rule(
        "cuda_forked",
        r"Cannot re-initialize CUDA in forked subprocess",
        "CUDA was initialised in the parent process before vLLM forked its workers.",
        "Set VLLM_WORKER_MULTIPROC_METHOD=spawn, or run the engine in a process of its own.",
    ),
    Rule(
        "needs_float16",
        r"assert \w+\.dtype == torch\.float16|torch\.bfloat16 is not supported for quantization method",
        "The model ran in bfloat16, but its quantised (AWQ or GPTQ) kernels take only float16.",
        "Set dtype=float16 (--dtype float16), or upgrade vLLM.",
    ),
    Rule(
        "no_bfloat16",
        r"Bfloat16 is only supported on GPUs with compute capability",
        "This GPU has no bfloat16.",
        "Set dtype=float16, or use a newer card.",
    ),
    Rule(
        "vllm_bug",
        r"Inplace update to inference tensor outside InferenceMode",
        "A bug in this version of vLLM (seen in 0.7.1): its workers update an inference tensor in place.",
        "Upgrade vLLM. No setting is at fault.",
    ),
    Rule(
        "prompt_too_long",
        r"is longer than the maximum model length|This model's maximum context length is",
        "A prompt is too long for max_model_len, which must also leave room for an answer.",
        "Tokenise every prompt first, with its chat template, and set max_model_len to the longest plus the output.",
    ),
)

# Out of memory means something else in these places.
OUT_OF_MEMORY_IN = (
    Rule(
        "logprobs_out_of_memory",
        r"get_logprobs|compute_logprobs|prompt_logprobs_dict",
        "The GPU ran out of memory on prompt_logprobs, whose logits for every prompt token profiling does not reserve.",
        "Lower gpu_memory_utilization and max_num_batched_tokens.",
        "more_headroom",
    ),
    Rule(
        "weights_do_not_fit",
        r"Failed to load model - not enough GPU memory|in create_weights|in load_weights|in load_model",
        "The GPU ran out of memory while loading the weights.",
        "Split the model over more GPUs with tensor parallelism, use a quantised model, or free the GPU. "
        "gpu_memory_utilization has no effect on this.",
    ),
)

# These also follow from other failures, so they are the cause only if no other error comes before them.
SYMPTOMS = (
    Rule(
        "start_timed_out",
        r"Timed out waiting for engine core processes to start",
        "The start was slow but showed no error: loading and graph capture passed vLLM's time-out.",
        "Raise VLLM_ENGINE_READY_TIMEOUT_S, and the wait of whatever starts vLLM.",
        "again",
    ),
    Rule(
        "port_taken",
        r"[Aa]ddress already in use|EADDRINUSE",
        "A port that vLLM wanted was taken.",
        "Start again, or choose another port.",
        "again",
    ),
    Rule(
        "network",
        r"Connect(?:ion)?Error|ConnectTimeout|ReadTimeout|RemoteProtocolError|ChunkedEncodingError|IncompleteRead"
        r"|gaierror|Temporary failure in name resolution|Connection (?:reset|refused|timed out)|read operation timed out"
        r"|(?:429|50[0234]) (?:Client|Server) Error|(?:Client|Server) error '(?:429|50[0234]) |Stale file handle",
        "A download or a connection failed.",
        "Start again. On a node without a network, download the model first and set HF_HUB_OFFLINE=1.",
        "again",
    ),
    Rule(
        "gpu_communication",
        r"NCCL error|nccl\w+Error|DistBackendError|DistNetworkError|DistStoreError|device\(s\) is/are busy",
        "The GPUs could not be reached, or could not reach each other.",
        "Start again. If it repeats, NCCL_DEBUG=INFO says more; a container needs enough shared memory.",
        "again",
    ),
    Rule(
        "worker_hung",
        r"RPC call to \S+ timed out|Watchdog caught collective operation timeout",
        "A worker hung, and the engine gave up on it.",
        "Restart the engine and resume from the samples that were saved.",
        "again",
    ),
)

ENGINE_DIED = Rule(
    "engine_died",
    r"EngineDeadError|EngineCore encountered a fatal error|died unexpectedly",
    "The engine died, and the log does not say why: a worker hung or was killed, perhaps for lack of RAM.",
    "Restart the engine and resume from the samples that were saved.",
    "again",
)
START_FAILED = Rule(
    "start_failed",
    r"Engine core initialization failed|Engine process failed to start|WorkerProc (?:initialization failed|failed to)",
    "The engine failed to start, but this message is only a wrapper, and the root error before it is missing.",
    "Look further up in the full log. If nothing is there, the process was killed, perhaps for lack of RAM.",
)
GAVE_UP = Rule(
    "gave_up_waiting",
    r"(?i:(?:server|vllm) (?:failed to|did not|didn't) (?:start|become ready|come up))",
    "A wrapper script gave up waiting while the start was still healthy: vLLM itself logged no error.",
    "Give the wrapper a longer time-out. Loading and compiling take minutes, and 13 for DeepSeek-R1.",
    "again",
)

# The run goes on, but slower or with other scores than were meant.
HAZARDS = (
    Rule(
        "preemption",
        r"is preempted by PreemptionMode|Waiting: [1-9]\d* reqs.{0,80}GPU KV cache usage: (?:9[7-9]|100)\.|Preemptions: [1-9]",
        "The KV cache is full: more samples were admitted than it holds once they grow, so vLLM preempts and "
        "recomputes them.",
        "Give it more cache (gpu_memory_utilization, more GPUs), or bound the samples in flight by their expected "
        "length, as evalrun does.",
    ),
    Rule(
        "output_cut",
        r"Truncating context to 0 tokens",
        "max_new_tokens equals the model length. Despite lighteval's words the prompt is kept, and the output is cut.",
        "Make max_model_len at least the longest prompt plus max_new_tokens.",
    ),
    Rule(
        "prompt_cut",
        r"Truncating context to [1-9]\d* tokens",
        "lighteval cut prompts to make room for max_new_tokens, which changes the score.",
        "Make max_model_len at least the longest prompt plus max_new_tokens.",
    ),
    Rule(
        "misleading_estimate",
        r"Processed prompts: +0%.{0,400}<\d{3,}:\d\d:\d\d",
        "The progress bar's time is no real estimate: it ticks once a problem against a total in samples, and "
        "ignores the work in flight.",
        "Go by tokens a second, or by `evalrun plan`.",
    ),
    Rule(
        "sampling_overridden",
        r"sampling parameters have been overridden by the model's",
        "The server takes any sampling setting that a request leaves out from the model's generation_config.json.",
        "Pass --generation-config vllm, or send every sampling field.",
    ),
)
