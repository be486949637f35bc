"""Reads the structure of a checkpoint's pickle, without importing or calling anything it names.

Dictionaries, sequences and plain values are built as usual. A tensor becomes a `StoredTensor`,
which only says where its values are. Any other object, such as the function that dill saves with a
learning-rate schedule, becomes a `Skipped`.

`pickle.Unpickler` is not used, because a few bytes can make it allocate gigabytes or hash nested
tuples for hours, whatever its `find_class` allows.
"""

import pickletools
from dataclasses import dataclass
from typing import IO, Any, TypeGuard

import torch

# Bounds time and memory. A tensor takes about 30 instructions.
MAX_INSTRUCTIONS = 5_000_000
MAX_NAME_LENGTH = 1000

_STORAGE_DTYPES = {
    "BFloat16Storage": torch.bfloat16,
    "BoolStorage": torch.bool,
    "ByteStorage": torch.uint8,
    "CharStorage": torch.int8,
    "ComplexDoubleStorage": torch.complex128,
    "ComplexFloatStorage": torch.complex64,
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "IntStorage": torch.int32,
    "LongStorage": torch.int64,
    "ShortStorage": torch.int16,
    "UntypedStorage": torch.uint8,
}
# These have no storage class. Their tensors name them, and use an untyped storage.
_NEWER_DTYPES = {
    str(dtype): dtype
    for dtype in (torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2)
}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "NONE"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BYTEARRAY8"),
}


class CheckpointError(Exception):
    """Why a checkpoint cannot be read, worded to follow the file's name."""


def damaged(reason: str) -> CheckpointError:
    return CheckpointError(f"is damaged: {reason}. Download or save it again.")


def cut_short() -> CheckpointError:
    return CheckpointError("is cut short. Download or save it again.")


@dataclass(frozen=True, slots=True)
class Skipped:
    """A placeholder for the class or function `name`, or for the result of calling it."""

    name: str


@dataclass(frozen=True, slots=True)
class Storage:
    """`length` elements of the file's block of values `key`, from element `start`."""

    key: str
    dtype: torch.dtype
    start: int
    length: int


@dataclass(frozen=True, slots=True)
class StoredTensor:
    """A reference to a tensor's values. Its layout comes from the file and is not yet validated."""

    storage: Storage
    dtype: torch.dtype
    offset: object
    shape: object
    strides: object


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**62


