"""Turns Python source into plain data that ignores comments, docstrings, layout and version."""

import __future__

import ast
import dis
import inspect
import warnings
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.util import resolve_name
from types import CodeType, FunctionType

# Fields of a syntax tree that do not affect what the code does.
_IGNORED_FIELDS = ("ctx", "kind", "type_comment", "type_ignores")
_IMPORT_FUNCTIONS = ("import_module", "__import__")
# Among a module's imports, this stands for a name that is computed when the code runs.
ANY_MODULE = "*"
# Code that uses one of these can read a variable or an attribute without naming it.
REFLECTING_BUILTINS = frozenset(("getattr", "vars", "globals", "eval"))
REFLECTING_NAMES = frozenset(("__dict__", "asdict", "astuple", "attrgetter"))
TORCH_PACKAGES = ("torch", "torchvision", "timm")


def canonical(node: object) -> object:
    """A syntax tree as plain data.

    Unlike `ast.dump`, it omits empty fields, because new versions of Python add such fields.
    """
    if isinstance(node, list):
        return [canonical(item) for item in node if not _is_inert(item)]
    if isinstance(node, ast.Constant | ast.MatchSingleton):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = {k: canonical(v) for k, v in ast.iter_fields(node) if k not in _IGNORED_FIELDS}
    if isinstance(node, ast.JoinedStr):  # Some versions pad an f-string with empty text.
        fields["values"] = [part for part in map(canonical, node.values) if part != "''"]
    return [type(node).__name__, {k: v for k, v in fields.items() if v not in (None, [], 0)}]


def _is_inert(node: object) -> bool:
    """A docstring, or another statement that is only a constant."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def parse_module(source: bytes) -> ast.Module:
    """Parses the code that runs on import, which excludes ``if __name__ == "__main__":``."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
    tree.body = [
        node
        for node in tree.body
        if not isinstance(node, ast.If)
        or node.orelse
        or ast.unparse(node.test) != "__name__ == '__main__'"
    ]
    return tree


def constant_name(node: ast.stmt) -> str | None:
    """NAME, for a statement ``NAME = literal``."""
    match node:
        case (
            ast.Assign(targets=[ast.Name(id=name)], value=ast.expr() as value)
            | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
        ) if not name.startswith("__"):
            with suppress(ValueError, TypeError):
                ast.literal_eval(value)
                return name
    return None


def names_read_in(tree: ast.AST) -> Iterator[str]:
    """Every variable, attribute, imported name and string."""
    for node in ast.walk(tree):
        match node:
            case (
                ast.Name(id=name, ctx=ast.Load())
                | ast.AugAssign(target=ast.Name(id=name))
                | ast.Attribute(attr=name)
                | ast.alias(name=name)
                | ast.Constant(value=str(name))
            ):
                yield name
            case ast.MatchClass(kwd_attrs=names):
                yield from names


def computes_names(tree: ast.AST, torch_names: Container[str]) -> bool:
    """Whether the code may read one of the user's values by a name computed at run time.

    A lookup in torch, such as `getattr(nn, name)`, does not count.
    """
    harmless = set()
    for node in ast.walk(tree):  # A call comes before its parts.
        match node:
            case ast.Call(func=ast.Name(id="getattr"), args=[target, key, *_]) if (
                isinstance(key, ast.Constant)
                or ast.unparse(target).partition(".")[0] in torch_names
            ):
                harmless.add(node.func)
            case ast.Name(id=name) if name in REFLECTING_BUILTINS and node not in harmless:
                return True
    return not REFLECTING_NAMES.isdisjoint(names_read_in(tree))


def torch_aliases(tree: ast.Module) -> set[str]:
    """The names that a module's imports give to parts of `TORCH_PACKAGES`."""
    return {
        alias.asname or alias.name.partition(".")[0]
        for node in tree.body
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0)
        for alias in node.names
        if (getattr(node, "module", None) or alias.name).partition(".")[0] in TORCH_PACKAGES
    }


def imports_in(tree: ast.AST, package: str) -> Iterator[str]:
    """The names of all modules that `tree` may import, including inside its functions."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                with suppress(ImportError):
                    yield (base := resolve_name("." * level + (module or ""), package))
                    yield from (f"{base}.{alias.name}" for alias in names)
            case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called), args=arguments):
                if called in _IMPORT_FUNCTIONS:
                    match arguments:
                        case [ast.Constant(value=str(name))]:
                            yield name
                        case _:
                            yield ANY_MODULE


def definition_of(function: FunctionType) -> ast.AST | None:
    """The function's ``def`` or ``lambda`` node, if its source exists and matches the running code.

    A file may have been edited since it was imported, so the source is compiled and compared.
    """
    code = function.__code__
    try:
        text = "".join(inspect.findsource(function)[0])
        tree, whole = _compiled(text, code.co_flags & __future__.annotations.compiler_flag)
    except (OSError, SyntaxError, ValueError):
        return None
    running = bytecode_of(code)
    same = [c for c in whole if c.co_qualname == code.co_qualname and bytecode_of(c) == running]
    if not same:
        return None
    found = min(same, key=lambda c: (c != code, abs(c.co_firstlineno - code.co_firstlineno)))
    # Several lambdas may share a line: take the innermost that holds all of the instructions.
    spots = [
        (line, start)
        for line, last, start, end in found.co_positions()
        if line and start is not None and (line, start) != (last, end)
    ]
    nodes = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == code.co_name
        and min(n.lineno for n in (node, *getattr(node, "decorator_list", ())))
        == found.co_firstlineno
    ]
    if len(nodes) > 1:
        nodes = [node for node in nodes if spots and all(_holds(node, spot) for spot in spots)]
    return nodes[-1] if nodes else None


def _holds(node: ast.Lambda | ast.stmt, spot: tuple[int, int]) -> bool:
    body = node.body if isinstance(node, ast.Lambda) else node
    return (body.lineno, body.col_offset) <= spot <= (body.end_lineno, body.end_col_offset)


@lru_cache(maxsize=32)
def _compiled(text: str, flags: int) -> tuple[ast.Module, list[CodeType]]:
    """Compiles `text` both whole, like a file, and statement by statement, like a notebook cell.

    The two give different bytecode.
    """
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
        units = [tree, *(ast.Module([statement], []) for statement in tree.body)]
        compiled = [compile(unit, "<source>", "exec", flags, dont_inherit=True) for unit in units]
    return tree, [inner for code in compiled for inner in nested_code(code)]


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def bytecode_of(code: CodeType) -> list[object]:
    """The instructions of `code` as plain data, valid for this version of Python only."""
    layout = code.co_argcount, code.co_kwonlyargcount, code.co_varnames, code.co_freevars
    steps: list[object] = [layout, code.co_exceptiontable.hex()]
    for step in dis.get_instructions(code):
        value = step.argval
        if isinstance(value, CodeType):
            steps.append(bytecode_of(value))
        else:
            shown = sorted(map(ascii, value)) if isinstance(value, frozenset) else ascii(value)
            steps.append((step.opname, step.arg, shown))
    return steps


def globals_read_by(code: CodeType) -> set[str]:
    return {
        step.argval
        for inner in nested_code(code)
        for step in dis.get_instructions(inner)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
    }
