"""The native part of pylaunch. Names that ``pylaunch`` does not export are private."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from types import EllipsisType
from typing import (
    Any,
    ClassVar,
    Final,
    Literal,
    NoReturn,
    Protocol,
    Self,
    SupportsIndex,
    TypeAlias,
    final,
)

import numpy as np
from _typeshed import ReadableBuffer, structseq
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from pylaunch._interop._sharing import SharedHandle
from pylaunch._limits import Limits
from pylaunch._module import Module
from pylaunch._params._step import Step
from pylaunch.blaslt._layout import Matrix, Operand

class _SupportsCudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...

class _TorchDevice(Protocol):
    @property
    def type(self) -> str: ...

class _TorchStream(Protocol):
    stream_id: int

class _ForeignEvent(Protocol):
    def synchronize(self) -> None: ...

_DeviceLike: TypeAlias = Device | str | int | _TorchDevice | None
_StreamLike: TypeAlias = Stream | int | _SupportsCudaStream | _TorchStream
_Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
_Index: TypeAlias = SupportsIndex | slice | EllipsisType | None

# Devices, streams and events

@final
class Device:
    """A GPU (``"cuda:0"`` or ``0``), the CPU (``"host"``) or a simulated GPU (``"sim"``).

    ``with device:`` makes it current on this thread.
    """

    def __new__(cls, which: _DeviceLike = None) -> Self: ...
    @property
    def kind(self) -> Literal["cuda", "host", "sim"]: ...
    @property
    def index(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def compute_capability(self) -> tuple[int, int]:
        """``(0, 0)`` on the host."""
    @property
    def properties(self) -> Mapping[str, int]:
        """The driver's attributes by their lower-case names, such as ``multiprocessor_count``."""
    @property
    def default_stream(self) -> Stream:
        """CUDA's legacy stream, on a GPU."""
    pool: MemoryPool
    """Where buffers come from without ``pool=``."""
    def synchronize(self) -> None:
        """Wait for all work on the device."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *args: object) -> None: ...
    def _quota(self, which: int, size: int = -1, /) -> int: ...
    @property
    def limits(self) -> Limits:
        """`stack_size`, `malloc_heap_size` and `printf_fifo_size`, in bytes. They can be set."""
    @property
    def _limits(self) -> tuple[tuple[int, int, int], tuple[int, int, int], int, int, int]: ...
    @property
    def _instantiating_ns(self) -> int: ...
    def _attribute(self, number: int, /) -> int: ...

def follow_torch_device(enabled: bool = True) -> None: ...
def devices() -> list[Device]:
    """Return every GPU, and then the host device."""

@final
class Stream:
    """An ordered, asynchronous queue of work on one device. A lower priority runs first.

    ``with stream:`` makes it, and its device, current in this task. ``await stream`` waits for its work.
    """

    def __new__(cls, device: _DeviceLike = None, *, priority: int = 0) -> Self: ...
    @classmethod
    def wrap(cls, x: _StreamLike, device: _DeviceLike = None, *, own: bool = False) -> Stream:
        """Wrap a raw handle or a ``__cuda_stream__`` object. With ``own``, pylaunch destroys the handle."""
    @property
    def handle(self) -> int:
        """The raw handle; 0 for the default stream."""
    @property
    def device(self) -> Device: ...
    def synchronize(self) -> None:
        """Wait for the work queued so far."""
    def query(self) -> bool:
        """Return whether all queued work is done."""
    def record(self, timing: bool = False) -> Event:
        """Return an event after the work queued so far."""
    def wait(self, event_or_stream: Event | _ForeignEvent | _StreamLike) -> None:
        """Make later work wait, on the device, for an event or for what a stream has queued."""
    def write(self, buffer: DeviceBuffer, source: object, *, offset: int = 0, blocking: bool = True) -> None:
        """Copy host data into the buffer, from ``offset`` bytes on, in C order and without casting."""
    def read(self, buffer: DeviceBuffer, out: object, *, offset: int = 0, blocking: bool = True) -> None:
        """Fill ``out`` from the buffer, from ``offset`` bytes on, in C order and without casting."""
    def copy(self, dst: DeviceBuffer, src: DeviceBuffer) -> None:
        """Copy between buffers of equal size, which may be on different devices."""
    def fill(self, buffer: DeviceBuffer, value: object) -> None:
        """Set every element."""
    def enqueue(
        self,
        kernel: Kernel,
        grid: _Shape,
        block: _Shape,
        params: ReadableBuffer,
        *,
        shared: int = 0,
        keep: Iterable[object] = (),
    ) -> None:
        """Launch with bytes packed at the offsets of ``kernel.params``. ``keep`` has the arrays in them."""
    def batch(self, exclusive: bool = False) -> Batch:
        """Return a block in which the stream is current and launches are submitted in groups.

        Launches on memory that another library can reach are held back only with ``exclusive``, which is a
        promise to flush before that library uses it.
        """
    def capture(self, *, schedule: bool = False) -> Graph:
        """Return a block in which the stream is current and its work is recorded for replay."""
    def repeat_while(self, flag: Any) -> AbstractContextManager[None]:
        """A block whose work the device repeats while `flag` is not 0."""
    def close(self) -> None:
        """Let go of the stream. Queued work still runs, and a device's default stream stays open."""
    def __cuda_stream__(self) -> tuple[int, int]: ...
    def __await__(self) -> Generator[Any]: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *args: object) -> None: ...
    @property
    def _capturing(self) -> bool: ...

