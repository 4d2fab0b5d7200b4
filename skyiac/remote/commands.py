"""The shell lines that skyiac runs on a node. All else is said to the agent, as data.

sshd hands a command to the user's login shell, which may be fish or csh. So each is one line for `sh`, with
no newline, backslash or `!`.
"""

import shlex

from skyiac.agent import layout

NO_NODE_FOLDER = 90
NO_AGENT = 91
NO_PYTHON = 92

_PYTHON_FLAGS = " ".join(layout.PYTHON_FLAGS)
_NEWER_PYTHONS = " ".join(f"python3.{minor}" for minor in range(14, 7, -1))
_REPORT_PYTHON = (
    "import ctypes, os, sqlite3, ssl, sys; assert sys.version_info >= (3, 8); "
    "print(os.path.realpath(sys.executable))"
)
# The real interpreter, not a shim or a virtual environment that a job may remove.
_FIND_PYTHON = (
    f"for name in python3 {_NEWER_PYTHONS}; do "
    f'python=$($name -IS -c "{_REPORT_PYTHON}" 2>/dev/null </dev/null) && break; done; '
    f'[ -n "$python" ] || exit {NO_PYTHON}'
)


def start_gateway(node_id: str, agent: str) -> str:
    return _in_node_folder(
        node_id, f"[ -f {agent} ] && [ -x python ] || exit {NO_AGENT}; {_gateway(node_id, agent)}"
    )


def install_agent(node_id: str, agent: str, size: int) -> str:
    """Reads the zipapp from standard input, and keeps it only if all of it arrived."""
    receive = f'cat > {agent}.$$ && [ "$(wc -c < {agent}.$$)" -eq {size} ] && mv -f {agent}.$$ {agent}'
    return _in_node_folder(node_id, f'{_FIND_PYTHON}; ln -sfn "$python" python && {receive}')


def run_once(size: int) -> str:
    """Reads the zipapp and then one request from standard input, and leaves no file behind."""
    loader = (
        "import runpy, sys, tempfile; file = tempfile.NamedTemporaryFile(); "
        f"file.write(sys.stdin.buffer.read({size})); file.flush(); "
        "runpy.run_path(file.name, run_name=__name__)"
    )
    return _sh(f'{_FIND_PYTHON}; exec "$python" {_PYTHON_FLAGS} -c "{loader}" host')


def as_node(node_id: str, line: str) -> str:
    """A line for `sh` that runs in the node's folder, and is ended with the node."""
    return _in_node_folder(node_id, f"export {layout.NODE_MARKER}={node_id}; {line}")


def _gateway(node_id: str, agent: str) -> str:
    return f"export {layout.NODE_MARKER}={node_id}; exec ./python {_PYTHON_FLAGS} {agent} gateway"


def _in_node_folder(node_id: str, line: str) -> str:
    if not node_id.replace("-", "").isalnum():
        raise ValueError(f"not a node id: {node_id!r}")
    return _sh(f'cd "$HOME/{layout.NODES_FOLDER}/{node_id}" 2>/dev/null || exit {NO_NODE_FOLDER}; {line}')


def _sh(line: str) -> str:
    return f"sh -c {shlex.quote(line)}"
