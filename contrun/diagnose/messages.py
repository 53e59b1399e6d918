"""What frameworks, drivers and shells print when they fail, as regular expressions for the rules.

Each is matched line by line against the job's final error, never against its whole log.
"""


def _any(*patterns: str) -> str:
    return "|".join(patterns)


# Exceptions that only report another process's death. The cause is above them, or nowhere in the log.
ECHO = _any(
    r"ChildFailedError|ProcessExitedException|ProcessRaisedException|SignalException|CalledProcessError",
    r"BrokenProcessPool|TerminatedWorkerError|DataLoader worker \(pid|Pin memory thread exited",
    r"ncclRemoteError|remote process exited|communicator was aborted|collective operation timeout",
    r"Connection (?:closed|reset) by peer|Broken pipe|^_?[qQ]ueue\.Empty|^KeyboardInterrupt",
    r"^Exception: (?:Command exited with status|There was (?:an )?error)",  # Kaldi's train.py
)

# What a job prints as it gets over an error, and once it has done its work in spite of one.
HANDLED = r"(?i)\b(?:falling back|going on|(?:continuing|proceeding) with(?:out)?|skipping|halving)\b"
SUCCEEDED = r"(?i)\btraining (?:is )?completed?\b(?!.*(?:code|status))|(?:completed|finished) successfully"

SHM = _any(
    r"bus error encountered in worker",
    r"(?:insufficient|out of) shared memory(?! \(smem)",
    r"unable to (?:write to file|resize file|mmap \d+ bytes from file) </torch_.*No space",
    r"unable to write to file </torch_",
    r"unable to allocate shared memory",
    r"Error while creating shared memory segment",
    r"/dev/shm.*No space left|No space left.*(?:/dev/shm|'/psm_)",
)
SHM_CODE = r"multiprocessing/(?:shared_memory|heap|synchronize)\.py|torch/.* in _share_(?:fd|filename)"
BUS_ERROR = r"\bBus error\b|\bSIGBUS\b"
NO_SPACE = r"No space left on device|\bENOSPC\b|database or disk is full"
QUOTA = r"Disk quota exceeded|File too large|File size limit exceeded"
WRITE_FAILED = _any(
    r"PytorchStreamWriter failed writing file",
    r"inline_container\.cc.*unexpected pos",
    r"\d+ requested and \d+ written",  # NumPy
    r"ERROR \(.*(?:Write failed|Error closing output|Failed to write)",  # Kaldi
)

GPU_OOM = _any(
    r"CUDA out of memory|CUDA error: '?out of memory|cuda runtime error \(2\)",
    r"CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|Cuda failure(?: 2)? 'out of memory'",
    r"(?:CUBLAS|CUDNN|CUSOLVER|CUSPARSE)_STATUS_ALLOC_FAILED",
    r"OOM when allocating tensor|Dst tensor is not initialized",  # TensorFlow
    r"(?:RESOURCE_EXHAUSTED|Resource exhausted): (?:Out of memory|Failed to allocate)",  # JAX
    r"ResourceExhaustedError.*failed to allocate memory",
    r"cupy\S*OutOfMemoryError",
    r"Failed to allocate a memory region of|Cannot allocate the requested memory",  # Kaldi
)
ON_CPU = _any(
    r"OOM when allocating tensor.* by allocator (?:mkl)?cpu",
    r"RESOURCE_EXHAUSTED: Out of memory allocating \d+ bytes",  # JAX words it otherwise for a GPU
    r"OOM when allocating tensor.*\n\s*\[\[Node: .*_device=\"[^\"]*(?:CPU|cpu):0\"",  # TensorFlow 1.4
)
GPU_STARVED = _any(
    r"Failed to get convolution algorithm|Blas \w+ launch failed",
    r"DNN library (?:initialization failed|is not found)",
    r"(?:CUBLAS|CUDNN)_STATUS_(?:NOT_INITIALIZED|INTERNAL_ERROR)",
    r"Unable to find a valid cuDNN algorithm",
)
GPU_STARVED_HINT = _any(
    GPU_OOM, r"(?i:not|failed to) create cu(?:dnn|blas) handle|cublasCreate|ran out of memory"
)
HOST_OOM = _any(
    r"^(?:[\w.]+\.)?_?(?:Array)?MemoryError\b",
    r"std::bad_alloc|DefaultCPUAllocator: (?:can't allocate|not enough) memory|Cannot allocate memory",
    r"ray\.exceptions\.OutOfMemoryError",
    ON_CPU,
)
WORKER_KILLED = r"is killed by signal: Killed|terminated with signal SIGKILL|Signal 9 \(SIGKILL\) received"