def current_stream(device: _DeviceLike = None) -> Stream:
    """Return the innermost ``with stream:``, else PyTorch's current stream, else the default one."""

@final
class Event:
    """A point in a stream, from ``stream.record()``."""

    def synchronize(self) -> None:
        """Wait for the work before it."""
    def query(self) -> bool:
        """Return whether the work before it is done."""
    def elapsed_ms(self, end: Event) -> float:
        """Wait for both events, which need ``timing=True``, and return the time between them."""
    def __await__(self) -> Generator[Any]: ...

@final
class Batch:
    """What ``stream.batch()`` gives."""

    @property
    def deferred(self) -> int:
        """How many launches were held back."""
    @property
    def immediate(self) -> int:
        """How many launches were submitted at once."""
    def flush(self) -> None:
        """Submit the launches that are held back."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *args: object) -> None: ...

@final
class Graph:
    """What ``stream.capture()`` gives. It keeps alive all that its work uses."""

    def launch(self, stream: _StreamLike | None = None) -> None:
        """Replay the captured work."""
    def to_dot(self) -> str:
        """Its nodes and edges, in Graphviz's language."""
    def _write_dot(self, path: bytes, /) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *args: object) -> None: ...

# Memory

@final
class DeviceBuffer:
    """Memory on a device. Made this way, it is raw bytes, which any pointer parameter takes."""

    __dlpack_c_exchange_api__: ClassVar[object]
    def __new__(
        cls,
        nbytes: int,
        *,
        device: _DeviceLike = None,
        stream: _StreamLike | None = None,
        pool: MemoryPool | None = None,
    ) -> Self: ...
    @property
    def ptr(self) -> int:
        """The address of the first element."""
    @property
    def nbytes(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int:
        """The number of elements."""
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def device(self) -> Device: ...
    def numpy(self) -> NDArray[Any]:
        """Wait for all uses, and copy into a new NumPy array."""
    def item(self) -> Any:
        """Wait for all uses, and give the one element as a Python number."""
    def view(self, dtype: Any) -> DeviceBuffer:
        """Return the same bytes as another element type."""
    def reshape(self, shape: _Shape, *more: SupportsIndex) -> DeviceBuffer:
        """Return the same elements, which must be C-contiguous, in another shape."""
    def close(self) -> None:
        """Let go of the memory. Queued work, views and exports keep it for as long as they need."""
    def share(self) -> SharedHandle:
        """Wait for all uses, and return a handle for ``open_shared`` in another process."""
    def record_stream(self, stream: _StreamLike) -> None:
        """Keep the memory for whatever another library has queued on that stream when the buffer goes."""
    def data_ptr(self) -> int:
        """Return ``ptr``, as Triton asks for it."""
    def __getitem__(self, key: _Index | tuple[_Index, ...], /) -> DeviceBuffer: ...
    def __len__(self) -> int: ...
    def __bool__(self) -> bool: ...
    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        """Refuses, since NumPy would copy silently: call ``numpy()``."""
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...
    @property
    def _address(self) -> int: ...
    @property
    def _raw(self) -> bool: ...
    @property
    def _contiguous(self) -> bool: ...
    @property
    def _readonly(self) -> bool: ...
    @property
    def _references(self) -> int: ...

def empty(
    shape: _Shape,
    dtype: Any = "float32",
    *,
    device: _DeviceLike = None,
    stream: _StreamLike | None = None,
    pool: MemoryPool | None = None,
) -> DeviceBuffer:
    """Return a typed buffer that is not initialised."""

def zeros(
    shape: _Shape,
    dtype: Any = "float32",
    *,
    device: _DeviceLike = None,
    stream: _StreamLike | None = None,
    pool: MemoryPool | None = None,
) -> DeviceBuffer:
    """Return a typed buffer of zeros."""

def to_device(
    array_or_list: object,
    dtype: Any = None,
    *,
    device: _DeviceLike = None,
    stream: _StreamLike | None = None,
    pool: MemoryPool | None = None,
) -> DeviceBuffer:
    """Return a buffer with a copy of the data. A list becomes float32, or int32 if it is all integers."""

def asbuffer(x: object) -> DeviceBuffer:
    """Return a buffer over another library's array, which it keeps alive, with no copy."""

def pinned_empty(shape: _Shape, dtype: Any = "float32") -> NDArray[Any]:
    """Return a NumPy array in page-locked memory, which kernels on the current device can reach."""

def align_size(nbytes: int, alignment: int = 256) -> int:
    """Round up to a multiple of ``alignment``."""

@final
class Allocation(structseq[int], tuple[int, int]):
    """A live allocation of a pool."""

    __match_args__: Final = ("ptr", "nbytes")
    @property
    def ptr(self) -> int: ...
    @property
    def nbytes(self) -> int: ...

@final
class MemoryPool:
    """Stream-ordered device memory, of which at most ``max_size`` bytes are allocated at once."""

    def __new__(
        cls, initial_size: int = 0, max_size: int | None = None, *, device: _DeviceLike = None
    ) -> Self: ...
    @property
    def allocated_bytes(self) -> int:
        """In live allocations, each rounded up to 256."""
    @property
    def peak_bytes(self) -> int:
        """The most that was allocated at once."""
    @property
    def reserved_bytes(self) -> int:
        """What the pool has taken from the device."""
    @property
    def device(self) -> Device: ...
    def outstanding(self) -> list[Allocation]:
        """Return the live allocations, oldest first."""
    def trim(self) -> None:
        """Give back the memory that nothing uses."""
    def torch_allocator(self) -> Any:
        """Return an allocator for ``torch.cuda.memory.change_current_allocator``."""
    def cupy_allocator(self) -> Callable[[int], Any]:
        """Return an allocator for ``cupy.cuda.set_allocator``."""

# Kernels

@final
class Kernel:
    """A loaded kernel, from ``module.kernel()``."""

    @classmethod
    def from_address(cls, address: int, signature: str | Sequence[Any]) -> Kernel:
        """Make a kernel of a host block function that a JIT left in memory, and keeps there."""
    @property
    def name(self) -> str: ...
    @property
    def params(self) -> tuple[Any, ...]:
        """Named tuples of each parameter's type name or ``None``, offset and size."""
    @property
    def registers(self) -> int: ...
    @property
    def shared_bytes(self) -> int:
        """Static shared memory."""
    @property
    def local_bytes(self) -> int: ...
    @property
    def max_threads(self) -> int: ...
    def occupancy(self, block: _Shape, shared: int = 0) -> int:
        """Return how many such blocks one multiprocessor runs at once."""
    def suggest_block(self) -> int:
        """Return the block size with the highest occupancy."""
    def configure(
        self,
        *,
        grid: _Shape | None = None,
        block: _Shape | None = None,
        shared: int = 0,
        cluster: _Shape | None = None,
        cooperative: bool = False,
        pdl: bool = False,
        stream: _StreamLike | None = None,
    ) -> Launch:
        """Return a launch with these keywords, any of which may wait for the call."""
    def __call__(self, *args: object, **options: Any) -> None:
        """Launch, with the keywords of ``configure``."""
    @property
    def _device(self) -> Device: ...
    @property
    def _module(self) -> Any: ...
    @property
    def _recipe(self) -> Callable[[Module], Kernel] | None: ...
    @property
    def _handle(self) -> int: ...

@final
class Launch:
    """A kernel with its configuration, from ``kernel.configure()``."""

    @property
    def blocks(self) -> int: ...
    @property
    def threads(self) -> int: ...
    @property
    def threads_per_block(self) -> int: ...
    @property
    def warps_per_block(self) -> int: ...
    def per_thread(self, name: str, dtype: Any, *, shaped: bool = False) -> NDArray[Any]:
        """Read a module variable with one value for each thread; shaped, as (block, warp, lane)."""
    def __call__(self, *args: object, **overrides: Any) -> None:
        """Launch. The keywords of ``configure`` override its own."""
    @property
    def _kernel(self) -> Kernel: ...
    @property
    def _options(self) -> dict[str, Any]: ...
    @property
    def _stream(self) -> Stream | None: ...
    @property
    def _shared(self) -> int: ...

@final
class Dispatcher:
    """The native front of a JIT compiler: from a call's arguments to the Launch specialised for them.

    `function` gives the parameters and their defaults, and is never called. ``compile(device, arguments,
    **options)`` is called once for each key, with an `ArgumentTraits` for each parameter by name. Its Launch
    takes the arguments that are not constants, with tuples flattened.
    """

    def __new__(
        cls,
        function: Callable[..., object],
        compile: Callable[..., Launch],
        *,
        constants: Iterable[str] = (),
        do_not_specialize: Iterable[str] = (),
        do_not_specialize_on_alignment: Iterable[str] = (),
        specialize_on: Iterable[str] = (),
        expand_arrays: Iterable[str] = "pointer",
        launch_keywords: Iterable[str] = (),
    ) -> Self: ...
    def warmup(self, /, *args: object, **keywords: Any) -> Any:
        """Return the entry for such a call, compiled if need be, and launch nothing."""
    def entries(self) -> list[Any]:
        """Return named tuples of ``device``, ``arguments``, ``options`` and ``launch``, oldest first."""
    def evict(self, /, *entries: Any) -> None:
        """Forget these entries, so that a call compiles them again."""
    def __call__(self, *args: object, **keywords: Any) -> None:
        """Launch. Besides the parameters it takes ``grid``, ``stream`` and the compiler's options."""
    def __getitem__(self, grid: _Shape | Callable[[dict[str, Any]], _Shape], /) -> Callable[..., None]:
        """The same call with its grid: a size, up to three, or a function of the arguments by name."""

# TMA descriptors

@final
class TensorMap:
    """An immutable TMA descriptor that keeps its array alive. Dimensions are in NumPy's order."""

    def __new__(
        cls,
        array: object,
        box: _Shape,
        *,
        swizzle: int | str | None = None,
        interleave: int | None = None,
        l2_promotion: int | None = 128,
        oob_fill: Literal["zero", "nan"] = "zero",
        element_strides: _Shape | None = None,
        dtype: Any = None,
    ) -> Self: ...
    @classmethod
    def im2col(
        cls,
        array: object,
        lower: _Shape,
        upper: _Shape,
        channels: int,
        pixels: int,
        *,
        swizzle: int | str | None = None,
        interleave: int | None = None,
        l2_promotion: int | None = 128,
        oob_fill: Literal["zero", "nan"] = "zero",
        element_strides: _Shape | None = None,
        dtype: Any = None,
    ) -> Self:
        """A descriptor that loads `pixels` by `channels` elements of a channels-last array."""
    def __bytes__(self) -> bytes:
        """The 128 encoded bytes."""
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class Arg:
    """Stands for one of a launch's arguments in a TensorMapSpec."""

    def __new__(cls, index: int) -> Self: ...
    @property
    def index(self) -> int:
        """The argument's position, counting from 0."""
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class TensorMapSpec:
    """A recipe by which each launch builds a descriptor.

    It takes the array in the descriptor's place or, with `address`, other arguments.
    `strides` count elements.
    """

    def __new__(
        cls,
        box: _Shape,
        *,
        swizzle: int | str | None = None,
        interleave: int | None = None,
        l2_promotion: int | None = 128,
        oob_fill: Literal["zero", "nan"] = "zero",
        element_strides: _Shape | None = None,
        dtype: Any = None,
        address: Arg | None = None,
        shape: Sequence[Arg | int] | None = None,
        strides: Sequence[Arg | int] | None = None,
    ) -> Self: ...
    @classmethod
    def from_metadata(cls, mapping: object, folded_args: Iterable[int] = ()) -> Self:
        """Reads a compiler's metadata, from a mapping or from an object's attributes."""
    def to_metadata(self) -> dict[str, Any]:
        """The spec as a dict that `from_metadata` and JSON take."""
    @property
    def param_index(self) -> int | None:
        """The kernel parameter that the metadata names."""
    @property
    def call_index(self) -> int | None:
        """`param_index` plus the number of folded arguments."""
    @property
    def address_arg(self) -> int | None:
        """The argument that holds the address, not counting folded ones."""
    @property
    def _derived(self) -> bool: ...
    @property
    def _keywords(self) -> tuple[dict[str, Any], dict[str, Any]] | None: ...
    @property
    def _folded_args(self) -> tuple[int, ...]: ...
    @property
    def _arguments_needed(self) -> int: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class TensorMapCacheInfo(structseq[int], tuple[int, int, int, int]):
    """The state of the descriptor cache."""

    __match_args__: Final = ("hits", "misses", "size", "capacity")
    @property
    def hits(self) -> int: ...
    @property
    def misses(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def capacity(self) -> int: ...

def tensor_map_cache_info() -> TensorMapCacheInfo:
    """The descriptor cache's hits, misses, size and capacity."""

# Private

@final
class Guards:
    def __new__(cls, *guards: object) -> Self: ...

@disjoint_base
class LaunchCounter:
    @property
    def native(self) -> int: ...

@final
class TritonDispatcher:
    def __new__(
        cls, parts: tuple[object, ...], interface: tuple[object, ...], counter: LaunchCounter, /
    ) -> Self: ...
    def __call__(self, *args: object, **keywords: object) -> Any: ...

@final
class TritonCachedLaunch:
    def __new__(
        cls,
        launch: Launch,
        compiled: object,
        allocate_scratch: object,
        guards: Guards,
        as_stock: bool,
        /,
    ) -> Self: ...

@final
class TritonRouter:
    def __new__(cls, roles: object, attach: object, dtype_name: object, /) -> Self: ...
    def __call__(self, *args: object, **keywords: object) -> Any: ...
    def run_autotuner(self, /, *args: object) -> Any: ...

@final
class InductorRun:
    def __new__(cls, miss: Callable[..., Any], /) -> Self: ...
    def __call__(self, *args: object, **keywords: object) -> Any: ...

@final
class InductorMm:
    def __new__(cls, *parts: object) -> Self: ...
    def __call__(self, *args: object, **keywords: object) -> Any: ...

@final
class InductorAssert:
    def __new__(cls, stock: Callable[..., Any], tensors: tuple[object, ...], /) -> Self: ...
    def __call__(self, *args: object, **keywords: object) -> Any: ...

def run_inductor_kernel(launch: Launch, /, *args: object) -> None: ...
def borrow_code(device: _DeviceLike, symbol: str, handle: int, owner: object = ..., /) -> Code: ...

@disjoint_base
class TritonSubscript:
    _launch: Callable[..., Any]
    def __getitem__(self, grid: object, /) -> Callable[..., Any]: ...

def triton_device() -> Device: ...
def open_batches() -> list[Batch]: ...
def share(buffer: DeviceBuffer, /) -> tuple[int, tuple[Any, ...]]: ...
def open_shared(device: Device, file: int, tie: int, layout: tuple[Any, ...], /) -> DeviceBuffer: ...
def lend_to_torch(pool: MemoryPool, thrower: int, /) -> None: ...
def push_range(name: bytes, own: bool, /) -> None: ...
def pop_range(own: bool, /) -> None: ...

profiled: bool

def call_unbatched(function: Callable[[], Any], /) -> Any: ...

@final
class Code:
    def __new__(cls, device: _DeviceLike, image: bytes, opt_level: int | None) -> Self: ...
    @property
    def device(self) -> Device: ...
    @property
    def log(self) -> str: ...
    @property
    def handle(self) -> int: ...
    def declare_stateless(self) -> None: ...
    def kernel_symbols(self) -> list[str] | None: ...
    def require_cooperation(self, symbol: str, name: str, /) -> None: ...
    def layout(self, symbol: str, count: int = -1, /) -> list[tuple[int, int]] | None: ...
    def variable(self, symbol: str, /) -> DeviceBuffer: ...
    def kernel(
        self,
        symbol: str,
        name: str,
        params: tuple[Any, ...],
        steps: tuple[Step, ...],
        arity: int,
        size: int,
        strided: bool,
        module: object,
        recipe: object = None,
        /,
    ) -> Kernel: ...

def kernel_at(
    address: int,
    name: str,
    params: tuple[Any, ...],
    steps: tuple[Step, ...],
    arity: int,
    size: int,
    strided: bool,
    /,
) -> Kernel: ...
def driver_info() -> tuple[int, str | None, int, str | None]: ...
def locate(device: Device, address: int, /) -> int | None: ...
def make_capsule(
    buffer: DeviceBuffer, stream: object, lasting: bool, versioned: bool, copied: bool, /
) -> object: ...
def keep_in_capture(stream: Stream, owner: object, after: int = -1, /) -> None: ...
def capture_loop(stream: Stream, flag: DeviceBuffer, /) -> Graph: ...

_Pointers: TypeAlias = list[tuple[int, int, bool, bool]] | None

def examine_kernel(kernel: Kernel, ptx: bytes, /) -> tuple[_Pointers, bool, bytes | None]: ...
def set_study(kernel: Kernel, pointers: _Pointers, is_brief: bool, /) -> None: ...
def assemble_ptx(kernel: Kernel, ptx: bytes, opt_level: int, /) -> bytes: ...
def load_copies(copies: tuple[tuple[Kernel, bytes], ...], in_lull: bool, /) -> bool: ...
def get_study(kernel: Kernel, /) -> tuple[bool, bool] | None: ...
def await_uses(buffer: DeviceBuffer, /) -> None: ...
def trace_launches(device: Device, memory: object, /) -> None: ...
def set_strict_host(strict: bool, /) -> bool: ...

_AllocationHook: TypeAlias = Callable[[int, np.dtype[Any] | None, Stream, MemoryPool], DeviceBuffer] | None

def set_allocation_hook(hook: _AllocationHook, /) -> _AllocationHook: ...
def sim_configure(checks: int, suppressions: str, /) -> None: ...
def sim_take_coverage() -> str: ...
def sim_finish() -> None: ...
def sim_instructions() -> int: ...

# Private: the native half of pylaunch.blaslt

@final
class Gemm:
    """A column-major product that has been described to cuBLASLt."""

    def __new__(
        cls,
        library: bytes,
        device: Device,
        a: Matrix,
        b: Matrix,
        d: Matrix,
        batch: int,
        tf32: bool,
        activation: int,
        bias: int,
        bias_dtype: np.dtype[Any],
    ) -> Self: ...
    def suggest(
        self, count: int, max_workspace: int, alignments: tuple[int, ...], /
    ) -> list[tuple[bytes, int, float]]:
        """The heuristic's algorithms, each with its workspace and waves."""
    def check(self, algorithm: bytes, /) -> tuple[int, float]:
        """The algorithm's workspace and waves, or a ValueError if the library rejects it."""

@disjoint_base
class MatmulBase:
    """Hands each call to ``_call``."""

    _call: Callable[..., None]
    def __new__(cls, *args: Any, **keywords: Any) -> Self: ...
    def __call__(
        self, a: Any, b: Any, out: Any, alpha: float = 1, beta: float = 0, stream: _StreamLike | None = None
    ) -> None:
        """Queues ``out = epilogue(alpha * a @ b + beta * out + bias)``."""

@final
class MatmulRunner:
    """What calling a ``Matmul`` does, with one algorithm."""

    def __new__(
        cls,
        gemm: Gemm,
        algorithm: bytes,
        workspace: int,
        operands: tuple[Operand, ...],
        swapped: bool,
        copies_bytes: int,
        bound: tuple[DeviceBuffer, ...],
        bias_copy: tuple[int, int, int],
    ) -> Self: ...
    def __call__(
        self, a: Any, b: Any, out: Any, alpha: float = 1, beta: float = 0, stream: _StreamLike | None = None
    ) -> None: ...

# For pylaunch.torch and pylaunch.jax

@disjoint_base
class TorchOp:
    """Launches directly, or hands the call to the detour of its parts."""

    def __new__(cls, parts: tuple[Any, ...], /) -> Self: ...
    def __call__(self, *args: object, **options: Any) -> None: ...
    def _run(self, *args: object, **options: Any) -> None: ...

def show_to_dynamo(kind: type, call: Callable[..., None], /) -> None: ...
def kernel_plan(kernel: Kernel, /) -> tuple[tuple[Any, ...], int, bool]: ...
def stand_in(kernel: Kernel, shape: Sequence[int], dtype: Any, /) -> DeviceBuffer: ...
def xla_handlers() -> dict[str, object]: ...
def xla_register(key: int, kernel: Kernel, /) -> None: ...
def xla_attribute(
    key: int, launch: Launch, arguments: tuple[Any, ...], pointers: tuple[Any, ...], /
) -> bytes: ...