def is_name(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and len(value) <= MAX_NAME_LENGTH


class PickleReader:
    """Reads the pickles that follow each other in `stream`.

    The stream must be in memory or memory-mapped: a file's `read(n)` would allocate any `n`.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream
        self.storages: dict[str, Storage] = {}
        self._instructions = 0
        self._stack: list[Any] = []
        self._marked: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def read(self) -> Any:
        self._stack, self._marked, self._memo = [], [], {}
        try:
            for opcode, argument, _ in pickletools.genops(self.stream):
                self._spend(1)
                self._apply(opcode.name, argument)
            return self._stack.pop()
        except (ValueError, LookupError, OverflowError) as error:
            if isinstance(error, ValueError) and not self.stream.read(1):
                raise cut_short() from None
            raise damaged("its pickle is not valid") from None

    def _spend(self, instructions: int) -> None:
        self._instructions += instructions
        if self._instructions > MAX_INSTRUCTIONS:
            raise CheckpointError(
                f"holds too many Python objects (over {MAX_INSTRUCTIONS:,} pickle instructions). "
                "Save the network's state_dict() alone."
            )

    def _apply(self, opcode: str, argument: Any) -> None:
        stack = self._stack
        match opcode:
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case "PUT" | "BINPUT" | "LONG_BINPUT" if is_count(argument):
                self._memo[argument] = stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MARK":
                self._marked.append(stack)
                self._stack = []
            case "NEWTRUE" | "NEWFALSE":
                stack.append(opcode == "NEWTRUE")
            case "EMPTY_DICT":
                stack.append({})
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "EMPTY_TUPLE":
                stack.append(())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop(int(opcode[-1]))))
            case "TUPLE" | "LIST" | "FROZENSET":
                items = self._pop_to_mark()
                self._stack.append(tuple(items) if opcode == "TUPLE" else items)
            case "DICT":
                items = self._pop_to_mark()
                self._stack.append(_updated({}, items))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._pop(1) if opcode == "APPEND" else self._pop_to_mark()
                if isinstance(self._stack[-1], list):
                    self._stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if opcode == "SETITEM" else self._pop_to_mark()
                if isinstance(self._stack[-1], dict):
                    _updated(self._stack[-1], items)
            case "GLOBAL":
                stack.append(_named(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(_named(*self._pop(2)))
            case "REDUCE" | "NEWOBJ":
                stack.append(self._result(*self._pop(2)))
            case "NEWOBJ_EX":
                stack.append(self._result(*self._pop(3)[:2]))
            case "OBJ":  # An instance of one of Python 2's old-style classes.
                items = self._pop_to_mark()
                self._stack.append(self._result(items[0], ()))
            case "BINPERSID":
                stack.append(self._persistent(stack.pop()))
            case "BUILD" | "POP":  # BUILD sets attributes, such as a state_dict's `_metadata`.
                stack.pop()
            case "POP_MARK":
                self._pop_to_mark()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise damaged(f"its pickle has a {opcode} instruction that no checkpoint uses")

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        items, self._stack = self._stack, self._marked.pop()
        return items

    def _result(self, function: object, arguments: object) -> Any:
        """The substitute for `function(*arguments)`. The function is never called."""
        if not isinstance(function, Skipped) or not isinstance(arguments, tuple):
            raise damaged("its pickle calls something that is not a function")
        name = function.name
        if name == "torch._tensor._rebuild_from_type_v2":  # A tensor with Python attributes.
            match arguments:
                case (Skipped() as rebuild, Skipped("torch.Tensor"), tuple() as inner, _):
                    name, arguments = rebuild.name, inner
        match name, arguments:
            case "collections.OrderedDict", ():
                return {}
            case "collections.OrderedDict", (list() as pairs,):  # As Python 2 saves it.
                self._spend(len(pairs))
                if all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
                    return _updated({}, [item for pair in pairs for item in pair])
            case (
                "torch._utils._rebuild_tensor",
                (Storage() as storage, offset, shape, strides),
            ) | (
                "torch._utils._rebuild_tensor_v2",
                (Storage() as storage, offset, shape, strides, _, _),
            ):
                return StoredTensor(storage, storage.dtype, offset, shape, strides)
            case (
                "torch._utils._rebuild_tensor_v3",
                (Storage() as storage, offset, shape, strides, _, _, Skipped(dtype)),
            ) if dtype in _NEWER_DTYPES:
                return StoredTensor(storage, _NEWER_DTYPES[dtype], offset, shape, strides)
            case (
                "torch._utils._rebuild_parameter"
                | "torch._utils._rebuild_parameter_with_state"
                | "torch.nn.parameter.Parameter",
                (StoredTensor() as tensor, *_),
            ):
                return tensor
        return function

    def _persistent(self, reference: object) -> Storage | Skipped:
        """What torch keeps outside the pickle: a block of values, or a module's source code."""
        match reference:
            case ("module", Skipped() as module, _, _):
                return module
            case ("storage", Skipped(kind), str(key), _, length):
                return self._storage(kind, key, length)
            case ("storage", Skipped(kind), str(key), _, length, None):
                return self._storage(kind, key, length)
            case ("storage", Skipped(kind), str(key), _, length, (_, int(start), int(size))):
                whole = self._storage(kind, key, length)  # Until 0.4, a storage could be a view.
                if is_count(start) and is_count(size) and start + size <= whole.length:
                    return Storage(key, whole.dtype, start, size)
        raise damaged("it describes a storage wrongly")

    def _storage(self, kind: str, key: str, length: Any) -> Storage:
        dtype = _STORAGE_DTYPES.get(kind.rpartition(".")[2])
        if dtype is None:
            raise CheckpointError(
                f"holds values of type {kind!r}, which augtune cannot read. "
                "Save the weights as ordinary floating-point tensors."
            )
        if not is_count(length) or not is_name(key):
            raise damaged("it describes a storage wrongly")
        storage = Storage(key, dtype, 0, length)
        if self.storages.setdefault(key, storage) != storage:
            raise damaged("it gives one storage two sizes or types")
        return storage


def _named(*parts: object) -> Skipped:
    names = [part for part in parts if is_name(part)]
    if len(names) != 2:
        raise damaged("its pickle names a class wrongly")
    return Skipped(".".join(names))


def _updated(dictionary: dict[Any, Any], items: list[Any]) -> dict[Any, Any]:
    """Adds alternating keys and values.

    Keys other than strings and integers are skipped: they name no weight, and can be slow to hash.
    """
    for key, value in zip(items[::2], items[1::2], strict=True):
        if is_count(key) or is_name(key):
            dictionary[key] = value
    return dictionary