GPU_BROKEN = _any(
    r"GPU is lost|fallen off the bus|Unable to determine the device handle for GPU",
    r"uncorrectable (?:ECC|NVLink) error|CUDA_ERROR_(?:ECC|NVLINK)_UNCORRECTABLE|cudaErrorECCUncorrectable",
    r"GPU requires reset",
)
GPU_DETACHED = r"Failed to initialize NVML: Unknown Error|CUDA unknown error|cuInit\b.*CUDA_ERROR_UNKNOWN"
DRIVER_MISMATCH = _any(
    r"[Dd]river/library version mismatch|CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
    r"unsupported display driver / cuda driver combination",
)
DRIVER_TOO_OLD = _any(
    r"CUDA driver version is insufficient|NVIDIA driver on your system is too old",
    r"forward compatibility was attempted on non supported HW",
    r"PTX was compiled with an unsupported toolchain|CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
)
WRONG_ARCHITECTURE = _any(
    r"no kernel image is available|invalid device function|CUDA_ERROR_NO_BINARY_FOR_GPU",
    r"(?:CUBLAS|CUDNN)_STATUS_ARCH_MISMATCH|Unsupported gpu architecture|'sm_\d+\w?' is not defined",
    r"Blas xGEMM\w* launch failed",  # CUDA 9 and 10 on later cards
)
NO_GPU = _any(
    r"No CUDA GPUs are available|no CUDA-capable device is detected|CUDA_ERROR_NO_DEVICE",
    r"Found no NVIDIA driver on your system|libcuda\.so\.1: cannot open shared object",
    r"deserialize object on a CUDA device but torch\.cuda\.is_available\(\) is False",
    r"No visible GPU devices|Unknown backend:? '?(?:gpu|cuda)",  # JAX
    r"No CUDA GPU detected",  # Kaldi
)
BAD_ORDINAL = _any(
    r"invalid device ordinal|CUDA_ERROR_INVALID_DEVICE\b|Duplicate GPU detected",
    r"explicitly assigned to \S*GPU:\d+ but available devices are",
)
GPU_BUSY = _any(
    r"CUDA-capable device\S* (?:is/)?are busy or unavailable|CUDA_ERROR_DEVICE_UNAVAILABLE",
    r"no more unused GPUs",  # Kaldi
)
KERNEL_ASSERT = r"device-side assert triggered|CUDA_ERROR_ASSERT"
KERNEL_CRASH = _any(
    r"illegal memory access|misaligned address|unspecified launch failure",
    r"CUDA_ERROR_(?:ILLEGAL_ADDRESS|LAUNCH_FAILED)",
)

CHECKPOINT_MISMATCH = _any(
    r"Error\(s\) in loading state_dict|loaded state dict (?:contains a parameter group|has a different)",
    r"A total of \d+ objects could not be loaded|Layer count mismatch when loading weights",  # Keras
    r"Key \S+ not found in checkpoint|Assign requires shapes of both tensors to match",
)
WEIGHTS_ONLY = r"WeightsUnpickler error: Unsupported (?:global|class)"
CHECKPOINT_MISSING = _any(
    r"Unsuccessful TensorSliceReader constructor",
    r"passed save_path is not a valid checkpoint|Can't find a valid checkpoint at",
)
CHECKPOINT_TORN = _any(
    r"PytorchStreamReader failed|failed finding central directory|unexpected EOF, expected \d+ more bytes",
    r"storage has wrong (?:byte )?size|Invalid magic number; corrupt file",
    r"Error while deserializing header|SafetensorError.*(?:incomplete|[Hh]eader)",
    r"Unable to open table file|not an sstable|Checksum does not match: stored|too short to be an sstable",
    r"ensure the file is an accessible `\.keras` zip file",
)
# The files in which libraries read checkpoints, as frames of a traceback show them.
CHECKPOINT_LOADER = _any(
    r"/torch/(?:serialization\.py|distributed/checkpoint/)|/safetensors/|/accelerate/checkpointing\.py",
    r"/tensorflow\w*/python/(?:training/(?:saver|checkpoint_\w+|py_checkpoint_reader)\.py|checkpoint/)",
    r"/keras/(?:\w+/)*saving[/.]|/orbax/checkpoint/|/flax/(?:serialization|training/checkpoints)\.py",
    r"/transformers/trainer\w*\.py:\d+ in (?:load_from_json|_load_\w+)$|/checkpoint_connector\.py",
)
# These mean a bad checkpoint only inside such a loader: data files give them too.
UNREADABLE = _any(
    r"Unsupported operand \d+|\AOSError: \[Errno 22\] Invalid argument$",  # torch.load
    r"UnpicklingError(?!: Weights only load failed)|^EOFError(?:: Ran out of input|: No data left in file)?$",
    r"BadZip[Ff]ile|JSONDecodeError|No JSON object could be decoded|Failed to interpret file .* as a pickle",
    r"file signature not found|bad object header|DataLossError|Read (?:fewer|less) bytes than requested",
    r"Unable to (?:synchronously )?open file \(truncated file",  # HDF5
    r"Unpack failed: incomplete input|Failed to read all data for array",
)
NAN = _any(
    r"NanLossDuringTrainingError|Model diverged with loss = NaN|Tensor had (?:NaN|Inf)",
    r"Nan in summary histogram|Detected Infinity or NaN in output",
    r"returned nan values in its|invalid value \(nan\) encountered|Minimum loss scale reached",
    r"loss scale already at minimum",
    r"(?i:\bloss (?:is|became|was|went) (?:nan|not finite|infinite))",
    r"(?i:\b(?:nan|non-finite) (?:detected )?(?:in )?(?:the )?loss\b(?![ :=]+[-\dn]))",
)
NAN_STOP = r"Invalid loss, terminating training"  # Keras, which then exits with 0

DEBUGGER = r"BdbQuit|^\(Pdb\+*\)|^ipdb>"
WANDB_LOGIN = r"Create a W&B account|api_key not configured|No API key configured|wandb: Paste an API key"
PROMPT = _any(
    r"^EOFError: EOF when reading a line",
    r"could not read (?:Username|Password) for|a terminal is required to read the password",
    r"Do you want to continue\? \[Y/n\] Abort",
)
QUESTION = r"(?i)(?:[\[(]y(?:es)?/no?[\])]\W*|password\b.*:|press (?:enter|any key).*)$"

MISSING_MODULE = r"\A(?:ModuleNotFoundError|ImportError)\b|python[\d.]*: No module named"
MISSING_LIBRARY = _any(
    r"cannot open shared object file|undefined symbol: ",
    r"version `(?:GLIBC|CXXABI)\w*_[\d.]+' not found",
)
BAD_CODE = _any(
    r"\A(?:SyntaxError|IndentationError|TabError|NameError)\b",
    r"\AAttributeError: (?:module '[\w.]+'|'module' object) has no attribute",
    r"\ATypeError: .*(?:unexpected keyword argument|required positional argument)",
    r"sh: .*(?:[Ss]yntax error|unexpected EOF while looking|unbound variable|parameter not set)",
)
BAD_FLAGS = _any(
    r": error: (?:unrecognized arguments|the following arguments|argument |no such option|too few arg)",
    r"^Error: (?:No such (?:option|command)|Missing (?:option|argument)|Invalid value for|Got unexpected)",
    r"Flags parsing error|Unknown command line flag|Could not override '|Could not consume arg",
    r"arguments are not used by the HfArgumentParser",
    r": (?:invalid|unrecognized|illegal) option\b|ERROR \(.*Invalid option|must be of the form --name value",
)
NOT_FOUND = _any(
    r": (?:command )?not found$|bad interpreter|[Ee]xec format error",
    r"python[\d.]*: can't open file|sh: (?:\d+: )?(?:can't|cannot) open",
    r"^(?:\S*/)?(?:ba)?sh: \S+: No such file or directory",
)
ASCII = r"'ascii' codec can't (?:en|de)code"
NUMBER_AS_TEXT = r"not supported between instances of (?:'float' and 'str'|'str' and 'float')"
PERMISSION = r"Permission denied|Read-only file system|No such file or directory: '/\.\w+"
MISSING_FILE = r"\A(?:FileNotFoundError|(?:IO|OS)Error: \[Errno 2\])"

COLLECTIVE_TIMEOUT = _any(
    r"Watchdog caught collective operation timeout|Timed out initializing process group",
    r"Timed out after \d+ seconds waiting for clients|Timed out waiting \d+ms for (?:recv|send)",
)
COLLECTIVE_MISMATCH = r"op\.preamble\.length <= op\.nbytes|Detected mismatch between collectives on ranks"
RENDEZVOUS = r"Waiting in store based barrier|still waiting for response from worker"
PORT_TAKEN = r"[Aa]ddress already in use|EADDRINUSE"
NCCL = r"NCCL error|nccl(?:System|Internal|UnhandledCuda|InvalidUsage)Error|NCCL operation .* failed"
NETWORK = _any(
    r"Temporary failure in name resolution|Name or service not known|Network is unreachable",
    r"Could not resolve host|Max retries exceeded with url|We couldn't connect to|urlopen error",
    r"Connection (?:refused|timed out)|Read timed out",
    r"\b(?:429 Client|50[234] Server) Error|HTTP Error (?:429|50[234])",
)
STORAGE = r"Stale (?:NFS )?file handle|Input/output error|Transport endpoint is not connected"
OPEN_FILES = r"Too many open files|received 0 items of ancdata"
PIDS = _any(
    r"can't start new thread|pthread_create\S* failed|Thread creation failed",
    r"fork: (?:retry: )?Resource temporarily unavailable|[Cc]an(?:'t|not) fork",
)
LAST_WORDS = _any(
    r"^(?:ERROR|ASSERTION_FAILED) \(",  # Kaldi
    r"^F\d{4} |: F [\w/.-]+:\d+\]|^\s+what\(\):  (?!kaldi::|$)",
)
NATIVE = _any(LAST_WORDS, r"^Fatal Python error|Segmentation fault|\bSIGSEGV\b")

FINISHED = _any(
    r"(?i:^[^a-z\n]*(?:info\W+)?(?:all )?(?:done|finished|completed?)\W*$)",
    r"(?i:\b(?:training|run|job|experiment) (?:is |has )?(?:done|finished|completed?|ended)\b)",
    r"(?i:\b(?:done|finished|completed) training\b)",
    r"(?i:\bstopp(?:ed|ing) early|\bearly stop(?:ping)?\b(?!.*(?:counter|patience)))",
)
WAITING_AT_EXIT = r"Waiting for W&B process to finish(?!.*failed)"
POOL_RESULT = r"/multiprocessing/pool\.py:\d+ in (?:get|next|join)$"
WAITS_FOR_WORKERS = r"/multiprocessing/|/concurrent/futures/|/dataloader\.py|/joblib/|/subprocess\.py"
